package engine

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/engine/relay"
	"github.com/sagabus/sagabus/internal/store"
)

var _ relay.Observer = (*Monitor)(nil)

// Sent implements [relay.Observer].
func (m *Monitor) Sent(messageType string, lag time.Duration) {
	if messageType != store.TypeMarker {
		m.Count(Sent, messageType, lag)
	}
}

// Refused implements [relay.Observer].
func (m *Monitor) Refused(reason string, messages int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.lastRefusal) >= remindEvery {
		m.lastRefusal = time.Now()
		m.log.Warn("the transport refuses messages, which wait in the outbox", "messages", messages, "error", store.Clean(reason, maxLogText))
	}
}

// SendFailed implements [relay.Observer].
func (m *Monitor) SendFailed(ctx context.Context, err error) time.Duration {
	return m.failed(ctx, partSend, err)
}

// SendRecovered implements [relay.Observer].
func (m *Monitor) SendRecovered() { m.recovered(partSend) }

// OutboxFailed implements [relay.Observer].
func (m *Monitor) OutboxFailed(ctx context.Context, err error) time.Duration {
	return m.failed(ctx, partOutbox, err)
}

// OutboxRecovered implements [relay.Observer].
func (m *Monitor) OutboxRecovered() { m.recovered(partOutbox) }
