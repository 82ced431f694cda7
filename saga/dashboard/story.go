package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/flowshape"
	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (v *visit) search() (err error) {
	text, found := strings.TrimSpace(v.Form.Get("q")), &admin.Findings{}
	if text == "" {
		v.Form.Del("q")
	} else if found, err = v.ops.Find(v.r.Context(), v.Form.Get("q")); err != nil {
		return err
	}
	return v.show(page{Template: "search", Title: cmp.Or(legible.Cut(text, 60), "Search"), Live: text != "", Data: found})
}

func (v *visit) instance() error {
	s, err := v.ops.Story(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return err
	}
	return v.show(page{Template: "story", Title: s.Saga + " " + legible.Cut(s.Key.Value, 60), Section: "instances", Live: true, Data: v.Tell(*s)})
}

type historyPage struct {
	Timeline []event
	Next     string
}

func (v *visit) history() error {
	entries, err := v.ops.History(v.r.Context(), v.Form.Get("id"), v.paging())
	if err != nil {
		return err
	}
	return v.show(page{Template: "history", Title: "History", Section: "instances", Data: historyPage{eventsOf(entries.Items), entries.Next}})
}

// caseOf links to the story that a message is part of, if it has one.
func caseOf(m admin.Message) string {
	if m.Key.Value != "" {
		return link("search", "q", m.Key.Value)
	}
	if id := cmp.Or(m.InstanceID, m.SentBy); id != "" {
		return link("instance", "id", id)
	}
	return ""
}

// A story is an admin.Story, arranged for its page.
type story struct {
	admin.Story
	Tone, Gist string
	Timeline   []event // the newest first
}

// An event is one of an Entry, a Message, an Action or a Milestone.
type event struct {
	At        time.Time
	Entry     *admin.Entry
	Message   *admin.Message
	Action    *admin.Action
	Milestone string
}

func eventsOf(entries []admin.Entry) (events []event) {
	for _, e := range entries {
		events = append(events, event{At: e.At, Entry: &e})
	}
	return events
}

// Tell arranges a story for its page.
func (v *visit) Tell(s admin.Story) story {
	var events []event
	if s.Ending != nil && !s.Ending.At.IsZero() && !slices.ContainsFunc(s.History.Items, func(e admin.Entry) bool { return e.Ended }) {
		events = append(events, event{At: s.Ending.At, Milestone: "Ended"})
	}
	for _, m := range slices.Backward(s.Messages) {
		events = append(events, event{At: m.Parked, Message: &m})
	}
	events = append(events, eventsOf(s.History.Items)...)
	for _, a := range s.Actions {
		events = append(events, event{At: a.At, Action: &a})
	}
	if s.Instance != nil && len(s.History.Items) == 0 {
		if s.Instance.Revision > 1 {
			events = append(events, event{At: s.Instance.Updated, Milestone: "Last changed"})
		}
		events = append(events, event{At: s.Instance.Started, Milestone: "Started"})
	}
	slices.SortStableFunc(events, func(a, b event) int { return b.At.Compare(a.At) })
	tone, text := gist(s, v.Now)
	return story{s, tone, text, events}
}

// gist picks the one thing that matters most about a story, and its tone.
func gist(s admin.Story, now time.Time) (tone, text string) {
	latest := map[admin.State]admin.Message{}
	for _, m := range s.Messages {
		latest[m.State] = m
	}
	has := func(state admin.State) bool { return latest[state].ID != "" }
	switch w := cmp.Or(s.Workflow, &admin.Workflow{}); {
	case w.Obstacle != nil:
		return "bad", "Stuck: " + w.Obstacle.Reason
	case has(admin.Dead):
		return "bad", "A message failed: " + latest[admin.Dead].Headline()
	case len(s.Refused) > 0:
		return "warn", "A message cannot be sent to " + s.Refused[0].Destination()
	case has(admin.Retrying):
		return "warn", "A message waits to be tried again"
	case w.LastError != nil:
		return "warn", "A step is being retried: " + w.LastError.Reason
	case w.Failure != nil:
		return "warn", "Being undone: " + w.Failure.Reason
	case has(admin.Waiting):
		return "warn", "A message waits its turn"
	case has(admin.Held):
		return "warn", "A message waits for the instance to start"
	case has(admin.Late):
		return "warn", "A message came too late"
	case s.Ending != nil:
		return statusTone(s.Ending.Status), strings.TrimSuffix("Ended: "+s.Ending.Status, ": ")
	case s.Instance == nil:
		return "", "No instance"
	case len(s.Instance.Timeouts) > 0 && now.Sub(s.Instance.Timeouts[0].Due) > admin.OverdueAfter:
		return "bad", "A timeout is overdue"
	case len(w.Awaits) > 0:
		return "info", "Waiting for " + strings.Join(w.Awaits, ", ")
	default:
		return "info", "Under way"
	}
}

// ownMessages says what it means when a workflow handles one of the messages that drive it.
var ownMessages = map[string]string{
	"sagabus.workflow.call":          "Made a call",
	"sagabus.workflow.continue":      "Went on",
	"sagabus.workflow.deadline":      "Time ran out",
	"sagabus.workflow.undo":          "Undid a step",
	"sagabus.workflow.reminder":      "Reminded",
	flowshape.Cancel{}.MessageName(): "Asked to cancel",
	flowshape.Retry{}.MessageName():  "Asked to retry",
}

// isIdle reports whether an instance has been at none of the steps.
func isIdle(steps []admin.Step) bool {
	return !slices.ContainsFunc(steps, func(s admin.Step) bool { return s.Mark != "" })
}
