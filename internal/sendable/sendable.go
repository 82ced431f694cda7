// Package sendable holds the limits that are the same for every transport driver.
//
// Its errors wrap [transport.ErrRefused], and quote no header and no body.
package sendable

import (
	"fmt"
	"time"

	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/dotnet"
)

// Refuse makes an error that wraps [transport.ErrRefused].
func Refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %w", transport.ErrRefused, fmt.Errorf(format, args...))
}

// MissingQueue is the refusal to send to, or consume from, a queue that nobody has declared.
func MissingQueue(queue string) error {
	return Refuse("queue %q does not exist; start or declare its endpoint", queue)
}

// Check reports why no driver could send the message.
func Check(m transport.Outgoing) error {
	headerSize := m.Size() - len(m.Body)
	switch {
	case (m.Queue == "") == (m.Topic == ""):
		return Refuse("a message needs either a queue or a topic")
	case len(m.Body) > transport.MaxBodySize:
		return Refuse("the body has %d bytes and the limit is %d; store the data elsewhere and send a reference", len(m.Body), transport.MaxBodySize)
	case headerSize > transport.MaxHeaderSize:
		return Refuse("the headers have %d bytes and the limit is %d; move data to the body", headerSize, transport.MaxHeaderSize)
	}
	for _, field := range [...]struct{ what, name string }{
		{"queue name", m.Queue}, {"topic", m.Topic}, {"message id", m.ID()}, {"message type", m.Type()},
	} {
		if err := checkLength(field.what, field.name); err != nil {
			return err
		}
	}
	for name := range m.Headers {
		if err := checkLength("header name", name); err != nil {
			return err
		}
	}
	_, _, err := Expiry(m.Message)
	return err
}

// CheckNames reports why no driver could declare the queue with these topics.
func CheckNames(queue string, topics ...string) error {
	what := "queue name"
	for _, name := range append([]string{queue}, topics...) {
		if name == "" {
			return Refuse("a %s is empty", what)
		}
		if err := checkLength(what, name); err != nil {
			return err
		}
		what = "topic"
	}
	return nil
}

func checkLength(what, name string) error {
	if len(name) > transport.MaxNameSize {
		return Refuse("a %s has %d bytes and the limit is %d; shorten it", what, len(name), transport.MaxNameSize)
	}
	return nil
}

// Expiry returns how long the message may stay queued, and whether it has such a limit.
func Expiry(m transport.Message) (limit time.Duration, ok bool, err error) {
	text, ok := m.Headers[transport.HeaderExpiry]
	if !ok {
		return 0, false, nil
	}
	span, err := dotnet.ParseTimeSpan(text)
	if err != nil {
		return 0, false, Refuse("header %s: %w", transport.HeaderExpiry, err)
	}
	if span < 0 {
		return 0, false, Refuse("header %s is negative", transport.HeaderExpiry)
	}
	return time.Duration(span), true, nil
}

// CheckWindow refuses a consumer's window that could hold no message.
func CheckWindow(window int) error {
	if window < 1 {
		return Refuse("the window is %d; it must be at least 1", window)
	}
	return nil
}
