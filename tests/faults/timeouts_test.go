package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
)

type (
	// setAlarm replaces the alarm of its ID, or with no After cancels it.
	setAlarm struct {
		ID    string
		After time.Duration
	}
	ring  struct{ Setting int }
	alarm struct {
		ID      string
		Setting int
		Rang    int
	}
)

func (setAlarm) MessageName() string { return "set-alarm" }
func (ring) MessageName() string     { return "ring" }

// alarms is a saga that leaves an effect when its timeout fires.
func alarms() handler.Handler {
	return alarmsThat(func(ctx context.Context, s *saga.Instance[alarm]) error {
		return record(ctx, "rang", s.Data.ID)
	})
}

func alarmsThat(onRing func(context.Context, *saga.Instance[alarm]) error) handler.Handler {
	id := correlation.NewKey("id", func(a *alarm) *string { return &a.ID })
	set := func(_ context.Context, s *saga.Instance[alarm], m setAlarm) error {
		s.Data.Setting++
		if s.CancelTimeout("alarm"); m.After > 0 {
			s.SetTimeout("alarm", m.After, ring{s.Data.Setting})
		}
		return nil
	}
	return saga.Define("alarm",
		saga.InitiatedBy(correlation.By(id, func(m setAlarm) string { return m.ID }), set),
		saga.OnTimeout(func(ctx context.Context, s *saga.Instance[alarm], m ring) error {
			if m.Setting != s.Data.Setting {
				return fmt.Errorf("the timeout of setting %d reached setting %d", m.Setting, s.Data.Setting)
			}
			s.Data.Rang++
			return onRing(ctx, s)
		}),
	)
}

func countRings(context.Context, *saga.Instance[alarm]) error { return nil }

func alarmsAfter(n int, after time.Duration) []handler.Message {
	messages := make([]handler.Message, n)
	for i := range messages {
		messages[i] = setAlarm{fmt.Sprint("alarm", i), after}
	}
	return messages
}

func (s *site) alarmsWith(field string, value int) int {
	return s.count("sagabus_instances WHERE (data::json ->> ?)::int = ?", field, value)
}

func TestATimeoutThatCommitsAfterALaterOneHasFiredStillFires(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	s.start(route{}, oneAttempt(), receiptHandler(), alarms())
	tx := s.db().Begin()
	rig.Must(t, s.outbox().In(tx).Defer(t.Context(), time.Second, receipt{"early"}, handler.To(s.queue)))
	s.send(alarmsAfter(1, 2*time.Second)...)
	s.until("the later timeout has fired", func() bool { return s.effects("rang") == 1 })
	rig.Equal(t, "effects before the commit", s.receipts(), 0)
	rig.Must(t, tx.Commit().Error)
	s.until("the earlier one has fired", func() bool { return s.receipts() == 1 })
}

func TestEveryTimeoutFiresOnceOnThreeNodesWhileDatabaseConnectionsDrop(t *testing.T) {
	t.Parallel()
	const sagas, rounds = 2000, 4
	s := newSite(t, testenv.PostgresURL(t))
	var proxies []*testenv.Proxy
	for i := range 3 {
		proxies = append(proxies, testenv.StartProxy(t, s.Database))
		s.start(route{Database: proxies[i].URL}, oneAttempt(), alarmsThat(countRings))
	}
	work := alarmsAfter(sagas, 50*time.Millisecond)
	fired := func() int { return s.alarmsWith("Rang", 1) }
	for round := range rounds {
		s.send(work[round*sagas/rounds:][:sagas/rounds]...)
		for _, proxy := range proxies {
			s.outwait("a timeout fires", min(fired()+1, (round+1)*sagas/rounds), fired)
			proxy.Cut()
			proxy.Resume()
		}
	}
	s.outwait("all have fired", sagas, fired)
	s.wantEffects("receipt", 0)
	rig.Equal(t, "sagas whose timeout fired once", fired(), sagas)
	s.wantNothingParked()
}

func TestATimeoutThatRacesItsCancellationNeverComesAfterIt(t *testing.T) {
	t.Parallel()
	const races = 1000
	s := newSite(t, testenv.PostgresURL(t))
	var mu sync.Mutex
	sawSecondSetting := 0
	for range 2 {
		s.start(route{}, oneAttempt(), alarmsThat(func(_ context.Context, a *saga.Instance[alarm]) error {
			mu.Lock()
			defer mu.Unlock()
			sawSecondSetting += a.Data.Setting - 1
			return nil
		}))
	}
	s.send(alarmsAfter(races, time.Hour)...)
	s.until("all are set", func() bool { return s.alarmsWith("Setting", 1) == races })

	// Half are cancelled and half moved: some just before the due moment, some while the marker is on its
	// way, and the rest once timeouts have begun to fire.
	for i := range 10 {
		switch i {
		case 2:
			s.clock.advance(time.Hour)
		case 4:
			s.until("timeouts fire", func() bool { return s.count("sagabus_instances WHERE due = 0") > races*2/10 })
		}
		s.send(alarmsAfter(races, time.Duration(i%2)*1000*time.Hour)[i*races/10:][:races/10]...)
	}
	s.outwait("all are cancelled or moved", races, func() int { return s.alarmsWith("Setting", 2) })
	s.outwaitEmpty("sagabus_markers")
	s.outwaitEmpty("sagabus_queued")
	rig.Equal(t, "sagas with a timeout to come", s.count("sagabus_instances WHERE due > 0"), races/2)
	s.wantNothingParked()
	mu.Lock()
	defer mu.Unlock()
	t.Logf("the timeout won %d of the races", s.alarmsWith("Rang", 1))
	rig.Equal(t, "moved timeouts that fired early", sawSecondSetting, 0)
	rig.Equal(t, "sagas whose timeout fired once at most", s.alarmsWith("Rang", 0)+s.alarmsWith("Rang", 1), races)
}
