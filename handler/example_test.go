package handler_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

type (
	Refund   struct{ OrderID string }
	Refunded struct{ OrderID string }
)

func (Refund) MessageName() string   { return "refunds.refund" }
func (Refund) FormerNames() []string { return []string{"payments.refund"} }
func (Refunded) MessageName() string { return "refunds.refunded" }

type LedgerLine struct{ OrderID string }

var printRefund = handler.Handle(func(_ context.Context, _ *handler.Scope, m Refund) error {
	fmt.Println("refunding", m.OrderID)
	return nil
})

// The provider is called twice, with one key. The row and the event exist once.
func Example() {
	keys := map[string]int{}
	f := sagatest.New(nil, handler.Handle(func(ctx context.Context, s *handler.Scope, m Refund) error {
		keys[s.IdempotencyKey("refund")]++ // the call to the provider, before the transaction begins
		if err := handler.DB(ctx).Create(&LedgerLine{m.OrderID}).Error; err != nil {
			return err
		}
		s.Publish(Refunded(m))
		if s.Envelope().Attempt == 1 {
			return errors.New("a hiccup")
		}
		return nil
	}))
	defer f.Close()
	_ = f.Store().DB().AutoMigrate(&LedgerLine{})

	f.Deliver(Refund{"a"})
	var lines int64
	f.Store().DB().Model(&LedgerLine{}).Count(&lines)
	fmt.Println(len(keys), "key,", lines, "line,", len(sagatest.Published[Refunded](f).All()), "event")
	// Output: 1 key, 1 line, 1 event
}

func ExampleFor() {
	f := sagatest.New(nil, handler.Handle(func(_ context.Context, _ *handler.Scope, m handler.Message) error {
		fmt.Printf("%T\n", m)
		return nil
	}, handler.For(Refund{}, Refunded{})))
	defer f.Close()
	f.Deliver(Refund{})
	f.Deliver(Refunded{})
	// Output:
	// handler_test.Refund
	// handler_test.Refunded
}

func ExampleOnFailure() {
	f := sagatest.New(nil,
		handler.Handle(func(_ context.Context, s *handler.Scope, _ Refund) error {
			fmt.Println("attempt", s.Envelope().Attempt)
			return errors.New("the provider is away")
		}, handler.WithRetry(handler.Retry{Attempts: 3, Immediate: -1, Delay: time.Minute}), handler.WithDeadline(10*time.Second), handler.WithConcurrency(4)),
		handler.OnFailure(func(_ context.Context, _ *handler.Scope, m Refund, failure handler.Failure) error {
			fmt.Println("refund", m.OrderID, "by hand:", failure)
			return nil
		}))
	defer f.Close()
	f.Deliver(Refund{"a"})
	f.Advance(time.Hour)
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
	// refund a by hand: the provider is away
}

// A webhook stores its row and sends its message together. Its caller repeats it, under the same id.
func ExampleSender_In() {
	f := sagatest.New(nil)
	defer f.Close()
	bus, db := f.Start(handler.Config{}, printRefund), f.Store().DB()
	_ = db.AutoMigrate(&LedgerLine{})

	webhook := func(ctx context.Context, eventID, orderID string) error {
		return db.Transaction(func(tx *gorm.DB) error {
			if err := tx.FirstOrCreate(&LedgerLine{}, LedgerLine{orderID}).Error; err != nil {
				return err
			}
			return bus.In(tx).Publish(ctx, Refund{orderID}, handler.WithID(eventID))
		})
	}
	fmt.Println(webhook(context.Background(), "evt-1", "a"), webhook(context.Background(), "evt-1", "a"))
	f.Settle()
	// Unordered output:
	// <nil> <nil>
	// refunding a
}

// A process with no queue writes to the outbox of the endpoint that it is named after, which relays it.
func ExampleNewClient() {
	f := sagatest.New(nil, printRefund)
	defer f.Close()
	client, _ := handler.NewClient(handler.ClientConfig{Transport: sqlqueue.New(f.Store()), Store: f.Store(), Name: sagatest.Queue})
	_ = client.Defer(context.Background(), time.Hour, Refund{"a"}, handler.To(sagatest.Queue))
	f.Advance(time.Hour)
	// Output: refunding a
}

// Refund has a FormerNames method, so what older senders send still arrives.
func ExampleMessage() {
	f := sagatest.New(nil, printRefund)
	defer f.Close()
	f.DeliverRaw(sagatest.Queue, transport.Message{
		Headers: map[string]string{transport.HeaderType: "payments.refund"},
		Body:    []byte(`{"orderId": "a"}`),
	})
	// Output: refunding a
}

// Signing: a message is let in only if its sender knew the secret. To go by the broker's word
// instead, check Envelope.User in Admit.
func ExampleMiddleware() {
	sign := func(m transport.Message) string {
		mac := hmac.New(sha256.New, []byte("a shared secret"))
		for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
			if strings.HasPrefix(name, "rbs2-") || strings.HasPrefix(name, "sagabus-") { // all that steer it
				_, _ = fmt.Fprintf(mac, "%q%q", name, m.Headers[name])
			}
		}
		mac.Write(m.Body)
		return hex.EncodeToString(mac.Sum(nil))
	}
	signing := handler.Middleware{
		Send: func(_ context.Context, m *transport.Outgoing) error {
			m.Headers["signature"] = sign(m.Message)
			return nil
		},
		Admit: func(e handler.Envelope) error {
			if !hmac.Equal([]byte(e.Headers["signature"]), []byte(sign(e.Message))) {
				return errors.New("bad signature")
			}
			return nil
		},
	}
	f := sagatest.New(nil)
	defer f.Close()
	bus := f.Start(handler.Config{Middleware: []handler.Middleware{signing}}, printRefund)

	_ = bus.SendLocal(context.Background(), Refund{"signed"})
	f.Settle()
	f.Deliver(Refund{"forged"})
	fmt.Println(sagatest.Dead[Refund](f).One().Reason)
	// Output:
	// refunding signed
	// not admitted: bad signature
}

type XML struct{}

func (XML) ContentType() string                                      { return "application/xml" }
func (XML) Marshal(m handler.Message) ([]byte, error)                { return xml.Marshal(m) }
func (XML) Unmarshal(_ string, body []byte, m handler.Message) error { return xml.Unmarshal(body, m) }

func ExampleCodec() {
	f := sagatest.New(nil)
	defer f.Close()
	f.Start(handler.Config{Codec: XML{}}, handler.Handle(func(_ context.Context, s *handler.Scope, _ Refund) error {
		fmt.Printf("%s\n", s.Envelope().Body)
		return nil
	}))
	f.Deliver(Refund{"a"})
	// Output: <Refund><OrderID>a</OrderID></Refund>
}
