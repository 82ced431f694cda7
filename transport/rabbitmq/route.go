package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
)

// maxRoutes bounds the memory spent on reply addresses, of which there may be no end.
const maxRoutes = 10_000

// A router finds the routes of one batch. It readies a destination on its first use, as a publish to a
// missing exchange would close the channel and fail the messages beside it.
//
// Asking the broker about a missing queue costs a channel and several round trips, and thousands of
// reply queues may be gone at once. So once one queue is missing, the batch's other unknown queues are
// not asked about. Their messages go through AMQP's default exchange, which needs no binding and
// returns what it cannot deliver.
type router struct {
	*topology
	refused   map[address]error // in this batch
	checked   map[string]bool   // exchanges that this batch has found
	queueGone bool
}

// route returns the exchange to publish to.
func (r *router) route(ctx context.Context, to address) (exchange string, err error) {
	if to.exchange == amqpDefaultExchange {
		return to.exchange, nil
	}
	to = routeKey(to)
	if exchange, known := r.recall(to); known {
		return exchange, nil
	}
	if r.refused == nil {
		r.refused, r.checked = map[address]error{}, map[string]bool{}
	}
	if err := r.refused[to]; err != nil {
		return "", err
	}
	if r.queueGone && to.isQueue && to.exchange == r.config.DirectExchange && !r.defaultDenied.Load() {
		return amqpDefaultExchange, nil
	}
	exchange, err = r.prepare(ctx, to)
	if err != nil {
		r.refused[to] = err
		return "", err
	}
	r.remember(to, exchange)
	return exchange, nil
}

func (r *router) prepare(ctx context.Context, to address) (exchange string, err error) {
	if err := r.checkExchange(ctx, to.exchange); err != nil || !to.isQueue || r.config.DeclareNothing {
		return to.exchange, err
	}
	err = r.bind(ctx, to.name, to)
	switch code := replyCode(err); {
	case code == amqp.ResourceLocked: // another connection's exclusive reply queue
		return amqpDefaultExchange, nil
	case code == amqp.AccessRefused: // its owner may have bound it; if not, the message comes back
		return to.exchange, nil
	case isMissing(err):
		r.queueGone = true
	case code == amqp.NotFound: // the queue's node is down, which must not hold up sends to others
		return "", sendable.Refuse("%w", err)
	}
	return to.exchange, err
}

func (r *router) checkExchange(ctx context.Context, name string) error {
	whole := address{exchange: name}
	if !r.checked[name] {
		r.checked[name] = true
		r.refused[whole] = r.ensureExchange(ctx, name)
	}
	return r.refused[whole]
}

// routeKey drops a topic's name, as all topics of an exchange are ready together.
func routeKey(to address) address {
	if !to.isQueue {
		to.name = ""
	}
	return to
}

func (t *topology) recall(to address) (exchange string, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	exchange, known = t.routes[to]
	return exchange, known
}

func (t *topology) remember(to address, exchange string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.routes) >= maxRoutes {
		clear(t.routes)
	}
	t.routes[to] = exchange
}

func (t *topology) forget(to address) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.routes, routeKey(to))
}
