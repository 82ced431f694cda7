package rabbitmq

import (
	"cmp"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
	"github.com/sagabus/sagabus/transport"
)

func isRefused(err error) bool { return errors.Is(err, transport.ErrRefused) }

// classify marks the broker's refusals with ErrRefused, and leaves outages as they are.
func classify(err error) error {
	switch replyCode(err) {
	case amqp.AccessRefused, amqp.NotAllowed, amqp.ResourceLocked, amqp.PreconditionFailed, amqp.ContentTooLarge:
		return sendable.Refuse("%w", err)
	}
	if isMissing(err) {
		return sendable.Refuse("%w", err)
	}
	return err
}

// replyCode is the code that the broker sent, or 0. The client makes up codes for network failures.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply.Code
	}
	return 0
}

// isMissing tells a queue or exchange that does not exist from a queue whose node is down, which has
// the same code.
func isMissing(err error) bool {
	return replyCode(err) == amqp.NotFound && strings.Contains(err.Error(), "NOT_FOUND - no ")
}

// blames reports whether the reason for closing a channel holds for every message to this exchange
// with this key. The broker names them only in its text.
func blames(reason error, exchange, key string) bool {
	text := reason.Error()
	exchange = "exchange '" + cmp.Or(exchange, "amq.default") + "' in vhost"
	if strings.Contains(text, "access to topic '") {
		return strings.Contains(text, "access to topic '"+key+"' in "+exchange)
	}
	return strings.Contains(text, exchange)
}
