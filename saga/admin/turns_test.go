package admin_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestAMessageBehindASlowHandlerIsToldAndCountedAsSuch(t *testing.T) {
	each(t, func(f *fixture) {
		f.Send(opstest.Noted{Case: "1"})
		id := f.parked(admin.Held, 1)[0].ID
		f.Stop()
		f.ok(f.store.DB().Exec("UPDATE sagabus_parked SET state = 'waiting', owner = id").Error)
		f.ok(f.store.DB().Exec("INSERT INTO sagabus_processes SELECT id, endpoint, ?, 0 FROM sagabus_parked", int64(store.At(f.clock.Now()))).Error)

		rig.Contains(f, strings.Join(f.story("1").Verdict, " "), "case.noted waits its turn at payouts")
		if e := must(f.ops.Status(f.Context())).Endpoints[1]; e.Waiting.Count != 1 || e.Retrying.Count != 0 {
			f.Fatalf("got %+v", e.Parked)
		}
		f.fails(f.ops.Discard(f.Context(), ada, id), admin.ErrConflict, "is being handled")
		f.clock.Advance(store.Lease) // and the process has not checked in
		f.ok(f.ops.Discard(f.Context(), ada, id))
	})
}

func TestAMessageOnItsWayToAFailureHandlerSaysSoAndAnEditTakesItBack(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		handled := make(chan int, 1)
		f := start(t, address,
			handler.Handle(func(_ context.Context, _ *handler.Scope, m chore) error {
				if m.N == 0 {
					return errors.New("no such chore")
				}
				handled <- m.N
				return nil
			}),
			handler.OnFailure(func(context.Context, *handler.Scope, chore, handler.Failure) error {
				return errors.New("nobody to tell")
			}, handler.WithRetry(handler.Retry{Attempts: 100})))
		f.Send(chore{})
		var m admin.Message
		rig.Until(t, "the failure handler waits for a retry", func() bool {
			m = f.parked(admin.Retrying, 1)[0]
			return m.Headline() == "nobody to tell"
		})
		if !m.ForFailureHandler {
			t.Fatalf("got %+v", m)
		}
		f.ok(f.ops.Edit(t.Context(), ada, m.ID, admin.Edit{Body: []byte(`{"N":7}`)}))
		rig.Equal(t, "the chore", rig.Await(t, handled, "the ordinary handler"), 7)
	})
}

type filed struct{ Case, Trip string }

func (filed) MessageName() string { return "filed" }

func TestAnEditOfADeadLetterForOneSagaReachesThatAlone(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		counter := func(name string, of func(filed) string) handler.Handler {
			key := correlation.NewKey("id", func(c *opstest.Case) *string { return &c.ID })
			return saga.Define(name, saga.InitiatedBy(correlation.By(key, of), func(_ context.Context, s *saga.Instance[opstest.Case], _ filed) error {
				s.Data.Notes++
				return nil
			}))
		}
		f := start(t, address, counter("cases", func(m filed) string { return m.Case }), counter("trips", func(m filed) string { return m.Trip }))
		f.Send(filed{Case: "c"})
		f.ok(f.ops.Edit(t.Context(), ada, f.parked(admin.Dead, 1)[0].ID, admin.Edit{Body: []byte(`{"Case":"c","Trip":"t"}`)}))
		f.story("t", "It is live")
		rig.Equal(t, "the other saga's data", string(f.story("c").Instance.Data), `{"ID":"c","Notes":1}`)
		rig.Contains(t, f.actions()[0].Summary, "for saga trips alone")
	})
}

func TestAnEditCannotPartATimeoutFromItsInstance(t *testing.T) {
	each(t, func(f *fixture) {
		f.BankIsDown.Store(true)
		f.Send(opstest.Opened{Case: "1"})
		f.story("1", "live")
		f.clock.Advance(24 * time.Hour)
		id := f.parked(admin.Dead, 1)[0].ID
		for name, value := range map[string]string{wiring.HeaderTimeoutOf: "", wiring.HeaderUnwantedBy: "x", wiring.HeaderRepeat: "x"} {
			f.fails(f.ops.Edit(f.Context(), ada, id, admin.Edit{Headers: map[string]string{name: value}}), admin.ErrInvalid, name+" cannot be changed")
		}
	})
}

func TestAnEditRemovesAHeaderForWhichAMessageWasNotAdmitted(t *testing.T) {
	each(t, func(f *fixture) {
		f.SendRaw("m", "case.opened", []byte(`{"Case":"1"}`), wiring.HeaderRepeat, "x")
		f.ok(f.ops.Edit(f.Context(), ada, f.parked(admin.Dead, 1)[0].ID, admin.Edit{Headers: map[string]string{wiring.HeaderRepeat: ""}}))
		f.story("1", "It is live")
	})
}
