package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store"
)

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// removals are the actions that may be why something never happened.
var removals = map[Kind]string{KindDiscard: "discarded", KindDiscardOutgoing: "discarded", KindCancelTimeout: "cancelled", KindDeleteInstance: "deleted"}

func (s *Story) verdict(now time.Time) []string {
	sentences := []string{s.standing()}
	if s.Workflow != nil {
		sentences = append(sentences, s.Workflow.position()...)
	}
	for _, state := range []State{Dead, Retrying, Waiting, Held, Late} {
		alike := slices.DeleteFunc(slices.Clone(s.Messages), func(m Message) bool { return m.State != state })
		if len(alike) > 0 {
			sentences = append(sentences, obstacle(alike[len(alike)-1])+others(len(alike)-1, string(state)))
		}
	}
	if len(s.Refused) > 0 {
		o := s.Refused[0]
		sentences = append(sentences, fmt.Sprintf("%s cannot be sent to %s: %s.", o.Type, o.Destination(), o.Refusal)+others(len(s.Refused)-1, "refused"))
	}
	for _, a := range s.Actions {
		if verb := removals[a.Kind]; verb != "" {
			sentences = append(sentences, fmt.Sprintf("At %s, %s %s the %s.", stamp(a.At), a.By.Name, verb, a.Summary))
			break
		}
	}
	if s.Instance != nil {
		sentences = append(sentences, s.prospect(now, len(sentences) == 1 && s.Workflow == nil && s.MessageCount == 0)...)
	}
	return sentences
}

func (s *Story) standing() string {
	withStatus := func(status string) string {
		if status == "" {
			return ""
		}
		return fmt.Sprintf(" with status %q", status)
	}
	switch {
	case s.Instance != nil:
		return fmt.Sprintf("It is live%s, and last changed at %s.", withStatus(s.Instance.Status), stamp(s.Instance.Updated))
	case s.Ending == nil:
		return "No instance has this key: none was started, or it ended too long ago to have left a mark."
	case s.Ending.At.IsZero():
		return "It has ended. Look for one of its keys to see when and how."
	case s.Ending.Closed:
		return fmt.Sprintf("It ended at %s%s, and its keys are closed for good.", stamp(s.Ending.At), withStatus(s.Ending.Status))
	default:
		return fmt.Sprintf("It ended at %s%s.", stamp(s.Ending.At), withStatus(s.Ending.Status))
	}
}

func obstacle(m Message) string {
	what, why := cmp.Or(m.Type, "A message"), store.Clean(m.Headline(), 300)
	switch m.State {
	case Dead:
		if m.Cause == store.HoldEnded {
			why = m.Cause
		}
		return fmt.Sprintf("%s is a dead letter at %s: %s.", what, m.Endpoint, why)
	case Held:
		return fmt.Sprintf("%s came early, and is held until %s for an instance to start.", what, stamp(m.Until))
	case Late:
		return fmt.Sprintf("%s came late, at %s, and was not handled.", what, stamp(m.Arrived))
	case Waiting:
		return fmt.Sprintf("%s waits its turn at %s; if that lasts, a handler is slow or the endpoint is not running.", what, m.Endpoint)
	default:
		if m.ForFailureHandler {
			return fmt.Sprintf("%s has failed for good at %s, and waits for its failure handler: %s.", what, m.Endpoint, why)
		}
		return fmt.Sprintf("%s waits at %s to be tried again: %s.", what, m.Endpoint, why)
	}
}

func others(n int, state string) string {
	switch n {
	case 0:
		return ""
	case 1:
		return " One more is " + state + "."
	default:
		return fmt.Sprintf(" %d more are %s.", n, state)
	}
}

// prospect says what will move a live instance on.
func (s *Story) prospect(now time.Time, unhindered bool) []string {
	if len(s.Instance.Timeouts) == 0 {
		if unhindered {
			return []string{"Nothing is parked for it and it has no timeout, so only a new message can move it on."}
		}
		return nil
	}
	t := s.Instance.Timeouts[0]
	name := cmp.Or(t.Name, t.Type)
	switch {
	case slices.ContainsFunc(s.Messages, func(m Message) bool { return m.MessageID == t.ID }):
		return nil
	case now.Sub(t.Due) > OverdueAfter:
		return []string{fmt.Sprintf("Its timeout %s was due at %s and has not been handled; check that %s is running.", name, stamp(t.Due), s.Endpoint)}
	default:
		return []string{fmt.Sprintf("Its timeout %s is due at %s.", name, stamp(t.Due))}
	}
}
