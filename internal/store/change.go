package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

// A Change is a private copy of some keys and instances, with everything to be written along with
// them. It commits only if all that it copied is still as it was, whether it changed them or not.
// It is for one goroutine at a time.
type Change struct {
	// Lost is set by Commit if the change was not written, since something that it rests on has
	// changed or is locked.
	Lost bool

	store     *Store
	endpoint  string
	retention time.Duration
	keys      []*keyCopy
	instances []*instanceCopy
	writes
}

// writes is the part of a change that has no copy.
type writes struct {
	seen     []ID
	renew    []ID    // inbox rows
	taken    []guard // parked rows, which are deleted unless they are in park too
	park     []*Parked
	send     []*Outgoing
	unsend   []ID
	release  []ID    // keys whose held messages go on
	endHolds []guard // held rows that become dead
	history  []*Entry
}

// A guard is a row and the revision that it must still have.
type guard struct {
	id       ID
	revision int64
}

type keyCopy struct {
	Key
	stored  int64 // the revision in the database, 0 if there is no row
	owned   bool  // the row is live, so the guard on its instance covers it
	assumed bool  // never loaded, and taken to have no row
	dirty   bool
}

type instanceCopy struct {
	Instance
	stored       int64
	dirty, ended bool
}

// NewChange returns an empty change. What it leaves behind expires after retention.
func (s *Store) NewChange(endpoint string, retention time.Duration) *Change {
	return &Change{store: s, endpoint: endpoint, retention: retention}
}

// CopyKey takes a key, and its instance if it is live, from a snapshot that was asked for it.
func (c *Change) CopyKey(from *Snapshot, id ID, saga string, name KeyName) {
	if c.findKey(id) != nil {
		return
	}
	key := c.addKey(id, saga, name)
	if row, ok := from.Standing[id]; ok {
		key.Revision, key.State, key.Instance, key.Ended, key.Outcome = row.Revision, row.State, row.Instance, row.Ended, row.Outcome
		key.stored, key.owned = row.Revision, row.State == Live
	}
	if key.owned {
		c.CopyInstance(from.Instances[key.Instance])
	}
}

// CopyInstance takes a loaded instance, which may be nil.
func (c *Change) CopyInstance(instance *Instance) {
	if instance != nil && c.findInstance(instance.ID) == nil {
		c.instances = append(c.instances, &instanceCopy{Instance: *instance, stored: instance.Revision})
	}
}

// Key returns a copied key as it now is. One that has no row is Free.
func (c *Change) Key(id ID) Key { return c.findKey(id).Key }

// Instance returns a copied instance as it now is, or nil if there is none or it has ended.
func (c *Change) Instance(id ID) *Instance {
	if instance := c.findInstance(id); instance != nil && !instance.ended {
		return &instance.Instance
	}
	return nil
}

// Assumed returns the keys that were taken without being loaded. If the change is lost, load them
// the next time.
func (c *Change) Assumed() (keys []Key) {
	for _, key := range c.keys {
		if key.assumed {
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// Unsettled reports whether messages that this change knows nothing of may be next in line for one
// of its instances, because the instance has taken a key.
func (c *Change) Unsettled() bool {
	return len(c.release) > 0 || slices.ContainsFunc(c.keys, func(k *keyCopy) bool { return k.assumed })
}

func (c *Change) findKey(id ID) *keyCopy {
	for _, key := range c.keys {
		if key.ID == id {
			return key
		}
	}
	return nil
}

func (c *Change) addKey(id ID, saga string, name KeyName) *keyCopy {
	key := &keyCopy{Key: Key{ID: id, Endpoint: c.endpoint, Saga: saga, KeyName: name}}
	key.set(Free, ID{}, c.store.Now().Add(c.retention))
	key.dirty = false
	c.keys = append(c.keys, key)
	return key
}

func (k *keyCopy) set(state string, instance ID, expires Instant) {
	k.State, k.Instance, k.Expires = state, instance, expires
	k.Ended, k.Outcome, k.MessageID = 0, "", ""
	k.Revision, k.dirty = rand.Int64()|1, true
}

func (c *Change) findInstance(id ID) *instanceCopy {
	for _, instance := range c.instances {
		if instance.ID == id {
			return instance
		}
	}
	return nil
}

// A Draft is an instance as one attempt leaves it. Replace its slices; do not write into them.
type Draft struct {
	Instance
	IsNew bool
	// Ending is Finished or Closed to end the instance.
	Ending string
	// Scheduled has the outbox rows of new timeouts. Those that Timeouts does not list are dropped.
	Scheduled []*Outgoing
}

// CheckKeys returns an error if the draft has a key that is not its to take.
func (c *Change) CheckKeys(d *Draft) error {
	for _, key := range c.keys {
		if key.Saga != d.Saga || key.Instance == d.ID || !slices.Contains(d.Keys, key.KeyName) {
			continue
		}
		switch key.State {
		case Live:
			return fmt.Errorf("saga %s: key %s belongs to the live instance %s; a key names one instance at most", d.Saga, key.KeyName, key.Instance)
		case Closed:
			return fmt.Errorf("saga %s: key %s was closed for good by instance %s", d.Saga, key.KeyName, key.Instance)
		}
	}
	return nil
}

// Save applies a draft that has passed CheckKeys. The message id goes on the marks if it ends.
func (c *Change) Save(d *Draft, messageID string) {
	now := c.store.Now()
	instance := c.findInstance(d.ID)
	if instance == nil {
		instance = &instanceCopy{}
		c.instances = append(c.instances, instance)
		d.Endpoint, d.Created = c.endpoint, now
	}
	if d.Ending != "" {
		d.Timeouts = nil
	}
	c.moveKeys(instance.Keys, d, messageID)
	c.moveTimeouts(instance.Timeouts, d)
	instance.ended = d.Ending != ""
	if d.IsNew || !d.equal(&instance.Instance) {
		d.Revision, d.Updated = instance.stored+1, now
		instance.Instance, instance.dirty = d.Instance, true
	}
}

func (i *Instance) equal(other *Instance) bool {
	return i.Data == other.Data && i.Version == other.Version && i.Status == other.Status &&
		i.Trace == other.Trace &&
		slices.Equal(i.Keys, other.Keys) && slices.Equal(i.Timeouts, other.Timeouts)
}

func (c *Change) moveKeys(before []KeyName, d *Draft, messageID string) {
	now := c.store.Now()
	find := func(name KeyName, had bool) *keyCopy {
		id := name.ID(c.endpoint, d.Saga)
		key := c.findKey(id)
		if key == nil {
			key = c.addKey(id, d.Saga, name)
			key.owned, key.assumed = had, !had
		}
		return key
	}
	for _, name := range before {
		if !slices.Contains(d.Keys, name) {
			find(name, true).set(Free, ID{}, now.Add(c.retention))
		}
	}
	for _, name := range d.Keys {
		had := slices.Contains(before, name)
		if had && d.Ending == "" {
			continue
		}
		key := find(name, had)
		if mayHold := key.stored != 0 || key.dirty; !had && key.State == Free && mayHold {
			c.release = append(c.release, key.ID)
		}
		switch d.Ending {
		case "":
			key.set(Live, d.ID, 0)
			continue
		case Finished:
			key.set(Finished, d.ID, now.Add(c.retention))
		case Closed:
			key.set(Closed, d.ID, 0)
		}
		key.Ended, key.Outcome, key.MessageID = now, d.Status, Clean(messageID, maxLabel)
	}
}

func (c *Change) moveTimeouts(before []Timeout, d *Draft) {
	pending := func(token ID) bool {
		return slices.ContainsFunc(d.Timeouts, func(t Timeout) bool { return t.Token == token })
	}
	for i, timeout := range before {
		if i < len(d.Timeouts) && d.Timeouts[i].Token == timeout.Token || pending(timeout.Token) {
			continue
		}
		if at := slices.IndexFunc(c.send, func(o *Outgoing) bool { return o.ID == timeout.Token }); at >= 0 {
			c.send = slices.Delete(c.send, at, at+1)
		} else {
			c.unsend = append(c.unsend, timeout.Token)
		}
	}
	for _, row := range d.Scheduled {
		if pending(row.ID) {
			c.Send(row)
		}
	}
}

// See records a message id in the inbox. The change is lost if it is there already.
func (c *Change) See(inboxID ID) { c.seen = append(c.seen, inboxID) }

// Send puts messages in the outbox.
func (c *Change) Send(messages ...*Outgoing) {
	for _, m := range messages {
		m.Endpoint, m.Created, m.Scheduled = c.endpoint, c.store.Now(), m.Due
	}
	c.send = append(c.send, messages...)
}

// Take removes a parked message, unless the change parks it again under the same id. Its retention in
// the inbox starts anew.
func (c *Change) Take(p *Parked) {
	c.taken = append(c.taken, guard{p.ID, p.Revision})
	if !p.Inbox.IsZero() {
		c.renew = append(c.renew, p.Inbox)
	}
}

// Limits on the texts that describe a message. The message itself is never cut.
const (
	maxLabel  = 300
	maxReason = 16 << 10
)

// Park stores a message. A held one must be held on a copied key that is Free.
func (c *Change) Park(p *Parked) {
	p.Endpoint, p.Parked = c.endpoint, c.store.Now()
	p.Revision++
	p.MessageID, p.Type = Clean(p.Message.ID(), maxLabel), Clean(p.Message.Type(), maxLabel)
	p.User, p.Cause = Clean(p.User, maxLabel), Clean(p.Cause, maxLabel)
	p.Reason = Clean(p.Reason, maxReason)
	switch p.State {
	case Held:
		c.findKey(p.KeyID).set(Free, ID{}, p.Until.Add(c.retention))
	case Late:
		p.Expires = p.Parked.Add(c.retention)
	}
	c.park = append(c.park, p)
}

// Deliver gives an instance a message through the store, and so past the door at which those from the
// transport are admitted. It is for what only the endpoint itself or its operator may say.
func (c *Change) Deliver(m transport.Message, saga string, instance ID) {
	c.Park(&Parked{
		Message: m, ID: sqldb.NewID(), State: Retrying, Due: Immediately, Arrival: c.store.Stamp(),
		Only: saga, Saga: saga, Instance: instance, Cause: "on its way from the endpoint or an operator",
	})
}

// HoldEnded is the cause of a dead letter that EndHold made.
const HoldEnded = "no instance took its key within the hold time"

// EndHold makes a held message a dead letter.
func (c *Change) EndHold(id ID, revision int64) { c.endHolds = append(c.endHolds, guard{id, revision}) }

// Record adds an entry to the history of a copied or saved instance.
func (c *Change) Record(e *Entry) {
	e.Endpoint, e.Revision = c.endpoint, c.findInstance(e.Instance).stored+1
	e.MessageID, e.Type = Clean(e.MessageID, maxLabel), Clean(e.Type, maxLabel)
	c.history = append(c.history, e)
}

// Sends returns the messages that the change puts in the outbox.
func (c *Change) Sends() []*Outgoing { return c.send }

// Wakes reports whether the change leaves a parked message that is due at once.
func (c *Change) Wakes() bool {
	return len(c.release) > 0 || slices.ContainsFunc(c.park, func(p *Parked) bool { return p.Due == Immediately })
}

// Size is about how many bytes the change writes.
func (c *Change) Size() (size int) {
	for _, instance := range c.instances {
		size += len(instance.Data)
	}
	for _, m := range c.send {
		size += len(m.Body)
	}
	for _, p := range c.park {
		size += len(p.Body)
	}
	for _, e := range c.history {
		size += len(e.Body) + len(e.Data)
	}
	return size
}

// Continue makes a committed change the start of the next one.
func (c *Change) Continue() {
	c.writes = writes{}
	for _, key := range c.keys {
		key.stored, key.owned, key.assumed, key.dirty = key.Revision, key.State == Live, false, false
	}
	c.instances = slices.DeleteFunc(c.instances, func(i *instanceCopy) bool { return i.ended })
	for _, instance := range c.instances {
		instance.stored, instance.dirty = instance.Revision, false
	}
}
