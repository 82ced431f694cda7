package saga_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

const leased = "{parked} WHERE owner IS NOT NULL"

func TestAMessageThatWasStoredWhileItRanStaysDead(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		g := rig.NewGate()
		var runs atomic.Int64
		w.Start(handler.Config{}, script{"slow": func(ctx context.Context, _ *instance) error {
			runs.Add(1)
			_ = g.Pass(ctx)
			return handler.Permanent(errBoom)
		}}.saga())
		w.Deliver(open{"a", "open"})
		w.Send(post{"a", "slow"})
		g.Await(t, 1)
		w.Send(post{"a", "next"})
		rig.Until(t, "both are stored", func() bool { return w.Count("{parked}") == 2 })
		g.Open()
		w.Settle()
		rig.Equal(t, "runs", runs.Load(), 1)
		rig.Equal(t, "dead letters", len(w.Parked("dead")), 1)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "next"))
	})
}

func TestATimeoutWaitsForAnEventThatRunsInAnotherProcess(t *testing.T) {
	t.Parallel()
	for name, isStopping := range map[string]bool{"a peer": false, "a deploy": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, g := rig.New(t, testenv.SQLitePath(t)), rig.NewGate()
			orders := script{"open": setTimeout("t", time.Second, "timeout"), "paid": func(ctx context.Context, s *instance) error {
				s.CancelTimeout("t")
				return g.Pass(ctx)
			}}
			first := w.Start(handler.Config{Prefetch: 1}, orders.saga()) // so that the other gets the marker
			w.Deliver(open{"a", "open"})
			w.Send(post{"a", "paid"})
			g.Await(t, 1)
			stopped := make(chan error, 1)
			if isStopping {
				go func() { stopped <- first.Stop() }()
			}
			second := w.Start(handler.Config{}, orders.saga())
			w.Clock.Advance(2 * time.Second)
			rig.Until(t, "the timeout has fired", func() bool { return w.Count("{parked}") == 2 || second.Stats().Handled > 0 })
			g.Open()
			if isStopping {
				rig.Must(t, rig.Await(t, stopped, "the stop"))
			}
			w.Settle()
			rig.Equal(t, "notes", notes(t, w, "a"), list("open", "paid"))
		})
	}
}

func TestARetryWhoseCommitGaveNoAnswerKeepsItsPlace(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		g := rig.NewGate()
		var runs atomic.Int64
		w.Start(handler.Config{}, script{"slow": pass(g), "x": func(context.Context, *instance) error {
			if runs.Add(1) == 1 { // the row that such a commit leaves
				w.Exec("UPDATE {parked} SET revision = revision + 1, state = 'retrying', attempts = 3, owner = NULL, due = ? WHERE message_id = 'x'",
					w.Clock.Now().Add(5*time.Second).UnixMicro())
			}
			if runs.Load() <= 3 {
				return errBoom
			}
			return nil
		}}.saga())
		w.Deliver(open{"a", "open"})
		w.Send(post{"a", "slow"})
		g.Await(t, 1)
		w.Send(post{"a", "w"})
		w.Send(post{"a", "x"}, handler.WithID("x"))
		w.Send(post{"a", "y"})
		rig.Until(t, "all are stored", func() bool { return w.Count("{parked}") == 4 })
		g.Open()
		w.Settle()
		w.Advance(6 * time.Second)
		rig.Equal(t, "notes", notes(t, w, "a"), list("open", "slow", "w", "x", "y"))
	})
}

func TestAStopStoresWhatWaitsThoughAHandlerHasTheOnlyWriter(t *testing.T) {
	t.Parallel()
	const waiting = 20
	w, g := rig.New(t, testenv.SQLitePath(t)), rig.NewGate()
	withLedger(t, w)
	var received atomic.Int64
	count := handler.Middleware{Admit: func(handler.Envelope) error {
		received.Add(1)
		return nil
	}}
	node := w.Start(handler.Config{StopTimeout: 6 * time.Second, Middleware: []handler.Middleware{count}}, script{"slow": func(ctx context.Context, _ *instance) error {
		_ = book(ctx, "x")
		return g.Pass(ctx) // until the stop cancels it
	}}.saga())
	w.Deliver(open{"a", "open"})
	w.Send(post{"a", "slow"})
	g.Await(t, 1)
	for range waiting {
		w.Send(post{"a", "later"})
	}
	rig.Until(t, "all are received", func() bool { return received.Load() == waiting+2 })
	rig.Must(t, node.Stop())
	rig.Equal(t, "stored", w.Count("{parked}"), waiting+1)
}

func TestAClaimIsBoundedByUnpackedSize(t *testing.T) {
	t.Parallel()
	const count, each, fitting = 24, 7 << 20, 10
	w, g := rig.New(t, testenv.SQLitePath(t)), rig.NewGate()
	var isDue atomic.Bool
	node := w.Start(handler.Config{}, handler.Handle(func(ctx context.Context, _ *handler.Scope, _ said) error {
		if !isDue.Load() {
			return handler.TryLater(2 * time.Second)
		}
		return g.Pass(ctx)
	}))
	var body bytes.Buffer
	packer := gzip.NewWriter(&body)
	_, err := fmt.Fprintf(packer, `{"Note":"%s"}`, strings.Repeat("x", each))
	rig.Must(t, err)
	rig.Must(t, packer.Close())
	for i := range count {
		w.SendRaw(map[string]string{transport.HeaderID: fmt.Sprint(i), transport.HeaderType: "said", transport.HeaderContentEncoding: "gzip"}, body.Bytes())
	}
	w.Settle()
	isDue.Store(true)
	w.Clock.Advance(3 * time.Second)
	g.Await(t, 1)
	rig.Until(t, "the rest is given back", func() bool { return w.Count(leased) <= fitting })
	g.Open()
	w.Settle()
	rig.Equal(t, "handled", node.Stats().Handled, count)
}
