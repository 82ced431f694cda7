package store

import (
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

// The states of a parked message.
const (
	Scheduled = "scheduled" // a deferred message or a timeout whose time has not come
	Waiting   = "waiting"   // for its turn, a slot, or the time that its handler asked for
	Retrying  = "retrying"  // has failed, or needs another build
	Held      = "held"      // until an instance takes its key
	Late      = "late"
	Dead      = "dead"
)

// A Stage is how far a parked message has come through the endpoint's checks.
type Stage int64

// The stages. Their numbers are stored.
const (
	Received Stage = 1 // it has yet to pass Middleware.Admit
	Admitted Stage = 2 // it has yet to be checked against the inbox
	Recorded Stage = 0 // it is in the inbox, or is the endpoint's own and need not be
)

// Parked is a message that the endpoint has and has not handled, kept whole.
//
// One that is still to run is in one of three situations. It is due at some time, when any process may
// claim it. Or it is behind another, and becomes due when that one leaves its lines. Or a process owns it.
type Parked struct {
	transport.Message
	ID       ID
	Endpoint string
	Revision int64 // rises with each outcome and each operator's action, and not as it waits its turn
	State    string
	Stage    Stage
	User     string // see transport.Delivery
	Arrival  int64  // about the Unix microsecond of the first receipt
	// Inbox is its row there, which is kept for as long as this one.
	Inbox ID
	// Only, if set, is the one saga that the message has yet to reach.
	Only string

	Attempts int64
	// Failures is the JSON of the handlers that have failed for good and have failure handlers.
	Failures string
	// Unsupported is since when no build has known the message's type or its instance's version.
	Unsupported Instant
	// Deaths counts the processes that have died owning it, and Excuses the runs that trouble with
	// its own commit has spoilt, both since its last outcome.
	Deaths, Excuses int64

	Due    Instant
	Behind ID
	Owner  ID
	// Position is its place in its lines, or among the messages held on its key. It is 0 if it has none.
	Position int64
	// Lines are the keys and instances in whose lines it is to wait. They are written, and not read back.
	Lines []ID
	// Ahead, if set, is one more line in which an earlier message waits for the same instance.
	Ahead ID
	// Gate names the limit on concurrency that it runs under, if any.
	Gate string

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
	Columns: "id, endpoint, revision, state, stage, headers, body, sender, arrival, inbox, only_saga, " +
		"attempts, failures, unsupported, deaths, excuses, due, behind, owner, position, gate, " +
		"parked, held_until, expires, message_id, type, saga, key_id, key_name, key_value, instance, cause, reason",
	Fields: func(r *Parked) []any {
		return []any{
			&r.ID, &r.Endpoint, &r.Revision, &r.State, (*int64)(&r.Stage), (*Headers)(&r.Headers), &r.Body, &r.User, &r.Arrival, &r.Inbox, &r.Only,
			&r.Attempts, &r.Failures, (*int64)(&r.Unsupported), &r.Deaths, &r.Excuses, (*int64)(&r.Due), &r.Behind, &r.Owner, &r.Position, &r.Gate,
			(*int64)(&r.Parked), (*int64)(&r.Until), (*int64)(&r.Expires),
			&r.MessageID, &r.Type, &r.Saga, &r.KeyID, &r.Name, &r.Value, &r.Instance, &r.Cause, &r.Reason,
		}
	},
}

var replaceParked = sqldb.Replace("revision", "state", "stage", "headers", "inbox", "attempts", "failures", "unsupported", "deaths", "excuses",
	"due", "behind", "owner", "position", "gate", "parked", "held_until", "expires",
	"message_id", "type", "saga", "key_id", "key_name", "key_value", "instance", "cause", "reason")

// Limits on the texts that describe a message. The message itself is never cut.
const (
	maxLabel  = 300
	maxReason = 16 << 10
)

// label fills in the texts that describe the message, and makes them fit their columns.
func (p *Parked) label() {
	p.MessageID, p.Type = Clean(p.Message.ID(), maxLabel), Clean(p.Message.Type(), maxLabel)
	p.User, p.Cause = Clean(p.User, maxLabel), Clean(p.Cause, maxLabel)
	p.Reason = Clean(p.Reason, maxReason)
}

func parkedID(p *Parked) ID { return p.ID }

// each returns what get says of each item.
func each[Item, Value any](items []Item, get func(Item) Value) []Value {
	values := make([]Value, len(items))
	for i, item := range items {
		values[i] = get(item)
	}
	return values
}

// selectIDs runs a query that yields one id a row.
func selectIDs(tx *sqldb.Tx, query string, args ...any) ([]ID, error) {
	var id ID
	var ids []ID
	err := tx.Each([]any{&id}, func() { ids = append(ids, id) }, query, args...)
	return ids, err
}
