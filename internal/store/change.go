package store

import (
	"fmt"
	"math/bits"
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
	store     *Store
	endpoint  string
	retention time.Duration
	keys      []*keyCopy
	instances []*instanceCopy
	inbox     []inboxCopy
	writes
}

// writes is the part of a change that has no copy.
type writes struct {
	taken       []*Parked // deleted, unless they are in park too
	park        []*Parked
	send        []*Outgoing
	history     []*Entry
	bytes       int  // of those three
	unscheduled []ID // rows of timeouts that are no longer pending
	release     []ID // keys whose held messages go on
	addedKey    bool // an instance has taken a key beside the one that started it
	stride      int  // see SetPace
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

// FindKey returns a copied key as it now is. One that has no row is Free.
func (c *Change) FindKey(id ID) (Key, bool) {
	key := c.findKey(id)
	if key == nil {
		return Key{}, false
	}
	return key.Key, true
}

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
func (c *Change) Unsettled() bool { return len(c.release) > 0 || c.addedKey }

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
	// Scheduled has the messages of new timeouts. Those that Timeouts does not list are dropped.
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
		c.addedKey = c.addedKey || !had && (!d.IsNew || len(d.Keys) > 1)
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

// moveTimeouts drops the rows of the timeouts that the draft no longer lists, and stores its new ones.
func (c *Change) moveTimeouts(before []Timeout, d *Draft) {
	find := func(token ID) int {
		return slices.IndexFunc(d.Timeouts, func(t Timeout) bool { return t.Token == token })
	}
	for i, t := range before {
		stays := i < len(d.Timeouts) && d.Timeouts[i].Token == t.Token || find(t.Token) >= 0
		if stays || t.message != "" {
			continue
		}
		if at := slices.IndexFunc(c.park, func(p *Parked) bool { return p.ID == t.Token && p.State == Scheduled }); at >= 0 {
			c.park = slices.Delete(c.park, at, at+1)
		} else {
			c.unscheduled = append(c.unscheduled, t.Token)
		}
	}
	for _, m := range d.Scheduled {
		at := find(m.ID)
		if at < 0 {
			continue
		}
		t := &d.Timeouts[at]
		if !t.Prompt && at < maxInline && m.Size() <= inlineBytes {
			t.Keep(m.Message)
			continue
		}
		row := c.store.timeoutRow(c.endpoint, &d.Instance, *t, m.Message)
		if !t.Prompt {
			row.Due = 0 // its instance fires it
		}
		c.Park(row)
	}
}

// DropTimeout takes a timeout off a copied instance's list, if it is there.
func (c *Change) DropTimeout(instance, token ID) {
	if i := c.Instance(instance); i != nil && i.Lists(token) {
		d := &Draft{Instance: *i}
		d.Unlist(token)
		c.Save(d, "")
	}
}

// Lists reports whether a timeout is pending.
func (m *Meta) Lists(token ID) bool {
	return slices.ContainsFunc(m.Timeouts, func(t Timeout) bool { return t.Token == token })
}

// Unlist takes a timeout off the draft's list.
func (d *Draft) Unlist(token ID) {
	d.Timeouts = slices.DeleteFunc(slices.Clone(d.Timeouts), func(t Timeout) bool { return t.Token == token })
}

// Send puts messages in the outbox.
func (c *Change) Send(messages ...*Outgoing) {
	for _, m := range messages {
		m.Endpoint, m.Created, m.Scheduled = c.endpoint, c.store.Now(), m.Due
		c.bytes += len(m.Body) + rowOverhead
	}
	c.send = append(c.send, messages...)
}

// Defer keeps a message for the endpoint itself until it is due. It then passes the same checks as one
// that the given user has sent through the transport.
func (c *Change) Defer(m *Outgoing, user string) {
	c.Park(&Parked{Message: m.Message, ID: m.ID, State: Scheduled, Stage: Received, User: user, Arrival: c.store.Stamp(), Due: m.Due})
}

// Deliver gives an instance a message that does not pass through Middleware.Admit. It is for what only
// the endpoint itself or its operator may say.
func (c *Change) Deliver(m transport.Message, saga string, instance ID) {
	c.Park(&Parked{
		Message: m, ID: sqldb.NewID(), State: Waiting, Stage: Recorded, Due: c.store.Now(), Arrival: c.store.Stamp(),
		Only: saga, Saga: saga, Instance: instance, Cause: "on its way from the endpoint or an operator",
	})
}

// Take removes a parked message, unless the change parks it again under the same id. The change is stale
// if the row has another revision by then. Its retention in the inbox starts anew.
func (c *Change) Take(p *Parked) { c.taken = append(c.taken, p) }

// SetPace says how many messages of its instances a process can handle at a go. That many are claimed
// together next.
func (c *Change) SetPace(messages int) {
	// A power of two, so that a commit has few distinct ones.
	rounded := 1 << (bits.Len(uint(max(messages, 1))) - 1)
	c.stride = min(rounded-1, maxStride)
}

// Park stores a message. A held one must be held on a copied key that is Free.
func (c *Change) Park(p *Parked) {
	p.Endpoint, p.Parked = c.endpoint, c.store.Now()
	p.Revision++
	p.label()
	switch p.State {
	case Held:
		c.findKey(p.KeyID).set(Free, ID{}, p.Until.Add(c.retention))
	case Late:
		p.Expires = p.Parked.Add(c.retention)
	}
	c.park, c.bytes = append(c.park, p), c.bytes+len(p.Body)+rowOverhead
}

// Record adds an entry to the history of a copied or saved instance.
func (c *Change) Record(e *Entry) {
	e.Endpoint, e.Revision = c.endpoint, c.findInstance(e.Instance).stored+1
	e.MessageID, e.Type = Clean(e.MessageID, maxLabel), Clean(e.Type, maxLabel)
	c.history, c.bytes = append(c.history, e), c.bytes+len(e.Body)+len(e.Data)
}

// Sends returns the messages that the change puts in the outbox.
func (c *Change) Sends() []*Outgoing { return c.send }

// NextDue returns the first time at which something that the change stores is due to run, or 0.
func (c *Change) NextDue() (due Instant) {
	if len(c.release) > 0 || slices.ContainsFunc(c.taken, func(p *Parked) bool { return p.Position != 0 }) {
		return Immediately
	}
	for _, p := range c.park {
		due = Earliest(due, Earliest(p.Due, p.Until))
	}
	for _, instance := range c.instances {
		if instance.dirty {
			due = Earliest(due, instance.nextTimeout(0))
		}
	}
	return due
}

// rowOverhead is about what a stored message takes beside its body.
const rowOverhead = 512

// Size is about how many bytes the change holds.
func (c *Change) Size() int {
	size := c.bytes
	for _, instance := range c.instances {
		size += len(instance.Data)
	}
	return size
}

// Blank returns a change with nothing of this one but the inbox as it is stored.
func (c *Change) Blank() *Change {
	blank := c.store.NewChange(c.endpoint, c.retention)
	for _, row := range c.inbox {
		row.Receipt = Receipt{Exists: row.stored != 0, names: row.names[:max(row.stored-1, 0)]}
		blank.inbox = append(blank.inbox, row)
	}
	return blank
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
	for i := range c.inbox {
		c.inbox[i].stored = c.inbox[i].revision()
	}
}
