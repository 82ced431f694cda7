package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

// A point is a place in a node's work at which it can be struck.
type point string

// A transaction's points. An error "after" one is a commit that succeeds but reports failure.
const (
	beforeLoad, afterLoad           point = "before a load ends", "after a load"
	beforeCommit, afterCommit       point = "before a commit", "after a commit"
	beforeOwnCommit, afterOwnCommit point = "before a handler's commit", "after a handler's commit"
	beforeClaim, afterClaim         point = "before a claim", "after a claim"
	beforeClear, afterClear         point = "before clearing the outbox", "after clearing the outbox"
	inCommit                        point = "among a commit's statements"
	inOwnWrite                      point = "at a handler's write"
)

// The other points. An error "after" an ack or a publish is a confirmation that is lost.
const (
	inHandler                   point = "in a handler"
	afterReceive                point = "after a receive"
	beforeAck, afterAck         point = "before an ack", "after an ack"
	beforePublish, afterPublish point = "before a publish", "after a publish"
)

// A blow is what happens to a node at a point.
type blow string

const (
	failure  blow = "error"
	kill     blow = "kill"
	shutdown blow = "shutdown"
)

// A fault strikes the first node to reach its point, once skip others have passed.
type fault struct {
	point
	blow
	skip int
}

func (f fault) String() string { return fmt.Sprintf("%s %s", f.blow, f.point) }

// deal returns every fault once, in the seed's order.
func deal(random *rand.Rand) []fault {
	deck := []fault{{point: inHandler, blow: kill}, {point: inHandler, blow: shutdown}, {point: beforeCommit, blow: shutdown}}
	for _, p := range []point{
		beforeLoad, afterLoad, beforeCommit, afterCommit, beforeOwnCommit, afterOwnCommit, beforeClaim, afterClaim,
		beforeClear, afterClear, inCommit, inOwnWrite, afterReceive, beforeAck, afterAck, beforePublish, afterPublish,
	} {
		deck = append(deck, fault{point: p, blow: failure}, fault{point: p, blow: kill})
	}
	for i := range deck {
		deck[i].skip = random.IntN(2)
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// fate holds the faults that lie in wait, and the dice for what nodes do at their own pace.
type fate struct {
	mu     sync.Mutex
	armed  []fault
	random *rand.Rand
}

func (f *fate) arm(next fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.armed = append(f.armed, next)
}

func (f *fate) waiting() []fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.armed)
}

// roll returns a number from 0 to n-1.
func (f *fate) roll(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.random.IntN(n)
}

func (f *fate) draw(at point) blow {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.armed, func(armed fault) bool { return armed.point == at })
	if i < 0 {
		return ""
	}
	if f.armed[i].skip--; f.armed[i].skip >= 0 {
		return ""
	}
	drawn := f.armed[i].blow
	f.armed = slices.Delete(f.armed, i, i+1)
	return drawn
}

// A process is one life of a node. Once it is killed its goroutines run on for a moment, but nothing
// more that they do reaches the database, the transport or the outside world.
type process struct {
	*fate
	started, killed, stopping atomic.Bool
}

// survives reports whether the process gets past the point unharmed.
func (p *process) survives(at point) bool {
	if p.killed.Load() {
		return false
	}
	if !p.started.Load() {
		return true
	}
	switch p.draw(at) {
	case kill:
		p.killed.Store(true)
		return false
	case failure:
		return false
	case shutdown:
		p.stopping.Store(true)
	}
	return true
}
