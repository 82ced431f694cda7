package store

import (
	"fmt"

	"github.com/sagabus/sagabus/internal/sqldb"
)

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
