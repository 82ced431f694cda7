package durable

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/transport"
)

// MaxKept is how many answers an instance keeps for waits that it has yet to reach. One more steps
// aside, and is tried again each minute. They are part of its data, which each message reads and writes.
const MaxKept = 250

const surplusWait = time.Minute

// remembered is how many of its latest answers an instance can tell a repeat of, and how many of its
// latest waits it knows to be over, beyond those of its widest wait. An answer for an older one still
// satisfies no other; it is late.
const remembered = 64

const digestSize = 11

// digest returns 64 bits that stand for some texts.
func digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return base64.RawURLEncoding.EncodeToString(sum[:8])
}

// digests are several in a row, oldest first. As one string they cost next to nothing to store.
type digests string

func (d digests) has(digest string) bool {
	for ; len(d) >= digestSize; d = d[digestSize:] {
		if string(d[:digestSize]) == digest {
			return true
		}
	}
	return false
}

func latest(n int, digests string) string { return digests[max(0, len(digests)-n*digestSize):] }

// An arrival is a message that an instance has, and no wait has taken.
type arrival struct {
	flowshape.Kept
	message handler.Message // nil until it is needed
	isNew   bool
}

func (a *arrival) decode(t *messageType) error {
	if a.message != nil {
		return nil
	}
	message := t.new()
	if err := jsonx.Unmarshal(a.Body, message); err != nil {
		return handler.Unsupported(wiring.Discreet("decode the "+a.Type+" that the instance has kept", err))
	}
	a.message = message
	return nil
}

func (a *arrival) digest() string { return digest(a.Type, string(a.Body), a.Request) }

// eventDigest is the same for a reply and for the like event, as when a responder also publishes it.
func (a *arrival) eventDigest() string { return digest(a.Type, string(a.Body), "") }

// arrivalOf describes the message that is being handled.
func (s *session) arrivalOf(message handler.Message) (*arrival, error) {
	body, err := jsonx.Marshal(message)
	if err != nil {
		return nil, handler.Permanent(wiring.Discreet("encode "+message.MessageName(), err))
	}
	a := &arrival{Kept: flowshape.Kept{Type: message.MessageName(), Body: body}, message: message, isNew: true}
	// The id of a request is instance:saga:unique:tag.
	if request := s.Envelope().Headers[transport.HeaderInReplyTo]; strings.HasPrefix(request, s.instance) {
		if parts := strings.Split(request, ":"); len(parts) == 4 {
			a.Request = parts[3]
		}
	}
	return a, nil
}

// isRepeat tries the message's former names too, as its like may have come before it was renamed.
func (s *session) isRepeat(a *arrival) bool {
	return s.isKnown(a) || slices.ContainsFunc(s.types[a.Type].Former, func(name string) bool {
		return s.isKnown(&arrival{Kept: flowshape.Kept{Type: name, Body: a.Body, Request: a.Request}})
	})
}

func (s *session) isKnown(a *arrival) bool {
	seen := digests(s.Seen + s.Spent)
	alike := func(kept *arrival) bool { return kept.Type == a.Type && string(kept.Body) == string(a.Body) }
	switch {
	case seen.has(a.digest()):
		return true
	case !s.types[a.Type].keyed || s.openSlot(a.Request) >= 0:
		return false
	default:
		return seen.has(a.eventDigest()) || slices.ContainsFunc(s.arrivals, alike)
	}
}

// digestsOf returns what a repeat of the message is known by.
func (s *session) digestsOf(a *arrival) string {
	if a.Request != "" && s.types[a.Type].keyed {
		return a.digest() + a.eventDigest()
	}
	return a.digest()
}

func (s *session) remember(a *arrival) { s.Seen += s.digestsOf(a) }

// makeLate remembers the message apart from those that were taken, so that no number of late ones can
// make the repeat of a payment pass for a second. Replies to unknown requests cannot be told apart.
func (s *session) makeLate(a *arrival) {
	if a.Request != "" || s.types[a.Type].keyed {
		s.Spent += s.digestsOf(a)
	}
	s.passOn(a.message, false)
}

func (s *session) take(i int) {
	s.remember(s.arrivals[i])
	s.arrivals = slices.Delete(s.arrivals, i, i+1)
}

// spend notes events whose wait is over.
func (s *session) spend(events digests) {
	s.Spent, s.hasSpent = s.Spent+string(events), s.hasSpent || events != ""
}

// sortArrivals keeps the messages that a later wait may take, and makes the others late.
func (s *session) sortArrivals() error {
	c := s.checkpoint
	changed := s.hasSpent || s.wasStuck || c.Undoing != s.wasUndoing || c.Status.Ended()
	s.Kept = s.Kept[:0]
	for _, a := range s.arrivals {
		if a.isNew || changed {
			if wanted, err := s.mayBeWanted(a); err != nil {
				return err
			} else if !wanted {
				s.makeLate(a)
				continue
			}
		}
		s.Kept = append(s.Kept, a.Kept)
	}
	if len(s.Kept) > MaxKept {
		return fmt.Errorf("the instance keeps %d answers for later waits, which is the limit: %w", MaxKept, handler.TryLater(surplusWait))
	}
	// There is room for every answer of a wait, as a reply and as an event, and it stays once that is over.
	n := max(remembered+2*s.widest, s.hadRemembered)
	s.Seen, s.Spent = latest(n, s.Seen), latest(n, s.Spent)
	return nil
}

func (s *session) mayBeWanted(a *arrival) (bool, error) {
	t := s.types[a.Type]
	if t == nil {
		return false, handler.Unsupported(fmt.Errorf("the instance has kept a %s, which this build does not know", a.Type))
	}
	if err := a.decode(t); err != nil {
		return false, err
	}
	u, c := s.uses[t.Name], s.checkpoint
	if c.Status == workflow.Stuck && s.openSlot(a.Request) >= 0 {
		return true, nil
	}
	if u == nil || !t.keyed || c.Status.Ended() || c.Undoing && !u.whileUndo || a.Request != "" && !u.unbidden {
		return false, nil
	}
	return slices.ContainsFunc(u.answers, func(e *expectation) bool {
		spent := func(name string) bool { return digests(s.Spent).has(digest(name, e.identity(a.message))) }
		return !spent(t.Name) && !slices.ContainsFunc(t.Former, spent)
	}), nil
}

// passOn sends a message round through the store as a late one. It then has its own commit, retries and
// idempotency keys, and meets the same end as one that comes after the instance has ended.
func (s *session) passOn(message handler.Message, repeat bool) {
	options := []handler.SendOption{handler.WithHeader(wiring.HeaderSaga, s.workflow), handler.WithHeader(wiring.HeaderUnwantedBy, s.instance)}
	if repeat {
		options = append(options, handler.WithHeader(wiring.HeaderRepeat, "true"))
	}
	s.SendLocal(message, options...)
}
