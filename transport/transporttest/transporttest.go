// Package transporttest is the suite that every transport passes.
//
// A driver proves itself with one test:
//
//	func TestConformance(t *testing.T) {
//		transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t) })
//	}
//
// Each rule is a subtest with queue and topic names of its own, so one server can serve them all.
// A driver may add headers to what it delivers, but must keep those that were sent.
package transporttest

import (
	"crypto/rand"
	"testing"

	"github.com/sagabus/sagabus/transport"
)

var rules = []struct {
	name  string
	check func(*fixture)
}{
	{"messages arrive in the order sent", arriveInOrder},
	{"headers and body may hold any bytes", carryAnyBytes},
	{"a message at the size limits arrives whole", carryLargest},
	{"the sender and each receiver own their copy", shareNoMemory},
	{"sending nothing is no error", sendNothing},
	{"a send to a missing queue is refused alone", refuseMissingQueue},
	{"a message that fails Check is refused alone", refuseUnsendable},
	{"an expired message is never delivered", dropExpired},

	{"a publish with no subscriber succeeds and is not kept", publishToNone},
	{"a publish reaches the subscribers of its topic only", publishToOne},
	{"a publish reaches every subscriber", publishToMany},
	{"declaring again keeps messages and subscriptions", declareAgain},
	{"Unsubscribe ends one subscription", unsubscribe},
	{"Declare refuses bad names", refuseBadNames},

	{"consuming a missing queue is refused", refuseMissingSource},
	{"Receive waits for a message", waitForMessage},
	{"at most a window of messages is unacknowledged", keepWindow},
	{"acknowledgements may come in any order", ackInAnyOrder},
	{"Close returns what is unacknowledged, flagged", redeliverAfterClose},
	{"a closed consumer receives nothing", stayClosed},
	{"competing consumers get each message once", compete},
	{"a consumer can acknowledge after the context of Receive ends", ackAfterCancel},
	{"Cancel lets in what is on its way, and nothing new", drainAfterCancel},
	{"a consumer outlives the context of Consume", outliveContext},
	{"calls fail once their context has ended", honourCancellation},
}

// Run checks each rule of [transport.Transport] on a transport made by open, which registers its
// own clean-up with the test that it is given.
func Run(t *testing.T, open func(t *testing.T) transport.Transport) {
	t.Helper()
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			rule.check(&fixture{T: t, driver: open(t), suffix: rand.Text()[:12]})
		})
	}
}
