package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (v *visit) search() (err error) {
	text, found := strings.TrimSpace(v.Form.Get("q")), &admin.Findings{}
	if text != "" {
		if found, err = v.ops.Find(v.r.Context(), v.Form.Get("q")); err != nil {
			return err
		}
	}
	return v.show(page{Template: "search", Title: cmp.Or(legible.Cut(text, 60), "Search"), Live: text != "", Data: found})
}

func (v *visit) instance() error {
	s, err := v.ops.Story(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return err
	}
	return v.show(page{Template: "story", Title: s.Saga + " " + legible.Cut(s.Key.Value, 60), Section: "instances", Live: true, Data: tell(*s)})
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
	Tone     string
	Timeline []event // the newest first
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

func tell(s admin.Story) story {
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
	return story{s, storyTone(s), events}
}

func storyTone(s admin.Story) string {
	switch w := s.Workflow; {
	case w != nil && w.Obstacle != nil, slices.ContainsFunc(s.Messages, func(m admin.Message) bool { return m.State == admin.Dead }):
		return "bad"
	case w != nil && (w.Undoing || w.LastError != nil), len(s.Messages) > 0, len(s.Refused) > 0:
		return "warn"
	case s.Ending != nil:
		return statusTone(s.Ending.Status)
	default:
		return "info"
	}
}
