package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

// A point is a place in a node's work at which it can be struck.
type point string

// A transaction is one kind of a node's work in the database.
type transaction string

const (
	committing  transaction = "a commit"
	ownCommit   transaction = "a handler's commit"
	storing     transaction = "storing what must wait"
	positioning transaction = "taking positions"
	keeping     transaction = "keeping redeliveries"
	claiming    transaction = "claiming what waits"
	checkingOut transaction = "checking out"
)

// transactions are those of the store, by its methods' names.
var transactions = map[string]transaction{
	"Load": "a load", "Commit": committing, "Wait": storing, "NewBlock": positioning, "Keep": keeping, "Claim": claiming,
	"CheckIn": "checking in", "CheckOut": checkingOut, "SendMarker": "sending a marker", "Fire": "firing a marker",
	"ClaimOutbox": "claiming from the outbox", "ClearOutbox": "clearing the outbox",
}

// before is the point at which a transaction has done all but commit.
func before(t transaction) point { return point("before the end of " + t) }

// after is the point at which it has committed. An error there is a success that reports failure.
func after(t transaction) point { return point("after " + t) }

// The points inside transactions.
const (
	inCommit   point = "among a commit's statements"
	inOwnWrite point = "at a handler's write"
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

// deal returns every fault once, in the seed's order. A gentle deck has none that sends messages back to
// the queue, and so none for redeliveries.
func deal(random *rand.Rand, gentle bool) (deck []fault) {
	for _, p := range []point{inHandler, afterReceive, before(committing), before(storing), after(claiming)} {
		deck = append(deck, fault{point: p, blow: shutdown})
	}
	points := []point{before(ownCommit), after(ownCommit), inCommit, inOwnWrite, beforePublish, afterPublish}
	for _, t := range slices.Sorted(maps.Values(transactions)) {
		if t != keeping || !gentle {
			points = append(points, before(t), after(t))
		}
	}
	if !gentle {
		points = append(points, afterReceive, beforeAck, afterAck)
		deck = append(deck, fault{point: inHandler, blow: kill}, fault{point: after(keeping), blow: shutdown})
	}
	for _, p := range points {
		deck = append(deck, fault{point: p, blow: failure})
		if !gentle {
			deck = append(deck, fault{point: p, blow: kill})
		}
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

	// down is set while the database answers no node, and refusals counts the calls that it has refused.
	down     atomic.Bool
	refusals atomic.Int64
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

// awaits reports whether a fault lies in wait at the end of a transaction.
func (f *fate) awaits(t transaction) bool {
	return slices.ContainsFunc(f.waiting(), func(armed fault) bool { return armed.point == before(t) || armed.point == after(t) })
}

// roll returns a number from 0 to n-1.
func (f *fate) roll(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.random.IntN(n)
}

// A process is one life of a node. Once it is killed its goroutines run on for a moment, but nothing
// more that they do reaches the database, the transport or the outside world.
type process struct {
	*fate
	started, killed, stopping atomic.Bool
	// storeFailures counts its failures to store what it has received.
	storeFailures atomic.Int64
	// returned counts the deliveries that it has sent back to the queue by closing a sound consumer.
	returned atomic.Int64

	// These are set once it has ended. ended is the number of the last receipt by then, by any process.
	ended   int
	crashed bool // it was killed, or stopped while it could not store what it had
}

// stopTries is how many failures to store a stop must outlast, plus one.
const stopTries = 3

// meetsOutage reports whether the database is down.
func (p *process) meetsOutage() bool {
	down := p.down.Load()
	if down {
		p.refusals.Add(1)
	}
	return down
}

// survives reports whether the process gets past the point unharmed.
func (p *process) survives(at point) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed.Load() {
		return false
	}
	i := slices.IndexFunc(p.armed, func(armed fault) bool { return armed.point == at })
	if i < 0 || !p.started.Load() {
		return true
	}
	p.armed[i].skip--
	drawn := p.armed[i]
	if drawn.skip >= 0 {
		return true
	}
	p.armed = slices.Delete(p.armed, i, i+1)
	switch drawn.blow {
	case kill:
		p.killed.Store(true)
	case shutdown:
		p.stopping.Store(true)
	case failure:
		if slices.ContainsFunc([]transaction{storing, positioning, keeping}, func(t transaction) bool { return at == before(t) || at == after(t) }) {
			p.storeFailures.Add(1)
		}
	}
	return drawn.blow == shutdown
}
