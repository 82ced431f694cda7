package admin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A Story is all that is known of one key or instance, at one moment.
type Story struct {
	Endpoint string `json:"endpoint"`
	Saga     string `json:"saga"`
	// Key is the one that was asked for, or else the instance's first.
	Key Key `json:"key,omitzero"`
	// Verdict is the story in a few sentences: where things stand, then what is in the way.
	Verdict []string `json:"verdict"`

	// At most one of Instance and Ending is set. With neither, no instance has the key.
	InstanceID string    `json:"instance_id,omitempty"`
	Instance   *Instance `json:"instance,omitempty"`
	Ending     *Ending   `json:"ending,omitempty"`
	// Workflow is set if the instance is live and a workflow's.
	Workflow *Workflow `json:"workflow,omitempty"`

	// Messages is those parked on their way to it, and those that it sent which are parked at any
	// endpoint of this store: the latest [DefaultLimit] of MessageCount, in order of arrival.
	Messages     []Message `json:"messages"`
	MessageCount int       `json:"message_count"`
	// Refused is what it sent that the transport will not take.
	Refused []Outgoing `json:"refused"`
	// History is the first page of [Client.History], and empty unless the saga KeepsHistory.
	History      Page[Entry] `json:"history"`
	KeepsHistory bool        `json:"keeps_history"`
	// Actions is the latest that operators did to it and its messages, newest first.
	Actions []Action `json:"actions"`
}

// An Ending is what remains of an instance that has ended.
type Ending struct {
	At     time.Time `json:"at,omitzero"`
	Status string    `json:"status"`
	// Closed keys never start another instance.
	Closed bool `json:"closed"`
	// MessageID is the message on which it ended.
	MessageID string `json:"message_id,omitempty"`
}

// Story tells the story of an instance. Of one that has ended it knows only what history, parked
// messages and actions tell; [Client.Find] with a key also has the mark of its ending.
func (c *Client) Story(ctx context.Context, instanceID string) (*Story, error) {
	id, err := parseID("an instance", instanceID)
	if err != nil {
		return nil, err
	}
	return read(ctx, c, func(tx *sqldb.Tx) (*Story, error) {
		t, err := c.newTeller(tx)
		if err != nil {
			return nil, err
		}
		s, err := t.tell(store.Key{Instance: id})
		if err == nil && s == nil {
			err = errorf(ErrNotFound, "there is no instance %s; if it has ended, look for one of its keys", id)
		}
		return s, err
	})
}

// A teller reads stories from one snapshot.
type teller struct {
	tx      *sqldb.Tx
	catalog catalog
	now     time.Time
}

func (c *Client) newTeller(tx *sqldb.Tx) (*teller, error) {
	all, err := readCatalog(tx)
	return &teller{tx, all, c.Now()}, err
}

// tell takes a key's row, or one with only an Instance. It returns nil if there is nothing to tell.
func (t *teller) tell(key store.Key) (_ *Story, err error) {
	s := &Story{Endpoint: key.Endpoint, Saga: key.Saga, Key: Key(key.KeyName), InstanceID: idText(key.Instance)}
	if key.State == store.Finished || key.State == store.Closed {
		s.Ending = &Ending{key.Ended.Time(), key.Outcome, key.State == store.Closed, key.MessageID}
	}
	keys := []store.ID{key.ID}
	live, err := store.Instances.Select(t.tx, "WHERE id = ?", key.Instance)
	if err != nil {
		return nil, err
	}
	if len(live) > 0 {
		s.Endpoint, s.Saga, s.Instance, keys = live[0].Endpoint, live[0].Saga, new(viewInstance(&live[0])), live[0].KeyIDs()
		if s.Workflow = t.catalog.workflowOf(&live[0]); key.ID.IsZero() && len(keys) > 0 {
			s.Key = s.Instance.Keys[0]
		}
	}
	if err := t.gather(s, key.Instance, keys); err != nil {
		return nil, err
	}
	if s.Instance == nil && s.Ending == nil {
		if s.MessageCount+len(s.Refused)+len(s.History.Items)+len(s.Actions) == 0 {
			return nil, nil
		}
		if key.ID.IsZero() {
			if err := t.recallEnding(s, key.Instance); err != nil {
				return nil, err
			}
		}
	}
	s.KeepsHistory = t.catalog.saga(s.Endpoint, s.Saga).History
	s.Verdict = s.verdict(t.now)
	return s, nil
}

// gather adds all that leads to the instance, which may be zero, or to the keys.
func (t *teller) gather(s *Story, instance store.ID, keys []store.ID) (err error) {
	// The ids of an instance's messages start with its own and a colon, and ; is the next character.
	sent := where("message_id > ? AND message_id < ?", instance.String()+":", instance.String()+";")
	toKeys, toInstance := where("key_id {in}", keys), where("instance = ?", instance)
	if s.Messages, s.MessageCount, err = parkedAmong(t.tx, toKeys, toInstance, sent); err != nil {
		return err
	}
	if s.Actions, err = actionsAmong(t.tx, toKeys, toInstance); err != nil {
		return err
	}
	if s.History, err = history(t.tx, instance, Paging{}); err != nil {
		return err
	}
	refused, err := list(t.tx, outgoingHeads, viewOutgoing, oldestOutgoing, Paging{}, where("refused_sender = ?", instance))
	s.Refused = refused.Items
	return err
}

// recallEnding fills in what it can of an ended instance that was asked for by its id.
func (t *teller) recallEnding(s *Story, instance store.ID) error {
	s.Ending = &Ending{}
	marks, err := store.Keys.Select(t.tx, `WHERE id IN (SELECT key_id FROM {parked} WHERE instance = ?
		UNION SELECT key_id FROM {audit} WHERE instance = ?) AND instance = ? LIMIT 1`, instance, instance, instance)
	if err != nil {
		return err
	}
	for _, mark := range marks {
		s.Endpoint, s.Saga, s.Key = mark.Endpoint, mark.Saga, Key(mark.KeyName)
		s.Ending = &Ending{mark.Ended.Time(), mark.Outcome, mark.State == store.Closed, mark.MessageID}
		return nil
	}
	last, err := store.History.Select(t.tx, "WHERE instance = ? ORDER BY revision DESC, id DESC LIMIT 1", instance)
	for _, e := range last {
		if s.Endpoint, s.Saga = e.Endpoint, e.Saga; e.Ending != "" {
			s.Ending = &Ending{e.At.Time(), e.Status, e.Ending == store.Closed, e.MessageID}
		}
	}
	return err
}

// union is the clause for the table's rows that meet any of the conditions, each by its own index.
func union(table string, anyOf []condition) condition {
	var args []any
	selects := views(anyOf, func(c *condition) string {
		args = append(args, c.args...)
		return "SELECT id FROM " + table + " WHERE " + c.text
	})
	return where("id IN ("+strings.Join(selects, " UNION ")+")", args...)
}

// parkedAmong returns the latest of the messages that meet any of the conditions, and how many do.
func parkedAmong(tx *sqldb.Tx, anyOf ...condition) (_ []Message, count int, err error) {
	c := union("{parked}", anyOf)
	page, err := list(tx, messageHeads, viewMessage, order{"arrival", true}, Paging{}, c)
	if count = len(page.Items); err == nil && page.Next != "" {
		err = tx.Each([]any{&count}, nil, "SELECT count(*) FROM {parked} WHERE "+c.text, c.args...)
	}
	slices.Reverse(page.Items)
	return page.Items, count, err
}

func actionsAmong(tx *sqldb.Tx, anyOf ...condition) ([]Action, error) {
	page, err := list(tx, recordHeads, viewAction, newestRecord, Paging{}, union("{audit}", anyOf))
	return page.Items, err
}
