package store

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

// An Instance is one live run of a saga.
type Instance struct {
	ID             ID
	Endpoint, Saga string
	Revision       int64 // rises with every write
	Version        int64 // of the data's shape
	Status         string
	Data           string // JSON
	Meta
	Created, Updated Instant
}

// Instances is their table.
var Instances = sqldb.Table[Instance]{
	Name:    "{instances}",
	Columns: "id, endpoint, saga, revision, version, status, data, meta, created, updated",
	Fields: func(r *Instance) []any {
		return []any{&r.ID, &r.Endpoint, &r.Saga, &r.Revision, &r.Version, &r.Status, &r.Data, &r.Meta, (*int64)(&r.Created), (*int64)(&r.Updated)}
	},
}

// A KeyName is one value of one of a saga's keys.
type KeyName struct {
	Name, Value string
}

// ID returns the id of the key's row.
func (k KeyName) ID(endpoint, saga string) ID {
	return sqldb.Hash("key", endpoint, saga, k.Name, k.Value)
}

func (k KeyName) String() string { return fmt.Sprintf("%s %q", k.Name, k.Value) }

// The states of a key.
const (
	Free     = "free" // no instance has it; the row is what holding a message and taking the key conflict on
	Live     = "live"
	Finished = "finished"
	Closed   = "closed"
)

// A Key is the state of a KeyName. Once its instance has ended, it is the mark of that.
type Key struct {
	ID             ID
	Endpoint, Saga string
	KeyName
	Revision  int64 // random, so that a row that expires and is made anew never repeats one
	State     string
	Instance  ID
	Ended     Instant
	Outcome   string // the instance's last status
	MessageID string // what ended it
	Expires   Instant
}

// Keys is their table.
var Keys = sqldb.Table[Key]{
	Name:    "{keys}",
	Columns: "id, endpoint, saga, name, value, revision, state, instance, ended, outcome, message_id, expires",
	Fields: func(r *Key) []any {
		return []any{
			&r.ID, &r.Endpoint, &r.Saga, &r.Name, &r.Value, &r.Revision, &r.State, &r.Instance,
			(*int64)(&r.Ended), &r.Outcome, &r.MessageID, (*int64)(&r.Expires),
		}
	},
}

// InboxID returns the id of the row that says an endpoint has seen a message id.
func InboxID(endpoint, messageID string) ID { return sqldb.Hash("inbox", endpoint, messageID) }

type inboxRow struct {
	id      ID
	expires Instant
}

var inbox = sqldb.Table[inboxRow]{
	Name:    "{inbox}",
	Columns: "id, expires",
	Fields:  func(r *inboxRow) []any { return []any{&r.id, (*int64)(&r.expires)} },
}

// The states of a parked message.
const (
	Held     = "held"     // waits for an instance to take its key
	Released = "released" // was held, or waits behind a slow handler; goes before the instance's newer messages
	Retrying = "retrying"
	Late     = "late"
	Dead     = "dead"
)

// Parked is a message that was received and not yet handled, kept whole.
type Parked struct {
	transport.Message
	ID       ID
	Endpoint string
	Revision int64 // rises when the state is written, not when a lease moves
	State    string
	User     string // see transport.Delivery
	Arrival  int64  // orders messages; about the Unix microsecond of the first receipt
	Attempts int64
	// Inbox is its row there, which is kept for as long as this one.
	Inbox ID
	// Unadmitted is 1 if the message was refused at the door, so that its id is not in the inbox.
	Unadmitted int64
	// Only, if set, is the one saga that the message has yet to reach.
	Only string
	// Failures is the JSON of the handlers that have failed for good and have failure handlers.
	Failures string
	// Unsupported is since when no build has known the message's type or its instance's version.
	Unsupported Instant

	Due     Instant // when a process may take it, also the end of a lease; zero unless retrying or released
	Claims  int64   // how often one has taken it since it was parked
	Parked  Instant
	Until   Instant // the end of a hold
	Expires Instant // when a late message is cleared

	// The rest describes the message to operators, and leads from a key to what it holds.
	MessageID, Type string
	Saga            string
	KeyID           ID
	KeyName
	Instance ID
	Cause    string // short, and alike for like failures
	Reason   string // in full; may quote the message
}

// ParkedMessages is their table.
var ParkedMessages = sqldb.Table[Parked]{
	Name: "{parked}",
	Columns: "id, endpoint, revision, state, headers, body, sender, arrival, attempts, inbox, unadmitted, only_saga, failures, unsupported, " +
		"due, claims, parked, held_until, expires, message_id, type, saga, key_id, key_name, key_value, instance, cause, reason",
	Fields: func(r *Parked) []any {
		return []any{
			&r.ID, &r.Endpoint, &r.Revision, &r.State, (*Headers)(&r.Headers), &r.Body, &r.User, &r.Arrival, &r.Attempts,
			&r.Inbox, &r.Unadmitted, &r.Only, &r.Failures, (*int64)(&r.Unsupported),
			(*int64)(&r.Due), &r.Claims, (*int64)(&r.Parked), (*int64)(&r.Until), (*int64)(&r.Expires),
			&r.MessageID, &r.Type, &r.Saga, &r.KeyID, &r.Name, &r.Value, &r.Instance, &r.Cause, &r.Reason,
		}
	},
}

// An Entry of history is one message's effect on one instance. They sort by Revision, then ID.
type Entry struct {
	ID, Instance    ID
	Endpoint, Saga  string
	Revision        int64
	At              Instant
	MessageID, Type string
	Body            []byte
	Sent            SentList
	Version         int64
	Status, Data    string // afterwards
	Ending          string // Finished or Closed if the message ended the instance
	Expires         Instant
}

// History is their table.
var History = sqldb.Table[Entry]{
	Name:    "{history}",
	Columns: "id, instance, endpoint, saga, revision, at, message_id, type, body, sent, version, status, data, ending, expires",
	Fields: func(r *Entry) []any {
		return []any{
			&r.ID, &r.Instance, &r.Endpoint, &r.Saga, &r.Revision, (*int64)(&r.At), &r.MessageID, &r.Type, &r.Body,
			&r.Sent, &r.Version, &r.Status, &r.Data, &r.Ending, (*int64)(&r.Expires),
		}
	},
}

// Sent is an outgoing message as history records it.
type Sent struct {
	ID    string  `json:"id"`
	Type  string  `json:"type"`
	Queue string  `json:"queue,omitempty"`
	Topic string  `json:"topic,omitempty"`
	Due   Instant `json:"due,omitempty"`
	Body  []byte  `json:"body"`
}

// SentList is a column of them.
type SentList []Sent

// Value implements driver.Valuer.
func (l *SentList) Value() (driver.Value, error) {
	text, err := json.Marshal(l)
	return string(text), err
}

// Scan implements sql.Scanner.
func (l *SentList) Scan(column any) error {
	text, _ := column.(string)
	*l = nil
	return json.Unmarshal([]byte(text), l)
}
