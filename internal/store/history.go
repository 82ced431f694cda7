package store

import (
	"database/sql/driver"
	"encoding/json"

	"github.com/sagabus/sagabus/internal/sqldb"
)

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
