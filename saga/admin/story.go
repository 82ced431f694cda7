package admin

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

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
	live, err := instanceTable.find(instanceTable.query(t.tx).Where("id = ?", key.Instance))
	if err != nil {
		return nil, err
	}
	if len(live) > 0 {
		s.Endpoint, s.Saga, s.Instance, keys = live[0].Endpoint, live[0].Saga, new(viewInstance(&live[0])), live[0].KeyIDs()
		s.Workflow = t.catalog.workflowOf(&live[0])
		if key.ID.IsZero() && len(keys) > 0 {
			s.Key = s.Instance.Keys[0]
		}
	}
	err = t.gather(s, key.Instance, keys)
	if err != nil {
		return nil, err
	}
	if s.Instance == nil && s.Ending == nil {
		if s.MessageCount+len(s.Refused)+len(s.History.Items)+len(s.Actions) == 0 {
			return nil, nil
		}
		if key.ID.IsZero() {
			err = t.recallEnding(s, key.Instance)
			if err != nil {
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
	parked, actions := reusable(parkedTable.query(t.tx)), reusable(auditTable.query(t.tx))
	toKeys, toInstance := t.tx.In("key_id", keys), gorm.Expr("instance = ?", instance)
	// The ids of an instance's messages start with its own and a colon, and ; is the next character.
	sent := gorm.Expr("message_id > ? AND message_id < ?", instance.String()+":", instance.String()+";")
	s.Messages, s.MessageCount, err = parkedAmong(t.tx, parked.Where(toKeys), parked.Where(toInstance), parked.Where(sent))
	if err != nil {
		return err
	}
	s.Actions, err = actionsAmong(t.tx, actions.Where(toKeys), actions.Where(toInstance))
	if err != nil {
		return err
	}
	s.History, err = history(t.tx, instance, Paging{})
	if err != nil {
		return err
	}
	page, err := list(t.tx, outboxTable, viewOutgoing, oldestOutgoing, Paging{}, outboxTable.query(t.tx).Where("refused_sender = ?", instance))
	s.Refused = page.Items
	return err
}

// recallEnding fills in what it can of an ended instance that was asked for by its id.
func (t *teller) recallEnding(s *Story, instance store.ID) error {
	s.Ending = &Ending{}
	toInstance := gorm.Expr("instance = ?", instance)
	marks, err := keyTable.find(keyTable.query(t.tx).Where("id IN (?)", keyIDsWhere(t.tx, toInstance)).Where(toInstance).Limit(1))
	if err != nil {
		return err
	}
	for _, mark := range marks {
		s.Endpoint, s.Saga, s.Key = mark.Endpoint, mark.Saga, Key(mark.KeyName)
		s.Ending = &Ending{mark.Ended.Time(), mark.Outcome, mark.State == store.Closed, mark.MessageID}
		return nil
	}
	last, err := historyTable.find(historyTable.query(t.tx).Where(toInstance).Order("revision DESC, id DESC").Limit(1))
	for _, e := range last {
		s.Endpoint, s.Saga = e.Endpoint, e.Saga
		if e.Ending != "" {
			s.Ending = &Ending{e.At.Time(), e.Status, e.Ending == store.Closed, e.MessageID}
		}
	}
	return err
}

// parkedAmong returns the latest of the messages that any of the queries finds, and how many there are.
func parkedAmong(tx *sqldb.Tx, anyOf ...*gorm.DB) ([]Message, int, error) {
	matching := reusable(parkedTable.query(tx).Where(idAmong(anyOf)).Scopes(notScheduled))
	page, err := list(tx, parkedTable, viewMessage, order{"arrival", true}, Paging{}, matching)
	count := int64(len(page.Items))
	if err == nil && page.Next != "" {
		err = matching.Count(&count).Error
	}
	slices.Reverse(page.Items)
	return page.Items, int(count), err
}

func actionsAmong(tx *sqldb.Tx, anyOf ...*gorm.DB) ([]Action, error) {
	page, err := list(tx, auditTable, viewAction, newestRecord, Paging{}, auditTable.query(tx).Where(idAmong(anyOf)))
	return page.Items, err
}
