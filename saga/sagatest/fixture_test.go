package sagatest_test

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/sagatest"
	"github.com/sagabus/sagabus/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var placed = OrderPlaced{OrderID: "o-1", Total: 100}

func onPlaced(handle func(*handler.Scope) error) handler.Handler {
	return handler.Handle(func(_ context.Context, s *handler.Scope, _ OrderPlaced) error { return handle(s) })
}

func TestTheSameTestTellsTheSameStory(t *testing.T) {
	story := func() string {
		f := sagatest.New(t, checkout)
		defer f.Close()
		for _, queue := range []string{"b", "a"} {
			f.Start(handler.Config{Queue: queue}, onPlaced(func(s *handler.Scope) error {
				s.Defer(24*time.Hour, AddressGiven{"o-1", queue}, handler.To(sagatest.Queue))
				return nil
			}))
		}
		for i := range 4 {
			f.Deliver(OrderPlaced{OrderID: fmt.Sprint("o-", i)})
		}
		f.Advance(48 * time.Hour)
		return f.String()
	}
	first := story()
	for range 5 {
		if next := story(); next != first {
			t.Fatalf("one run gave\n%s\nand another\n%s", first, next)
		}
	}
}

func TestAdvanceStopsAtTheVeryDueTime(t *testing.T) {
	f := sagatest.New(t, checkout)
	f.Deliver(placed)
	f.Advance(24*time.Hour - time.Nanosecond)
	sagatest.Published[Reminded](f).None()
	f.Advance(time.Nanosecond)
	sagatest.Published[Reminded](f).One()
	f.Advance(29 * 24 * time.Hour)
	sagatest.Published[Reminded](f).Exactly(30)
	sagatest.Sent[PaymentOverdue](f).None()
}

func TestAdvanceRunsDelayedRetries(t *testing.T) {
	f := sagatest.New(t, onPlaced(func(*handler.Scope) error { return errors.New("provider down") }))
	f.Deliver(placed)
	if r := sagatest.Retrying[OrderPlaced](f).One(); r.Attempts != 3 {
		t.Errorf("%d attempts at once, want 3", r.Attempts)
	}
	f.Advance(time.Hour)
	if r := sagatest.Dead[OrderPlaced](f).One(); r.Attempts != 10 || r.Reason != "provider down" || r.Message != placed {
		t.Errorf("dead letter %+v", r)
	}
}

func TestAdvanceExpiresWhatIsPastRetention(t *testing.T) {
	f := sagatest.New(t, checkout)
	f.Deliver(placed, handler.WithID("m-1"))
	sagatest.Sent[TakePayment](f).One().Reply(PaymentTaken{})
	f.Deliver(AddressGiven{OrderID: "o-1"})
	f.Advance(6 * 24 * time.Hour)
	f.Deliver(placed, handler.WithID("m-1"))
	sagatest.Late[AddressGiven](f).One()
	sagatest.Instances(f, checkout).None()

	f.Advance(2 * 24 * time.Hour)
	f.Deliver(placed, handler.WithID("m-1"))
	sagatest.Late[AddressGiven](f).None()
	sagatest.Instances(f, checkout).One()
}

func TestSeedReleasesHeldMessages(t *testing.T) {
	f := sagatest.New(t, checkout)
	f.Deliver(AddressGiven{"o-1", "here"})
	id := sagatest.Seed(f, checkout, Order{ID: "o-1"})
	if got := sagatest.Instances(f, checkout).One(); got.ID != id || got.Data.Address != "here" {
		t.Errorf("instance %+v", got)
	}
}

func TestAReplyToTheTestIsRecorded(t *testing.T) {
	f := sagatest.New(t, payments)
	f.Deliver(TakePayment{}, handler.WithID("m-1"))
	if got := sagatest.Sent[*PaymentTaken](f).One(); got.Headers[transport.HeaderInReplyTo] != "m-1" || got.Message == nil {
		t.Errorf("reply %+v", got)
	}
	sagatest.Sent[handler.Message](f).Are(PaymentTaken{})
}

func TestToPicksOneEndpoint(t *testing.T) {
	f := sagatest.New(t, payments)
	f.Start(handler.Config{Queue: "other"}, payments)
	f.Deliver(TakePayment{}, handler.To("other"))
	if got := sagatest.Sent[PaymentTaken](f).One().Headers[transport.HeaderSender]; got != "other" {
		t.Errorf("%s replied", got)
	}
	f.Deliver(TakePayment{})
	sagatest.Sent[PaymentTaken](f).Exactly(3)
}

func TestSettleDeliversWhatTheApplicationCommitted(t *testing.T) {
	f := sagatest.New(t)
	bus := f.Start(handler.Config{}, checkout)
	if err := f.Store().DB().Transaction(func(tx *gorm.DB) error { return bus.In(tx).Publish(t.Context(), placed) }); err != nil {
		t.Fatal(err)
	}
	f.Settle()
	sagatest.Sent[TakePayment](f).Are(TakePayment{100})
}

type xmlCodec struct{}

func (xmlCodec) ContentType() string                       { return "application/xml" }
func (xmlCodec) Marshal(m handler.Message) ([]byte, error) { return xml.Marshal(m) }
func (xmlCodec) Unmarshal(_ string, body []byte, m handler.Message) error {
	return xml.Unmarshal(body, m)
}

func TestTheTestSpeaksTheEndpointsCodec(t *testing.T) {
	f := sagatest.New(t)
	f.Start(handler.Config{Codec: xmlCodec{}}, checkout)
	f.Deliver(placed)
	sagatest.Sent[TakePayment](f).Are(TakePayment{100})
}

func TestFixturesShareADatabaseAndLeaveNothingInIt(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		db := storetest.OpenDB(t, address)
		if err := db.Exec("CREATE TABLE ledger (id integer)").Error; err != nil {
			t.Fatal(err)
		}
		one, other := sagatest.NewOn(t, db, checkout), sagatest.NewOn(t, db, checkout)
		one.Deliver(placed)
		one.Advance(48 * time.Hour)
		sagatest.Published[Reminded](one).Exactly(2)
		sagatest.Instances(other, checkout).None()
		one.Close()
		other.Close()
		if tables, err := db.Migrator().GetTables(); err != nil || !slices.Equal(tables, []string{"ledger"}) {
			t.Errorf("tables %v, %v", tables, err)
		}
	})
}

func TestAFailureSaysWhatIsWrong(t *testing.T) {
	failing := func(err error) handler.Handler { return onPlaced(func(*handler.Scope) error { return err }) }
	for name, c := range map[string]struct {
		handler handler.Handler
		test    func(*sagatest.Fixture)
		want    []string
	}{
		"other message": {checkout, func(f *sagatest.Fixture) {
			f.Deliver(placed)
			sagatest.Sent[TakePayment](f).Are(TakePayment{99})
		}, []string{"got 1\n\tpayment.take {\"Amount\":100}", "want 1\n\tpayment.take {\"Amount\":99}", "gets order.placed", "payment.overdue due in 24h"}},
		"other type, same body": {payments, func(f *sagatest.Fixture) {
			f.Deliver(TakePayment{})
			sagatest.Sent[handler.Message](f).Are(PaymentOverdue{})
		}, []string{"want 1\n\tpayment.overdue"}},
		"none":    {checkout, func(f *sagatest.Fixture) { sagatest.Published[OrderPaid](f).One() }, []string{"OrderPaid: got 0, want 1"}},
		"no last": {checkout, func(f *sagatest.Fixture) { sagatest.Instances(f, checkout).Last() }, []string{"instances of checkout: got none"}},
		"unseen dead letter": {failing(handler.Permanent(errors.New("no such card"))), func(f *sagatest.Fixture) {
			f.Deliver(placed)
			sagatest.Dead[TakePayment](f).None()
		}, []string{"sagatest.Dead", "no such card"}},
		"unseen retry": {failing(errors.New("down")), func(f *sagatest.Fixture) { f.Deliver(placed) }, []string{"sagatest.Retrying", "down"}},
		"seen retrying, but not dead": {failing(errors.New("down")), func(f *sagatest.Fixture) {
			f.Deliver(placed)
			sagatest.Retrying[OrderPlaced](f).One()
			f.Advance(time.Hour)
		}, []string{"sagatest.Dead"}},
		"control characters": {checkout, func(f *sagatest.Fixture) {
			f.DeliverRaw(sagatest.Queue, transport.Message{Body: []byte("\x1b[2J")})
		}, []string{`"\x1b[2J"`, "has no type"}},
		"no subscriber":  {checkout, func(f *sagatest.Fixture) { f.Deliver(PaymentOverdue{}) }, []string{"no endpoint subscribes to payment.overdue"}},
		"no such queue":  {checkout, func(f *sagatest.Fixture) { f.Deliver(placed, handler.To("typo")) }, []string{`no endpoint runs on queue "typo"`}},
		"nil message":    {checkout, func(f *sagatest.Fixture) { f.Deliver(nil) }, []string{"the message is nil"}},
		"back in time":   {checkout, func(f *sagatest.Fixture) { f.Advance(-time.Second) }, []string{"only forward"}},
		"bad definition": {checkout, func(f *sagatest.Fixture) { f.Start(handler.Config{}, checkout, checkout) }, []string{"two sagas"}},
		"seed unhosted":  {payments, func(f *sagatest.Fixture) { sagatest.Seed(f, checkout, Order{ID: "o-1"}) }, []string{"0 endpoints run saga checkout"}},
		"seed no key":    {checkout, func(f *sagatest.Fixture) { sagatest.Seed(f, checkout, Order{}) }, []string{"sets no key"}},
		"seed twice": {checkout, func(f *sagatest.Fixture) {
			sagatest.Seed(f, checkout, Order{ID: "o-1"})
			sagatest.Seed(f, checkout, Order{ID: "o-1"})
		}, []string{"a key names one instance at most"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := spyOn(func(s *spy) { c.test(sagatest.New(s, c.handler)) })
			s.mustHaveFailed(t, c.want...)
			if strings.Contains(s.output.String(), "\x1b") {
				t.Error("a control character reached the output")
			}
		})
	}
}

func TestAPassingTestPrintsNothing(t *testing.T) {
	if s := spyOn(func(s *spy) { sagatest.New(s, checkout).Deliver(placed) }); s.failed || s.output.Len() > 0 {
		t.Error(s.output.String())
	}
}

func BenchmarkTypicalTest(b *testing.B) {
	for b.Loop() {
		f := sagatest.New(b, checkout)
		f.Deliver(placed)
		f.Advance(24 * time.Hour)
		sagatest.Sent[TakePayment](f).One().Reply(PaymentTaken{})
		sagatest.Published[OrderPaid](f).Are(OrderPaid{"o-1"})
		f.Close()
	}
}
