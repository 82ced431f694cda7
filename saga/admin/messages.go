package admin

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A State says why a message is parked.
type State string

// The states of a parked message.
const (
	Held     State = store.Held     // no instance has its key yet
	Waiting  State = store.Waiting  // for its turn, a slot, or the time that its handler asked for
	Retrying State = store.Retrying // will be tried again when it is due
	Late     State = store.Late     // its instance had ended
	Dead     State = store.Dead     // waits for an operator
)

var states = []State{Held, Waiting, Retrying, Late, Dead}

// notScheduled leaves out deferred messages and large timeouts, which share the table until they are due.
func notScheduled(query *gorm.DB) *gorm.DB { return query.Where("state <> ?", store.Scheduled) }

// A Message is one that an endpoint has received, has not handled, and keeps parked.
type Message struct {
	// ID names it to this package, and MessageID is what its sender called it.
	ID        string `json:"id"`
	MessageID string `json:"message_id"`
	Revision  int64  `json:"revision"`
	Endpoint  string `json:"endpoint"`
	State     State  `json:"state"`
	Type      string `json:"type"`

	// Where it was going, as far as that was known.
	Saga       string `json:"saga,omitempty"`
	Key        Key    `json:"key,omitzero"`
	InstanceID string `json:"instance_id,omitempty"`
	// SentBy is the instance that sent it, if one did. That may be one of another store.
	SentBy string `json:"sent_by,omitempty"`
	// Only, if set, is the one saga that a retry reaches. The other handlers have had the message.
	Only string `json:"only,omitempty"`
	// ForFailureHandler is set if a handler has failed for good, so that the next try runs the failure
	// handler in its place. An edit gives the message to its ordinary handlers again.
	ForFailureHandler bool `json:"for_failure_handler,omitempty"`

	// Cause is alike for like failures, and Reason is this one in full, with any stack.
	Cause    string `json:"cause"`
	Reason   string `json:"reason"`
	Attempts int64  `json:"attempts"`
	// Sender is the account that the broker vouched for, if any.
	Sender string `json:"sender,omitempty"`

	Arrived time.Time `json:"arrived"`
	Parked  time.Time `json:"parked"`
	// Until is when a held message dies, a retrying one is tried, or a late one is cleared.
	Until time.Time `json:"until,omitzero"`

	// Content is left out of lists.
	Content *Content `json:"content,omitempty"`
}

// Headline returns the first line of the reason, which is the error as the handler gave it.
func (m Message) Headline() string {
	line, _, _ := strings.Cut(m.Reason, "\n")
	return cmp.Or(line, m.Cause)
}

func viewMessage(p *store.Parked) Message {
	until := map[State]store.Instant{Held: p.Until, Retrying: p.Due, Late: p.Expires}[State(p.State)]
	return Message{
		ID: p.ID.String(), MessageID: p.MessageID, Revision: p.Revision, Endpoint: p.Endpoint, State: State(p.State), Type: p.Type,
		Saga: p.Saga, Key: Key(p.KeyName), InstanceID: idText(p.Instance), SentBy: idText(store.SenderOf(p.MessageID)), Only: p.Only,
		ForFailureHandler: p.Failures != "",
		Cause:             p.Cause, Reason: p.Reason, Attempts: p.Attempts, Sender: p.User,
		Arrived: store.Instant(p.Arrival).Time(), Parked: p.Parked.Time(), Until: dueTime(until),
	}
}

// Message returns a parked message with its content.
func (c *Client) Message(ctx context.Context, id string) (*Message, error) {
	parsed, err := parseID("a parked message", id)
	if err != nil {
		return nil, err
	}
	return read(ctx, c, func(tx *sqldb.Tx) (*Message, error) {
		row, err := parkedTable.one(parkedTable.query(tx), "parked message", parsed)
		if err != nil {
			return nil, err
		}
		m := viewMessage(row)
		m.Content = contentOf(row.Message)
		return &m, nil
	})
}

// A MessageFilter picks parked messages. The zero value picks all dead letters.
type MessageFilter struct {
	State                State
	Endpoint, Saga, Type string
	// Cause is the ID of a [Cause].
	Cause string
	// Contains is text that the body or the reason must have. It is not found in a gzip body.
	Contains string
	// ParkedAfter and ParkedBy bound when the message was parked. With ParkedBy at the time of a
	// listing, an action leaves alone what has come since.
	ParkedAfter, ParkedBy time.Time
}

func (f MessageFilter) query(tx *sqldb.Tx) (*gorm.DB, error) {
	state := cmp.Or(f.State, Dead)
	if !slices.Contains(states, state) {
		return nil, errorf(ErrInvalid, "%q is no state; use dead, retrying, held, waiting or late", store.Clean(string(state), 60))
	}
	inState := reusable(parkedTable.query(tx).Where("state = ?", string(state)))
	query := inState.Scopes(filter("endpoint", f.Endpoint), filter("saga", f.Saga), filter("type", f.Type))
	if f.Cause != "" {
		all, err := causes(query)
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(all, func(c Cause) bool { return strings.EqualFold(c.ID, strings.TrimSpace(f.Cause)) })
		if at < 0 {
			return parkedTable.query(tx).Where("false"), nil
		}
		query = inState.Where("endpoint = ? AND saga = ? AND type = ? AND cause = ?", all[at].Endpoint, all[at].Saga, all[at].Type, all[at].Text)
	}
	if !f.ParkedAfter.IsZero() {
		query = query.Where("parked > ?", int64(store.At(f.ParkedAfter)))
	}
	if !f.ParkedBy.IsZero() {
		query = query.Where("parked <= ?", int64(store.At(f.ParkedBy)))
	}
	if f.Contains != "" {
		query = query.Where("? OR ?", tx.Contains("body", []byte(f.Contains)), tx.Contains("reason", asColumn(f.Contains)))
	}
	return query, nil
}

var newestParked = order{"parked", true}

// Messages lists parked messages, the last to be parked first.
func (c *Client) Messages(ctx context.Context, f MessageFilter, p Paging) (Page[Message], error) {
	return read(ctx, c, func(tx *sqldb.Tx) (Page[Message], error) {
		matching, err := f.query(tx)
		if err != nil {
			return Page[Message]{}, err
		}
		return list(tx, parkedTable, viewMessage, newestParked, p, matching)
	})
}

// A Cause is the messages of one type that are parked at one place for a like reason.
type Cause struct {
	// ID is short, and stays the same for as long as the rest of the description does.
	ID       string `json:"id"`
	Endpoint string `json:"endpoint"`
	Saga     string `json:"saga,omitempty"`
	Type     string `json:"type"`
	// Text is the error, with … for the particulars.
	Text string `json:"text"`
	Count
	Newest time.Time `json:"newest"`
}

// Causes groups parked messages, the largest group first.
func (c *Client) Causes(ctx context.Context, f MessageFilter) ([]Cause, error) {
	return read(ctx, c, func(tx *sqldb.Tx) ([]Cause, error) {
		matching, err := f.query(tx)
		if err != nil {
			return nil, err
		}
		return causes(matching)
	})
}

// A causeRow is one group of the query for causes.
type causeRow struct {
	Endpoint string `gorm:"column:endpoint"`
	Saga     string `gorm:"column:saga"`
	Type     string `gorm:"column:type"`
	Cause    string `gorm:"column:cause"`
	Count    int64  `gorm:"column:count"`
	Oldest   int64  `gorm:"column:oldest"`
	Newest   int64  `gorm:"column:newest"`
}

func causes(matching *gorm.DB) ([]Cause, error) {
	var rows []causeRow
	err := matching.Select("endpoint, saga, type, cause, count(*) AS count, min(parked) AS oldest, max(parked) AS newest").
		Group("endpoint, saga, type, cause").Find(&rows).Error
	all := views(rows, func(row *causeRow) Cause {
		hash := sqldb.Hash(row.Endpoint, row.Saga, row.Type, row.Cause)
		return Cause{
			ID: hex.EncodeToString(hash[:5]), Endpoint: row.Endpoint, Saga: row.Saga, Type: row.Type, Text: row.Cause,
			Count: countOf(row.Count, row.Oldest), Newest: store.Instant(row.Newest).Time(),
		}
	})
	slices.SortFunc(all, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(b.Count.Count, a.Count.Count), cmp.Compare(a.ID, b.ID))
	})
	return all, err
}
