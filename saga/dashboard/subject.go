package dashboard

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/sagabus/sagabus/saga/admin"
)

// A subject is what an action is taken on: a Message, an Outgoing, or an instance's Story and perhaps its Timeout.
type subject struct {
	Message  *admin.Message
	Outgoing *admin.Outgoing
	Story    *admin.Story
	Timeout  *admin.Timeout
	// Back is its own page, and After is where the action's effect will show.
	Back, After string
	Section     string
}

func (v *visit) findMessage() (subject, error) {
	m, err := v.ops.Message(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return subject{}, err
	}
	s := subject{Section: "messages", Message: m, Back: link("message", "id", m.ID), After: link("messages", "state", string(m.State))}
	if m.Key.Value != "" {
		s.After = caseOf(*m)
	} else if id := cmp.Or(m.InstanceID, m.SentBy); id != "" {
		// The sender may be an instance of another store.
		if story, err := v.ops.Story(v.r.Context(), id); err == nil && story.Instance != nil {
			s.After = lastingLink(story)
		}
	}
	return s, nil
}

// lastingLink goes by the key, whose mark will tell how the instance ended.
func lastingLink(s *admin.Story) string {
	if s.Key.Value == "" {
		return link("instance", "id", s.InstanceID)
	}
	return link("search", "q", s.Key.Value)
}

func (v *visit) findOutgoing() (subject, error) {
	o, err := v.ops.Outgoing(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return subject{}, err
	}
	return subject{Section: "outbox", Outgoing: o, Back: link("outgoing", "id", o.ID), After: link("outbox")}, nil
}

func (v *visit) findInstance() (subject, error) {
	story, err := v.ops.Story(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return subject{}, err
	}
	if story.Instance == nil {
		return subject{}, conflict("The instance has ended.")
	}
	return subject{Section: "instances", Story: story, Back: link("instance", "id", story.InstanceID), After: lastingLink(story)}, nil
}

func (v *visit) findTimeout() (subject, error) {
	s, err := v.findInstance()
	if err != nil {
		return s, err
	}
	pending := s.Story.Instance.Timeouts
	at := slices.IndexFunc(pending, func(t admin.Timeout) bool { return t.ID == v.Form.Get("timeout") })
	if at < 0 {
		return s, &refusal{http.StatusNotFound, "It is not here", "That timeout is no longer pending."}
	}
	s.Timeout = &pending[at]
	return s, nil
}
