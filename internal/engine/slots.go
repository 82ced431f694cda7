package engine

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Nothing more is loaded while a crowd of lanes waits for slots. Later loads are then larger and fresher.
	crowd = 128
	// minAtGate lanes may wait at a limited gate, so that a low limit still loads in groups.
	minAtGate = 16
	// A lane is quick if it holds its slot for less than quickTime. As many as have lately been quick are
	// claimed from the store ahead of their slots.
	quickTime = patience / 4
)

// slots decides which lanes run: no more than the endpoint's concurrency, nor than each gate's limit.
// It does no I/O, reads no clock, and is safe for concurrent use.
type slots struct {
	mu    sync.Mutex
	free  int
	gates map[string]*gate // "" is that of all messages with no limit
}

type gate struct {
	limit, running int // a limit of 0 is none
	// Lanes wait in these, oldest first. Those from the store go first.
	stored, fresh []*lane
	// yielding keeps fresh lanes back, as the store has older messages that lack only a slot.
	yielding bool

	// Lanes that were quick since quickSince, and in the quickTime before.
	quick, quickBefore int
	quickSince         time.Time
}

func newSlots(concurrency int, limits map[string]int) *slots {
	s := &slots{free: concurrency, gates: map[string]*gate{"": {}}}
	for name, limit := range limits {
		s.gates[name] = &gate{limit: limit}
	}
	return s
}

// offer queues lanes, and returns those that are to start now.
func (s *slots) offer(lanes []*lane) []*lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range lanes {
		g := s.gates[l.gate]
		if l.fromStore {
			g.stored = append(g.stored, l)
		} else {
			g.fresh = append(g.fresh, l)
		}
	}
	return s.fill()
}

// yield says which gates must keep their slots for the store, and returns the lanes that are to start now.
func (s *slots) yield(gates map[string]bool) []*lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, g := range s.gates {
		g.yielding = gates[name]
	}
	return s.fill()
}

// release frees a lane's slot. It returns the lane that gets it, if any, and whether it is time to load more.
func (s *slots) release(l *lane, began, now time.Time) (next *lane, hungry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.gates[l.gate]
	s.free++
	g.running--
	g.age(now)
	if now.Sub(began) < quickTime {
		g.quick++
	}
	next = s.take()
	waiting := len(g.stored) + len(g.fresh)
	return next, g.yielding || next == nil && s.keptForStore() > 0 || next != nil && (waiting == crowd-1 || g.limit > 0 && waiting == minAtGate/2)
}

func (s *slots) fill() (started []*lane) {
	for l := s.take(); l != nil; l = s.take() {
		started = append(started, l)
	}
	return started
}

// take gives a slot to the lane whose turn it is, if there is one.
func (s *slots) take() *lane {
	if s.free == 0 {
		return nil
	}
	var best *[]*lane
	hasSpare := s.free > s.keptForStore()
	for _, g := range s.gates {
		from := &g.stored
		if len(g.stored) == 0 && !g.yielding && hasSpare {
			from = &g.fresh
		}
		isOpen := g.limit == 0 || g.running < g.limit
		if isOpen && len(*from) > 0 && (best == nil || (*from)[0].goesBefore((*best)[0])) {
			best = from
		}
	}
	if best == nil {
		return nil
	}
	l := (*best)[0]
	(*best)[0], *best = nil, (*best)[1:]
	s.free--
	s.gates[l.gate].running++
	return l
}

// keptForStore returns how many slots the messages that are due in the store could use.
func (s *slots) keptForStore() (kept int) {
	for _, g := range s.gates {
		if g.yielding {
			kept += cmp.Or(g.limit, math.MaxInt32) - g.running
		}
	}
	return kept
}

func (l *lane) goesBefore(other *lane) bool {
	if l.fromStore != other.fromStore {
		return l.fromStore
	}
	return l.number < other.number
}

// withdraw takes a lane out of its queue, and reports false if it has got a slot.
func (s *slots) withdraw(l *lane) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &s.gates[l.gate].fresh
	if l.fromStore {
		from = &s.gates[l.gate].stored
	}
	at := slices.Index(*from, l)
	if at >= 0 {
		*from = slices.Delete(*from, at, at+1)
	}
	return at >= 0
}

// roomToLoad returns how many fresh jobs are worth loading for each gate.
func (s *slots) roomToLoad() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := make(map[string]int, len(s.gates))
	for name, g := range s.gates {
		switch waiting := len(g.stored) + len(g.fresh); {
		case g.yielding || waiting >= crowd:
		case g.limit == 0:
			room[name] = maxGroup
		default:
			room[name] = max(g.limit, minAtGate) - waiting
		}
	}
	return room
}

// roomToClaim returns how many of a gate's messages would start soon if they were claimed now.
func (s *slots) roomToClaim(name string, now time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := s.free
	for _, g := range s.gates {
		g.age(now)
		room += max(g.quick, g.quickBefore)
		if g.limit == 0 || g.running < g.limit {
			room -= len(g.stored)
		}
	}
	if g := s.gates[name]; g.limit > 0 {
		room = min(room, g.limit-g.running+max(g.quick, g.quickBefore)-len(g.stored))
	}
	return max(room, 0)
}

func (g *gate) age(now time.Time) {
	switch age := now.Sub(g.quickSince); {
	case age >= 2*quickTime:
		g.quick, g.quickBefore, g.quickSince = 0, 0, now
	case age >= quickTime:
		g.quick, g.quickBefore, g.quickSince = 0, g.quick, now
	}
}
