package saga_test

// Promise 7: a timeout belongs to its instance.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/transport"
)

func TestATimeoutOutlivesItsProcessAndIsNeverEarly(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{"open": do(func(s *instance) {
			s.RequestTimeout(time.Hour, tick{"second"})
			s.RequestTimeout(-time.Hour, tick{"first"})
		})}.saga()
		seed(t, w, def, open{"a", "open"})
		w.Start(handler.Config{}, def)
		w.Advance(time.Hour - time.Microsecond)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "first"))
		w.Advance(time.Microsecond)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "first", "second"))
	})
}

func TestANamedTimeoutCanBeMovedAndCancelled(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{
			"set":    setTimeout("x", time.Minute, "old"),
			"move":   setTimeout("x", time.Hour, "moved"),
			"other":  setTimeout("y", time.Minute, "cancelled"),
			"cancel": do(func(s *instance) { s.CancelTimeout("y") }),
		}.saga()
		w.Start(handler.Config{}, def)
		w.Deliver(open{"a", "set"}, post{"a", "other"})
		w.Deliver(post{"a", "move"}, post{"a", "cancel"})
		found, err := def.In(w.Store, rig.Queue).Find(t.Context(), accountID.Is("a"))
		rig.Must(t, err)
		rig.Equal(t, "due", rig.One(t, found.Timeouts).Due, w.Clock.Now().Add(time.Hour))
		rig.Equal(t, "rows beside the instance", w.Count("{outbox}")+w.Count("{parked}"), 0)
		w.Advance(time.Hour)
		rig.Equal(t, "notes", notes(t, w, "a"), list("set", "other", "move", "cancel", "moved"))
	})
}

// The timeout has fired, and waits in line behind the messages that drop it.
func TestATimeoutOnItsWayIsVoidOnceItIsDropped(t *testing.T) {
	for name, test := range map[string]struct {
		then []handler.Message
		want []string
	}{
		"cancelled":              {[]handler.Message{post{"a", "cancel"}}, list("set", "cancel")},
		"moved":                  {[]handler.Message{post{"a", "set"}}, list("set", "set")},
		"completed":              {[]handler.Message{post{"a", "end"}}, nil},
		"completed, begun again": {[]handler.Message{post{"a", "end"}, open{"a", "set"}}, list("set")},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Each(t, func(t *testing.T, w *rig.World) {
				gate := rig.NewGate()
				def := script{
					"set": setTimeout("x", time.Minute, "fired"), "cancel": do(func(s *instance) { s.CancelTimeout("x") }),
					"end": complete, "block": pass(gate),
				}.saga()
				node := w.Start(handler.Config{Concurrency: 1}, def)
				w.Deliver(open{"a", "set"})
				w.Send(open{"b", "block"})
				gate.Await(t, 1)
				for _, m := range test.then {
					w.Send(m)
				}
				w.Clock.Advance(time.Minute)
				rig.Until(t, "the timeout is in line", func() bool { return w.Count("{parked} WHERE type = 'tick'") == 1 })
				gate.Open()
				w.Settle()
				rig.Equal(t, "notes", notes(t, w, "a"), test.want)
				rig.Equal(t, "void and parked", fmt.Sprint(node.Stats().Void, w.Count("{parked}")), "1 0")
			})
		})
	}
}

func TestMiddlewareCannotSilenceATimeout(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		config := once
		config.Middleware = []handler.Middleware{{Send: func(_ context.Context, m *transport.Outgoing) error {
			m.Headers[transport.HeaderID] = "its own"
			return nil
		}}}
		w.Start(config, script{"set": setTimeout("x", time.Minute, "fired")}.saga())
		w.Deliver(open{"a", "set"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "middleware changed")
	})
}

func TestCompletionDeletesTimeouts(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"set": setTimeout("x", time.Minute, "fired"), "end": do(func(s *instance) {
			s.RequestTimeout(time.Minute, tick{"too"})
			s.MarkAsComplete()
		})}.saga())
		w.Deliver(open{"a", "set"})
		w.Deliver(post{"a", "end"}, open{"b", "set"}, post{"b", "end"})
		rig.Equal(t, "rows", w.Count("{outbox}")+w.Count("{instances}"), 0)
	})
}

func TestATimeoutNeedsItsTokenAndItsHandler(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		def := script{"set": setTimeout("x", time.Minute, "fired"), "wrong": do(func(s *instance) { s.RequestTimeout(time.Minute, said{}) })}.saga()
		node := w.Start(handler.Config{}, def)
		w.Deliver(open{"a", "set"}, post{"a", "wrong"})
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "said", "saga.OnTimeout")

		found, err := def.In(w.Store, rig.Queue).Find(t.Context(), accountID.Is("a"))
		rig.Must(t, err)
		w.Send(tick{"forged"}, handler.WithHeader("sagabus-timeout-of", found.ID))
		w.Deliver(tick{"plain"})
		rig.Equal(t, "notes", notes(t, w, "a"), list("set"))
		rig.Equal(t, "void", node.Stats().Void, 1)
	})
}

// Small timeouts are kept in their instance's row, and large ones and the many in rows of their own.
func TestTimeoutsFireInOrderWhereverTheyAreKept(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		want := list("set")
		for n := range 40 {
			want = append(want, fmt.Sprint(n, strings.Repeat("x", n%3*2000)))
		}
		w.Start(handler.Config{}, script{"set": do(func(s *instance) {
			for n, note := range slices.Backward(want[1:]) {
				s.RequestTimeout(time.Duration(n+1)*time.Minute, tick{note})
			}
			s.SetTimeout("large", time.Minute, tick{strings.Repeat("x", 5000)})
		}), "cancel": do(func(s *instance) { s.CancelTimeout("large") })}.saga())
		w.Deliver(open{"a", "set"})
		w.Deliver(post{"a", "cancel"})
		w.Advance(time.Hour)
		rig.Equal(t, "notes", notes(t, w, "a"), slices.Insert(want, 1, "cancel"))
		rig.Equal(t, "rows left", w.Count("{parked}")+w.Count("{markers}")+w.Count("{instances} WHERE due > 0"), 0)
	})
}

func TestAFailingTimeoutIsFiredOnceWhateverElseHappensToItsInstance(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		node := w.Start(once, script{"set": setTimeout("x", time.Minute, "bad"), "bad": fail}.saga())
		w.Deliver(open{"a", "set"})
		w.Advance(time.Minute)
		w.Deliver(post{"a", "more"})
		w.Advance(time.Hour)
		rig.Equal(t, "dead letters", []int64{node.Stats().Dead, int64(w.Count("{parked}"))}, []int64{1, 1})
	})
}

func TestAMarkerThatTheStoreDidNotSendFiresNothing(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Start(handler.Config{}, script{"set": setTimeout("x", time.Minute, "fired")}.saga())
		w.Deliver(open{"a", "set"})
		w.SendRaw(map[string]string{transport.HeaderID: sqldb.NewID().String(), transport.HeaderType: store.TypeMarker}, nil)
		w.Settle()
		rig.Equal(t, "notes", notes(t, w, "a"), list("set"))
	})
}
