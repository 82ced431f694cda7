package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// Retry has a parked message handled now, by any running process of its endpoint. A dead, late or held
// one starts afresh with all its attempts; a retrying one only stops waiting, so one that is
// ForFailureHandler goes on to that.
func (c *Client) Retry(ctx context.Context, by Actor, id string) error {
	return c.mend(ctx, by, KindRetry, id, func(tx *sqldb.Tx, p *store.Parked) (*record, error) {
		return recordOf(p), c.requeue(tx, []*store.Parked{p}, func(int) store.Instant { return store.Immediately })
	})
}

// Discard removes a parked message. Its record keeps the content. Its id still counts as seen.
// It refuses a timeout that its instance still waits for; retry or cancel that.
func (c *Client) Discard(ctx context.Context, by Actor, id string) error {
	return c.mend(ctx, by, KindDiscard, id, func(tx *sqldb.Tx, p *store.Parked) (*record, error) {
		rows, err := withoutPendingTimeouts(tx, []*store.Parked{p})
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return nil, errorf(ErrConflict, "message %s is a timeout that its instance would wait for in vain; retry it, or cancel the timeout first", p.ID)
		}
		return recordOf(p).keeping(p.Message), c.store.Remove(tx, idsOf(rows))
	})
}

// withoutPendingTimeouts needs no lock, since a timeout that has left its instance never returns.
func withoutPendingTimeouts(tx *sqldb.Tx, rows []*store.Parked) ([]*store.Parked, error) {
	var owners []store.ID
	for _, p := range rows {
		if owner, err := sqldb.ParseID(p.Headers[wiring.HeaderTimeoutOf]); err == nil {
			owners = append(owners, owner)
		}
	}
	if len(owners) == 0 {
		return rows, nil
	}
	instances, err := instanceTable.heads(instanceTable.query(tx).Where(tx.In("id", owners)))
	pending := map[string]bool{}
	for _, instance := range instances {
		for _, t := range instance.Timeouts {
			pending[t.Token.String()] = true
		}
	}
	return slices.DeleteFunc(rows, func(p *store.Parked) bool { return pending[p.MessageID] }), err
}

// An Edit is a change to a parked message.
type Edit struct {
	// Revision, unless 0, is the one that the message must still have.
	Revision int64
	// Body, unless nil, replaces the body. Give it unpacked. In place of JSON it must be JSON.
	Body []byte
	// Headers are set, or removed if empty. The message id cannot be changed, nor can the headers by
	// which the endpoint knows a timeout, or a message that an instance has had.
	Headers map[string]string
}

// Edit changes a parked message and retries it afresh. Its record keeps the old content.
func (c *Client) Edit(ctx context.Context, by Actor, id string, edit Edit) error {
	return c.mend(ctx, by, KindEdit, id, func(tx *sqldb.Tx, p *store.Parked) (*record, error) {
		if edit.Revision != 0 && edit.Revision != p.Revision {
			return nil, errorf(ErrConflict, "message %s has changed since it was read; look at it again", p.ID)
		}
		edited, err := edit.apply(p)
		if err != nil {
			return nil, err
		}
		err = parkedTable.query(tx).Where("id = ?", p.ID).Updates(map[string]any{
			"headers": store.Headers(edited.Headers).Bytes(), "body": edited.Body, "type": store.Clean(edited.Type(), transport.MaxNameSize),
			"attempts": 0, "failures": "", "unsupported": 0,
		}).Error
		if err != nil {
			return nil, err
		}
		return recordOf(p).keeping(p.Message), c.requeue(tx, []*store.Parked{p}, func(int) store.Instant { return store.Immediately })
	})
}

// ownHeaders keep a timeout with its instance, and a repeat from taking effect again.
var ownHeaders = []string{wiring.HeaderTimeoutOf, wiring.HeaderUnwantedBy, wiring.HeaderRepeat}

func (e Edit) apply(p *store.Parked) (m transport.Message, err error) {
	old := p.Message
	if e.Body == nil && len(e.Headers) == 0 {
		return m, errorf(ErrInvalid, "the edit changes nothing; give a body or a header")
	}
	m = transport.Message{Headers: maps.Clone(old.Headers), Body: old.Body}
	for name, value := range e.Headers {
		if err := wiring.CheckName("the header name", name); err != nil {
			return m, errorf(ErrInvalid, "%v", err)
		}
		// A message that was not admitted has them from its sender, and is mended by removing them.
		if mends := p.Stage == store.Received && value == ""; slices.Contains(ownHeaders, name) && value != old.Headers[name] && !mends {
			return m, errorf(ErrInvalid, "the header %s cannot be changed, as the endpoint sets it to keep a message from being lost or doubled", name)
		}
		if m.Headers[name] = value; value == "" {
			delete(m.Headers, name)
		}
	}
	if e.Body != nil {
		delete(m.Headers, transport.HeaderContentEncoding)
		if m.Body = e.Body; isJSON(old, m.Headers[transport.HeaderContentType]) {
			m.Body, err = checkJSON(e.Body)
		}
	}
	switch {
	case m.ID() != old.ID():
		return m, errorf(ErrInvalid, "the header %s cannot be changed, as it keeps the message from taking effect twice", transport.HeaderID)
	case len(m.Body) > transport.MaxBodySize || len(e.Body) > transport.MaxBodySize:
		return m, errorf(ErrInvalid, "the body is over the limit of %d MiB", transport.MaxBodySize>>20)
	case m.Size()-len(m.Body) > transport.MaxHeaderSize:
		return m, errorf(ErrInvalid, "the headers are over the limit of %d KiB", transport.MaxHeaderSize>>10)
	}
	return m, err
}

// isJSON reports whether a message's new body has to be JSON. Senders often get the content type wrong.
func isJSON(old transport.Message, contentType string) bool {
	return contentType == "" || strings.Contains(strings.ToLower(contentType), "json") ||
		contentType == old.Headers[transport.HeaderContentType] && json.Valid(contentOf(old).Body.Bytes())
}

// checkJSON returns the text of a file as UTF-8, if the bus could read it.
func checkJSON(file []byte) ([]byte, error) {
	body, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err == nil {
		err = jsonx.Unmarshal(body, new(json.RawMessage))
	}
	if err == nil {
		return body, nil
	}
	if syntax := (*json.SyntaxError)(nil); errors.As(json.Unmarshal(body, new(json.RawMessage)), &syntax) && syntax.Offset > 0 {
		err = fmt.Errorf("%w, on line %d; JSON allows no comment, single quote, trailing comma or NaN", err, 1+strings.Count(string(body[:syntax.Offset-1]), "\n"))
	}
	return nil, errorf(ErrInvalid, "the new body must be JSON in UTF-8, but %v", err)
}

// mend acts on one parked message that no process has in hand.
func (c *Client) mend(ctx context.Context, by Actor, kind Kind, id string, action func(*sqldb.Tx, *store.Parked) (*record, error)) error {
	return actOn(ctx, c, by, kind, parkedTable, "parked message", id, func(tx *sqldb.Tx, p *store.Parked) (*record, error) {
		// The revision would keep that process's run from committing, but not from calling the outside.
		inHand, err := c.store.InHand(tx, []store.ID{p.ID})
		switch {
		case err != nil:
			return nil, err
		case len(inHand) > 0:
			return nil, errorf(ErrConflict, "message %s is being handled; look at it again in a moment", p.ID)
		case p.State == store.Scheduled:
			return nil, errorf(ErrConflict, "message %s is a timeout or is deferred, and its time has not come", p.ID)
		default:
			return action(tx, p)
		}
	})
}

func recordOf(p *store.Parked) *record {
	r := &record{endpoint: p.Endpoint, subject: p.ID, keyID: p.KeyID, instance: p.Instance}
	what := p.Type
	if p.Only != "" {
		what += ", for saga " + p.Only + " alone"
	}
	r.summary = fmt.Sprintf("%s message %s: %s", p.State, what, store.Clean(viewMessage(p).Headline(), 300))
	if r.instance.IsZero() {
		r.instance = store.SenderOf(p.MessageID)
	}
	return r
}

func (r *record) keeping(before transport.Message) *record {
	r.before = before
	return r
}

func (c *Client) requeue(tx *sqldb.Tx, rows []*store.Parked, due func(i int) store.Instant) error {
	times := make([]int64, len(rows))
	for i := range rows {
		times[i] = int64(due(i))
	}
	return c.store.Requeue(tx, idsOf(rows), times)
}

func idsOf(rows []*store.Parked) []store.ID {
	return views(rows, func(p **store.Parked) store.ID { return (*p).ID })
}
