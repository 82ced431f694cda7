package engine

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// A gate starts lanes in order, as the limits on concurrency allow. Each limited message type has
// its own, so that lanes which wait for that limit hold up no others.
type gate struct {
	lanes   *mailbox[*lane]
	limit   *semaphore.Weighted // nil at the gate of all unlimited types
	waiting atomic.Int64
}

const (
	// minAtGate lanes of a limited type may wait at its gate, so that a low limit still loads in groups.
	minAtGate = 16
	// While a crowd of lanes waits for slots, nothing is loaded. Later loads are then larger and fresher.
	crowd = 128
)

func (g *gate) put(l *lane) {
	g.waiting.Add(1)
	g.lanes.put(l)
}

// gateName is alike for plans whose lanes go through the same gate.
func (p *Plan) gateName() string {
	if p.Limit > 0 {
		return p.Name
	}
	return ""
}

func (s *scheduler) gateFor(p *Plan) *gate {
	g := s.gates[p.gateName()]
	if g == nil {
		g = &gate{lanes: newMailbox[*lane]()}
		if p.Limit > 0 {
			g.limit = semaphore.NewWeighted(int64(p.Limit))
		}
		s.gates[p.gateName()] = g
		s.helpers.Go(func() {
			for g.lanes.await(s.serving) {
				for _, l := range g.lanes.take() {
					g.start(s.receiving, l)
					if waiting := g.waiting.Add(-1); waiting == crowd-1 || waiting < minAtGate/2 && g.limit != nil {
						s.arrived.ready.raise()
					}
				}
			}
		})
	}
	return g
}

func (g *gate) start(ctx context.Context, l *lane) {
	first := l.jobs[0]
	slots := int64(1)
	if !first.suspect.IsZero() {
		slots = int64(l.Concurrency)
	}
	if first.abandoned() || g.limit != nil && g.limit.Acquire(ctx, 1) != nil {
		l.end()
		return
	}
	leave := func() {
		if g.limit != nil {
			g.limit.Release(1)
		}
	}
	if l.slots.Acquire(ctx, slots) != nil {
		leave()
		l.end()
		return
	}
	if first.session != nil && g.limit == nil && time.Since(l.formed) > hoardLimit {
		first.session.narrow()
	}
	go func() {
		if s := first.session; s != nil {
			s.running.Add(1)
			defer s.running.Add(-1)
		}
		defer leave()
		defer l.slots.Release(slots)
		growStack()
		l.run()
	}()
}

// growStack makes a new goroutine's stack large enough for a typical handler. Growing it here is
// cheap; growing it three times over, deep in encoding/json, took a quarter of a lane's time.
//
//go:noinline
func growStack() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}
