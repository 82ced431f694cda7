package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
)

// An ack goes to the broker. A cumulative one covers every lower tag too.
type ack struct {
	tag        uint64
	cumulative bool
}

// A ledger decides which acks to send. One cumulative ack for a run of finished deliveries is far
// cheaper than one for each, so a delivery that finishes behind an unfinished one is kept back in the
// hope that the gap closes.
type ledger struct {
	window  int
	entries []entry // all that the broker counts as unacknowledged, by rising tag
	kept    int     // how many of them are finished
}

type entry struct {
	tag   uint64
	state entryState
}

type entryState int

const (
	unfinished entryState = iota
	finished
	overdue // finished before the last call of age
)

func (l *ledger) add(tag uint64) { l.entries = append(l.entries, entry{tag: tag}) }

// mark records finished deliveries.
func (l *ledger) mark(tags []uint64) (err error) {
	for _, tag := range tags {
		i, found := slices.BinarySearchFunc(l.entries, tag, func(e entry, tag uint64) int { return cmp.Compare(e.tag, tag) })
		if !found || l.entries[i].state != unfinished {
			err = fmt.Errorf("tag %d is not of an unacknowledged delivery of this consumer", tag)
			continue
		}
		l.entries[i].state = finished
		l.kept++
	}
	return err
}

// due returns the acks to send now.
func (l *ledger) due() (acks []ack) {
	prefix := 0
	for prefix < len(l.entries) && l.entries[prefix].state != unfinished {
		prefix++
	}
	if prefix > 0 {
		acks = append(acks, ack{tag: l.entries[prefix-1].tag, cumulative: true})
		l.entries = l.entries[prefix:]
		l.kept -= prefix
	}
	if l.kept*4 >= l.window*3 {
		acks = append(acks, l.release(finished)...)
	}
	return acks
}

// age returns the acks that have been kept back since before its last call.
func (l *ledger) age() []ack {
	acks := l.release(overdue)
	for i := range l.entries {
		if l.entries[i].state == finished {
			l.entries[i].state = overdue
		}
	}
	return acks
}

// release returns a single ack for each entry that has reached the state.
func (l *ledger) release(state entryState) (acks []ack) {
	l.entries = slices.DeleteFunc(l.entries, func(e entry) bool {
		if e.state >= state {
			acks = append(acks, ack{tag: e.tag})
		}
		return e.state >= state
	})
	l.kept -= len(acks)
	return acks
}
