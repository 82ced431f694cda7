package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/store"
)

// positions turns the order in which a process has received its jobs into positions in the store's lines.
// Most jobs never need one. When one does, all that have been received get theirs from one block, so they
// keep their order whichever is stored first. It is safe for concurrent use.
type positions struct {
	newBlock func(context.Context) (int64, error)
	numbered atomic.Int64 // the number of the latest job

	mu    sync.Mutex // held while spans is replaced
	spans atomic.Pointer[spans]
}

// A span gives positions to the jobs after those of the span before it. The last gets last.
type span struct{ through, last int64 }

type spans []span

func newPositions(newBlock func(context.Context) (int64, error)) *positions {
	p := &positions{newBlock: newBlock}
	p.spans.Store(&spans{})
	return p
}

// of returns the position of the job with the given number, or 0 if it has none yet.
func (spans spans) of(number int64) int64 {
	at, _ := slices.BinarySearchFunc(spans, number, func(s span, number int64) int { return int(s.through - number) })
	if at == len(spans) {
		return 0
	}
	return spans[at].last - min(spans[at].through-number, store.BlockSize-1)
}

// ensure gives a job a position, unless it has one or needs none.
func (p *positions) ensure(ctx context.Context, j *job) error {
	if !j.ordered || p.ofJob(j) != 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.spans.Load().of(j.number) != 0 {
		return nil
	}
	through := p.numbered.Load()
	first, err := p.newBlock(ctx)
	if err == nil {
		p.spans.Store(new(append(slices.Clip(*p.spans.Load()), span{through, first + store.BlockSize - 1})))
	}
	return err
}

// ofJob prefers the position that the job's row has.
func (p *positions) ofJob(j *job) int64 {
	if row := j.row.Load(); row != nil && row.Position != 0 {
		return row.Position
	}
	return p.spans.Load().of(j.number)
}

// forget drops what only jobs before the given number could need, unless a block is being fetched.
func (p *positions) forget(before int64) {
	if !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	p.spans.Store(new(slices.DeleteFunc(slices.Clone(*p.spans.Load()), func(s span) bool { return s.through < before })))
}
