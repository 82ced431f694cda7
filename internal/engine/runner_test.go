package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

// runLane runs three jobs for one key, of which the second calls handle. It tells how many committed,
// whether the lane ended in a conflict, and what is parked.
func runLane(t *testing.T, handle func(*Attempt) error) string {
	s := (*store.Store)(storetest.Open(t, testenv.SQLitePath(t), new(storetest.Clock)))
	config := &Config{Endpoint: "main", Store: s, Concurrency: 1, DeployWait: time.Hour}
	config.Wrap = func(ctx context.Context, _ *Attempt, run func(context.Context) error) error { return run(ctx) }
	config.Route = func(m *Message, plan *Plan) error {
		plan.Targets = []Target{{
			Saga: "s", Key: store.KeyName{Name: "id", Value: "1"}, Starts: true,
			Retry: Retry{Attempts: 5, Immediate: 1, Delay: time.Second, MaxDelay: time.Second}, Deadline: time.Minute,
			Run: func(_ context.Context, a *Attempt, draft *store.Draft) error {
				draft.Data = "{}"
				if m.ID() == "2" {
					return handle(a)
				}
				return nil
			},
		}}
		return nil
	}
	ctx, in := t.Context(), newInbound()
	stages := stages{ctx, ctx, ctx, ctx}
	committer := newCommitter(s, new(scriptedStore), quietMonitor(), func(store.Instant) {})
	go committer.run(stages)
	r := newRunner(config, stages, committer, quietMonitor(), in)

	scheduler := newScheduler(r.positions)
	for _, id := range []string{"1", "2", "3"} {
		j := &job{Message: Message{Message: transport.Message{Headers: map[string]string{transport.HeaderID: id}}}}
		j.route(config)
		scheduler.add(noon, j)
	}
	l := scheduler.formAll()[0]
	l.change = s.NewChange(config.Endpoint, time.Hour)
	for _, j := range l.jobs {
		j.copyInto(l.change, &store.Snapshot{})
	}
	r.start(r.slots.offer([]*lane{l}))
	in.ended.Await(ctx)

	story := []string{fmt.Sprint(len(l.finished()), " done")}
	if in.ended.Take()[0].conflict {
		story = append(story, "conflict")
	}
	rows, err := store.ParkedMessages.Select(s.DB().Direct(ctx), "")
	want(t, "error", err, nil)
	for _, p := range rows {
		story = append(story, fmt.Sprintf("%s after %d, in line: %t", p.State, p.Attempts, p.Position != 0))
	}
	return strings.Join(story, "; ")
}

func TestHowALaneGoesOnAfterEachOutcome(t *testing.T) {
	boom := errors.New("boom")
	returning := func(err error) func(*Attempt) error { return func(*Attempt) error { return err } }
	for name, test := range map[string]struct {
		handle func(*Attempt) error
		want   string
	}{
		"success":       {returning(nil), "3 done"},
		"a retry":       {returning(boom), "2 done; retrying after 2, in line: true"},
		"another build": {returning(Unsupportedf("new")), "2 done; retrying after 0, in line: true"},
		"a dead letter": {returning(Permanentf("no")), "3 done; dead after 1, in line: false"},
		"a step aside":  {returning(&Fault{Err: boom, Later: time.Second}), "3 done; waiting after 0, in line: false"},
		"a blip": {func(a *Attempt) error {
			if a.Number == 1 {
				return boom
			}
			return nil
		}, "3 done"},
		"its own transaction": {func(a *Attempt) error { return a.DB(context.Background()).Exec("CREATE TABLE own (n)").Error }, "3 done"},
		"too many sends": {func(a *Attempt) error {
			m := &store.Outgoing{Outgoing: transport.Outgoing{Message: transport.Message{Body: make([]byte, transport.MaxBodySize)}}}
			for a.Send(m) == nil {
			}
			return nil
		}, "3 done; dead after 1, in line: false"},
		"Goexit beside another job": {func(*Attempt) error { runtime.Goexit(); return nil }, "0 done; conflict"},
	} {
		t.Run(name, func(t *testing.T) { want(t, "the lane", runLane(t, test.handle), test.want) })
	}
}
