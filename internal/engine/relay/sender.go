package relay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/engine/flow"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	batchBytes  = 2 << 20
	sendTimeout = 10 * time.Second
	// The outcomes of recordRows messages are written without waiting for the next poll.
	recordRows = 2000
)

// A sender sends messages in order, and writes what became of them to the outbox.
type sender struct {
	store     *store.Store
	transport transport.Transport
	observer  Observer

	// Whoever holds the lock owns the rest: one goroutine of Run, or Flush.
	sync.Mutex
	unsent   []message
	sent     []store.ID      // not yet recorded
	refused  []store.Refusal // not yet recorded
	inOutage bool
}

// A result is what came of a batch.
type result struct {
	tried  int   // messages, counting those dropped because their lease had run out
	outage error // why some are still unsent
}

// sendBatch sends the oldest unsent messages. Those whose lease has run out are left to polling.
func (s *sender) sendBatch(ctx context.Context) result {
	var batch []message
	var outgoing []transport.Outgoing
	taken, now := 0, s.store.Now()
	for size := 0; taken < len(s.unsent) && size < batchBytes; taken++ {
		if m := s.unsent[taken]; m.leaseEnd > now {
			batch, outgoing = append(batch, m), append(outgoing, m.Outgoing.Outgoing)
			size += m.size()
		}
	}
	var failed []message
	var outage error
	if len(batch) > 0 {
		ctx, cancel := context.WithTimeout(ctx, sendTimeout)
		defer cancel()
		failed, outage = s.sort(batch, s.transport.Send(ctx, outgoing))
	}
	s.unsent = slices.Concat(failed, s.unsent[taken:])
	return result{taken, outage}
}

// sort notes which messages were sent and which refused, and returns those that met an outage.
func (s *sender) sort(batch []message, results []error) (failed []message, outage error) {
	now := s.store.Now()
	var refused []store.Refusal
	dues := map[int64]store.Instant{} // by earlier refusals; sharing one keeps messages in order
	for i, m := range batch {
		switch err := results[i]; {
		case err == nil:
			s.sent = append(s.sent, m.ID)
			s.observer.Sent(m.Type(), now.Sub(max(m.Created, m.Scheduled)))
		case errors.Is(err, transport.ErrRefused):
			if dues[m.Refusals] == 0 {
				dues[m.Refusals] = now.Add(flow.Backoff(time.Second, time.Minute, int(m.Refusals)+1))
			}
			refused = append(refused, store.Refusal{ID: m.ID, Sender: store.SenderOf(m.Message.ID()), Reason: err.Error(), Due: dues[m.Refusals]})
		default:
			failed, outage = append(failed, m), err
		}
	}
	if len(refused) > 0 {
		s.refused = append(s.refused, refused...)
		s.observer.Refused(refused[0].Reason, len(refused))
	}
	if outage == nil {
		s.endOutage()
	} else {
		s.inOutage = true
	}
	return failed, outage
}

func (s *sender) endOutage() {
	if s.inOutage {
		s.inOutage = false
		s.observer.SendRecovered()
	}
}

func (s *sender) hasMuchToRecord() bool { return len(s.sent)+len(s.refused) >= recordRows }

// record deletes the rows that were sent, and puts off those that were refused.
func (s *sender) record(ctx context.Context) error {
	refused := s.refused
	s.refused = nil // if they cannot be written, they come due as their lease ends
	if err := s.store.ClearOutbox(ctx, s.sent); err != nil {
		return err
	}
	s.sent = nil
	return s.store.RefuseOutbox(ctx, refused)
}

// giveUp records what has been done, and ends the leases on what is unsent and on some more rows.
// If that fails, the leases run out and the rows are sent again.
func (s *sender) giveUp(ctx context.Context, more []store.ID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	_ = s.record(ctx)
	var ids []store.ID
	now := s.store.Now()
	for _, m := range s.unsent {
		if m.leaseEnd > now {
			ids = append(ids, m.ID)
		}
	}
	s.unsent = nil
	_ = s.store.ReturnOutbox(ctx, append(ids, more...))
}
