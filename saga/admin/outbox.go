package admin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/persistence/model"
)

// Outgoing is a message in an endpoint's outbox. One that the transport refuses, as when its queue
// does not exist, is offered again at least once a minute.
type Outgoing struct {
	ID        string `json:"id"`
	MessageID string `json:"message_id"`
	Endpoint  string `json:"endpoint"`
	Type      string `json:"type"`
	Queue     string `json:"queue,omitempty"`
	Topic     string `json:"topic,omitempty"`
	// InstanceID is the instance that sent it, if one did.
	InstanceID string    `json:"instance_id,omitempty"`
	Created    time.Time `json:"created"`
	NextTry    time.Time `json:"next_try,omitzero"`
	Refusals   int64     `json:"refusals"`
	Refusal    string    `json:"refusal"` // the latest
	// Content is left out of lists.
	Content *Content `json:"content,omitempty"`
}

// Destination returns the queue or the topic.
func (o Outgoing) Destination() string { return cmp.Or(o.Queue, o.Topic) }

var oldestOutgoing = order{column: "created"}

func refused(tx *sqldb.Tx) *gorm.DB { return outboxTable.query(tx).Where("refusals > 0") }

func viewOutgoing(o *store.Outgoing) Outgoing {
	return Outgoing{
		ID: o.ID.String(), MessageID: o.Message.ID(), Endpoint: o.Endpoint, Type: o.Type(), Queue: o.Queue, Topic: o.Topic,
		InstanceID: idText(store.SenderOf(o.Message.ID())), Created: o.Created.Time(), NextTry: dueTime(o.Due), Refusals: o.Refusals, Refusal: o.Refusal,
	}
}

// Refused lists, oldest first, the messages that the transport has refused. An empty endpoint means all.
func (c *Client) Refused(ctx context.Context, endpoint string, p Paging) (Page[Outgoing], error) {
	return read(ctx, c, func(tx *sqldb.Tx) (Page[Outgoing], error) {
		// The concatenation keeps the planner off the index of all the endpoint's rows.
		return list(tx, outboxTable, viewOutgoing, oldestOutgoing, p, refused(tx).Scopes(filter("endpoint || ''", endpoint)))
	})
}

// Outgoing returns a message of the outbox with its content.
func (c *Client) Outgoing(ctx context.Context, id string) (*Outgoing, error) {
	parsed, err := parseID("an outgoing message", id)
	if err != nil {
		return nil, err
	}
	return read(ctx, c, func(tx *sqldb.Tx) (*Outgoing, error) {
		row, err := outboxTable.one(outboxTable.query(tx), "outgoing message", parsed)
		if err != nil {
			return nil, err
		}
		o := viewOutgoing(row)
		o.Content = contentOf(row.Message)
		return &o, nil
	})
}

// Resend offers a refused message to the transport now. A queue, unless empty, is where it goes instead;
// a try that is under way at that moment may still deliver it to the old one.
func (c *Client) Resend(ctx context.Context, by Actor, id, queue string) error {
	return c.mendOutgoing(ctx, by, KindResend, id, func(tx *sqldb.Tx, o *store.Outgoing, r *record) error {
		if queue != "" {
			if err := wiring.CheckName("the queue name", queue); err != nil {
				return errorf(ErrInvalid, "%v", err)
			}
			o.Queue, o.Topic, r.summary = queue, "", r.summary+"; now to "+queue
		}
		changes := map[string]any{"due": int64(c.store.Now()), "queue": o.Queue, "topic": o.Topic}
		return outboxTable.query(tx).Where("id = ?", o.ID).Updates(changes).Error
	})
}

// DiscardOutgoing gives up on a refused message. Its record keeps the content. A try that is under
// way at that moment may still deliver it.
func (c *Client) DiscardOutgoing(ctx context.Context, by Actor, id string) error {
	return c.mendOutgoing(ctx, by, KindDiscardOutgoing, id, func(tx *sqldb.Tx, o *store.Outgoing, r *record) error {
		r.before = o.Message
		return outboxTable.query(tx).Where("id = ?", o.ID).Delete(&model.Outgoing{}).Error
	})
}

func (c *Client) mendOutgoing(ctx context.Context, by Actor, kind Kind, id string, action func(*sqldb.Tx, *store.Outgoing, *record) error) error {
	return actOn(ctx, c, by, kind, outboxTable, "message in the outbox", id, func(tx *sqldb.Tx, o *store.Outgoing) (*record, error) {
		if o.Refusals == 0 {
			return nil, errorf(ErrConflict, "message %s has not been refused, and will be sent when it is due", o.ID)
		}
		r := &record{endpoint: o.Endpoint, subject: o.ID, instance: store.SenderOf(o.Message.ID())}
		r.summary = fmt.Sprintf("message %s to %s, refused: %s", o.Type(), cmp.Or(o.Queue, o.Topic), o.Refusal)
		return r, action(tx, o, r)
	})
}
