package rabbitmq

import (
	"errors"
	"testing"

	"github.com/sagabus/sagabus/transport"
)

// A return address comes from outside, so any text must be refused or be safe to put in a frame.
func FuzzAddress(f *testing.F) {
	for _, text := range []string{"", "@", "orders", "a@b@c", "key@", "amq.gen-1", "a.#", "a\nb@x", "\xff"} {
		f.Add(text)
	}
	config := &Config{DirectExchange: "direct", TopicExchange: "topics"}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (address, error){config.queueAddress, config.topicAddress, config.subscription} {
			a, err := parse(text)
			switch {
			case err != nil && !errors.Is(err, transport.ErrRefused):
				t.Errorf("%q: %v is no refusal", text, err)
			case err != nil:
			case a.name != text && a.name+"@"+a.exchange != text, max(len(a.name), len(a.exchange)) > transport.MaxNameSize:
				t.Errorf("%q became %+v", text, a)
			}
		}
	})
}
