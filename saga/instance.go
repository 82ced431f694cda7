package saga

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/wiring"
)

// MaxTimeouts is how many timeouts one instance may have pending.
const MaxTimeouts = 1000

// An Instance is one run of a saga, as one run of a handler sees it. Whatever the handler does with
// it takes effect only if the message commits. It sends through its [handler.Scope]; the rest of it
// is not for concurrent use.
type Instance[D any] struct {
	*handler.Scope
	// Data is the handler's own copy, and is saved when it returns nil.
	Data D

	dispatcher *dispatcher[D]
	draft      *store.Draft
}

// ID returns the instance's id, a UUID. That of a new instance differs between attempts, so give
// the outside world an IdempotencyKey instead.
func (s *Instance[D]) ID() string { return s.draft.ID.String() }

// IsNew reports whether this message has started the instance.
func (s *Instance[D]) IsNew() bool { return s.draft.IsNew }

// MarkAsComplete ends the instance: its data and its timeouts are deleted. Its keys stay marked as
// finished for the retention period, and an initiating message may start a new instance with them.
func (s *Instance[D]) MarkAsComplete() {
	if s.draft.Ending == "" {
		s.draft.Ending = store.Finished
	}
}

// MarkAsClosed is MarkAsComplete, and closes the instance's keys for good: no message will ever start
// another instance with one of them. Use it for what must never happen twice.
func (s *Instance[D]) MarkAsClosed() { s.draft.Ending = store.Closed }

// SetStatus labels the instance for operators, with a few words such as "awaiting payment". The last
// status stays on the mark of an instance that has ended.
func (s *Instance[D]) SetStatus(status string) { s.draft.Status = store.Clean(status, 200) }

// Status returns the label that was last set.
func (s *Instance[D]) Status() string { return s.draft.Status }

// RequestTimeout has the message given to this instance's [OnTimeout] handler, no sooner than after.
// It is dropped if the instance ends first.
func (s *Instance[D]) RequestTimeout(after time.Duration, message handler.Message) {
	s.schedule("", after, message)
}

// SetTimeout is RequestTimeout under a name. It replaces a pending timeout of that name.
func (s *Instance[D]) SetTimeout(name string, after time.Duration, message handler.Message) {
	if err := wiring.CheckName("the timeout name", name); err != nil {
		s.fail(err)
		return
	}
	s.CancelTimeout(name)
	s.schedule(name, after, message)
}

// CancelTimeout drops the timeout of that name, if one is pending. Once this message has committed,
// the timeout reaches no handler, even if it is already due.
func (s *Instance[D]) CancelTimeout(name string) {
	s.draft.Timeouts = slices.DeleteFunc(slices.Clone(s.draft.Timeouts), func(t store.Timeout) bool { return name != "" && t.Name == name })
}

func (s *Instance[D]) schedule(name string, after time.Duration, message handler.Message) {
	row := s.dispatcher.bus.NewTimeout(s.Scope, message, after)
	switch {
	case row == nil:
	case len(s.dispatcher.handlersOf(row.Type(), byToken)) == 0:
		s.fail(fmt.Errorf("%s is set as a timeout, but has no handler; add saga.OnTimeout", row.Type()))
	case len(s.draft.Timeouts) >= MaxTimeouts:
		s.fail(fmt.Errorf("the instance has %d timeouts pending, which is the limit; set one for the earliest", MaxTimeouts))
	default:
		// A workflow that goes on at once waits for nothing in the queue.
		isNextStep := row.Due == store.Immediately && strings.HasPrefix(row.Type(), "sagabus.")
		due := row.Due
		if due == store.Immediately {
			due = store.At(s.Now())
		}
		s.draft.Timeouts = append(slices.Clip(s.draft.Timeouts), store.Timeout{Token: row.ID, Name: name, Type: row.Type(), Due: due, Prompt: isNextStep})
		s.draft.Scheduled = append(s.draft.Scheduled, row)
	}
}

func (s *Instance[D]) fail(err error) {
	s.dispatcher.bus.Fail(s.Scope, fmt.Errorf("saga %s: %w", s.dispatcher.name, err))
}
