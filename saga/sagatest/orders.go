package sagatest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/transport"
)

// maxOrdered messages have 720 orders.
const maxOrdered = 6

// A mishap is something that production does to messages, and that must change no outcome.
type mishap string

const (
	noMishap   mishap = ""
	duplicates mishap = " with duplicates"
	discards   mishap = " with discarded runs"
)

// An Order is one way in which some messages may arrive. Give it to [Fixture.Play].
type Order struct {
	// Messages are those given to [EveryOrder], in this order.
	Messages []handler.Message

	name   string
	mishap mishap
	played *bool
}

// EveryOrder runs test as a subtest for each order of up to six messages, and stops at the first that
// fails. The test makes a fixture, gives the order to [Fixture.Play], and checks the outcome.
//
// Each order is then tried with duplicates: every message comes again under its id, both at once
// and after the last. And it is tried with discarded runs: from Play on, the first successful run of
// every message is thrown away, as after a conflict or a crash, which shows up a handler whose calls
// to the outside are not idempotent.
func EveryOrder[Test interface {
	T
	Run(name string, test func(Test)) bool
}](t Test, messages []handler.Message, test func(t Test, order Order)) {
	t.Helper()
	if len(messages) == 0 || len(messages) > maxOrdered || slices.Contains(messages, nil) {
		t.Fatalf("sagatest: EveryOrder takes 1 to %d messages, none of them nil, and got %d; deliver the others before or after Play", maxOrdered, len(messages))
	}
	for _, mishap := range []mishap{noMishap, duplicates, discards} {
		for _, places := range permutations(len(messages)) {
			order := arrange(messages, places, mishap)
			passed := t.Run(order.name, func(t Test) {
				t.Helper()
				if test(t, order); !*order.played {
					t.Errorf("sagatest: the test never gave its order to Play")
				}
			})
			if !passed {
				t.Fatalf("sagatest: the first order that fails is %s", order.name)
			}
		}
	}
}

// arrange numbers messages that share a name, by their place in the list.
func arrange(messages []handler.Message, places []int, m mishap) Order {
	order := Order{mishap: m, played: new(bool)}
	uses := map[string]int{}
	for _, message := range messages {
		uses[message.MessageName()]++
	}
	var names []string
	for _, place := range places {
		name := messages[place].MessageName()
		if uses[name] > 1 {
			name = fmt.Sprintf("%s#%d", name, place+1)
		}
		order.Messages, names = append(order.Messages, messages[place]), append(names, name)
	}
	order.name = strings.Join(names, ",") + string(m)
	return order
}

// permutations returns the orders of 0 to n-1, with the rising one first.
func permutations(n int) (all [][]int) {
	if n == 0 {
		return [][]int{nil}
	}
	for _, shorter := range permutations(n - 1) {
		for at := n - 1; at >= 0; at-- {
			all = append(all, slices.Insert(slices.Clone(shorter), at, n-1))
		}
	}
	return all
}

// Play delivers the messages of an order that [EveryOrder] has made.
func (f *Fixture) Play(order Order) {
	f.t.Helper()
	if order.played == nil {
		f.t.Fatalf("sagatest: Play needs an order from EveryOrder")
	}
	*order.played = true
	if order.mishap == discards {
		f.discarding.Store(true)
		f.journal.add("from here on, each message's first successful run is discarded")
	}
	var again []transport.Outgoing
	for _, message := range order.Messages {
		m := f.compose(subscribers, message, nil)
		if f.inject(m); order.mishap == duplicates {
			f.inject(m)
			again = append(again, m)
		}
	}
	for _, m := range again {
		f.inject(m)
	}
}

// With gives a message for [EveryOrder] its send options, such as a header.
func With(message handler.Message, options ...handler.SendOption) handler.Message {
	return withOptions{message, options}
}

type withOptions struct {
	handler.Message
	options []handler.SendOption
}
