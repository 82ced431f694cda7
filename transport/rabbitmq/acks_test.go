package rabbitmq

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAClosedGapCostsOneAck(t *testing.T) {
	l := ledger{window: 10}
	for tag := range uint64(5) {
		l.add(tag + 1)
	}
	if acks, _ := l.finish([]uint64{3, 2, 4}); len(acks)+len(l.age()) > 0 {
		t.Fatal("acks behind a new gap were not kept back")
	}
	if acks, _ := l.finish([]uint64{1}); !slices.Equal(acks, []ack{{tag: 4, cumulative: true}}) {
		t.Fatalf("sent %v", acks)
	}
}

func TestTheLedgerAcksEachFinishedTagOnceAndNoOther(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		l := ledger{window: 1 + random.IntN(30)}
		atBroker := map[uint64]bool{} // whether each unacknowledged tag is finished
		apply := func(acks []ack) {
			for _, a := range acks {
				if !atBroker[a.tag] {
					t.Fatalf("seed %d: tag %d is unfinished or acked twice", seed, a.tag)
				}
				for tag, done := range atBroker {
					if tag == a.tag || a.cumulative && tag < a.tag {
						if !done {
							t.Fatalf("seed %d: %v covers the unfinished tag %d", seed, a, tag)
						}
						delete(atBroker, tag)
					}
				}
			}
		}
		var running []uint64
		for next := uint64(1); next < 200; {
			for ; len(atBroker) < l.window; next++ {
				l.add(next)
				atBroker[next] = false
				running = append(running, next)
			}
			random.Shuffle(len(running), func(i, j int) { running[i], running[j] = running[j], running[i] })
			done := running[:1+random.IntN(len(running))]
			running = running[len(done):]
			for _, tag := range done {
				atBroker[tag] = true
			}
			acks, err := l.finish(done)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			apply(acks)
			if random.IntN(3) == 0 {
				apply(l.age())
			}
		}
		apply(l.age())
		apply(l.age())
		if len(atBroker) != len(running) {
			t.Fatalf("seed %d: %d tags are unacknowledged, but only %d unfinished", seed, len(atBroker), len(running))
		}
	}
}

// finish does what an Ack does.
func (l *ledger) finish(tags []uint64) ([]ack, error) {
	err := l.mark(tags)
	return l.due(), err
}
