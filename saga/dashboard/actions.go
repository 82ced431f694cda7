package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/sagabus/sagabus/saga/admin"
)

// An action is all that the pages know of one admin.Kind.
type action struct {
	Kind admin.Kind
	// Button starts it, and Question and Effect are the page that asks before it is taken. One with
	// no Question is taken on one click.
	Button, Question, Effect string
	// Past is how the audit trail calls it, and Done is the notice after it.
	Past, Done string
	// Destructive actions have red buttons.
	Destructive bool

	find func(*visit) (subject, error)
	take func(ctx context.Context, v *visit, s subject) error
}

var actions = []action{{
	Kind: admin.KindRetry, Button: "Retry", Past: "Retried", Done: "The message will be handled again, by any running process of its endpoint.",
	find: (*visit).findMessage,
	take: func(ctx context.Context, v *visit, s subject) error { return v.ops.Retry(ctx, v.actor(), s.Message.ID) },
}, {
	Kind: admin.KindEdit, Button: "Edit and retry", Past: "Edited", Done: "The message is changed, and will be handled again.",
	Question: "Edit and retry", Effect: "The message is handled afresh as you leave it. The audit trail keeps what it was.",
	find: (*visit).findMessage, take: edit,
}, {
	Kind: admin.KindDiscard, Button: "Discard", Past: "Discarded", Done: "The message is discarded. The audit trail keeps its content.", Destructive: true,
	Question: "Discard this message?", Effect: "It will never be handled, and a copy with the same id counts as a duplicate. The audit trail keeps its content.",
	find: (*visit).findMessage,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.Discard(ctx, v.actor(), s.Message.ID)
	},
}, {
	Kind: admin.KindFireTimeout, Button: "Fire now", Past: "Fired", Done: "The timeout is due now.",
	Question: "Fire this timeout now?", Effect: "The instance will act as if the time had run out.",
	find: (*visit).findTimeout,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.FireTimeout(ctx, v.actor(), s.Story.InstanceID, s.Timeout.ID)
	},
}, {
	Kind: admin.KindCancelTimeout, Button: "Cancel timeout", Past: "Cancelled", Done: "The timeout is cancelled.", Destructive: true,
	Question: "Cancel this timeout?", Effect: "It will reach no handler. If nothing else comes, the instance waits for ever.",
	find: (*visit).findTimeout,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.CancelTimeout(ctx, v.actor(), s.Story.InstanceID, s.Timeout.ID)
	},
}, {
	Kind: admin.KindDeleteInstance, Button: "Delete instance", Past: "Deleted", Done: "The instance is deleted. The audit trail keeps its data.", Destructive: true,
	Question: "Delete this instance?", Effect: "It ends at once: no handler runs, nothing is undone or sent, and its timeouts are dropped. The audit trail keeps its data.",
	find: (*visit).findInstance, take: deleteInstance,
}, {
	Kind: admin.KindCancelWorkflow, Button: "Cancel workflow", Past: "Cancelled", Done: "The workflow has been asked to stop and undo its steps.", Destructive: true,
	Question: "Cancel this workflow?", Effect: "It stops and undoes its finished steps, unless it passes its point of no return first. Your note is the reason that it gives.",
	find: (*visit).findInstance,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.CancelWorkflow(ctx, v.actor(), s.Story.InstanceID)
	},
}, {
	Kind: admin.KindRetryWorkflow, Button: "Retry step", Past: "Retried", Done: "The workflow has been asked to try its step again.",
	find: (*visit).findInstance,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.RetryWorkflow(ctx, v.actor(), s.Story.InstanceID)
	},
}, {
	Kind: admin.KindResend, Button: "Resend", Past: "Resent", Done: "The message will be offered to the transport again now.",
	Question: "Resend this message?", Effect: "It is offered to the transport now, under the same id.",
	find: (*visit).findOutgoing,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.Resend(ctx, v.actor(), s.Outgoing.ID, strings.TrimSpace(v.Form.Get("queue")))
	},
}, {
	Kind: admin.KindDiscardOutgoing, Button: "Discard", Past: "Discarded", Done: "The message will not be sent. The audit trail keeps its content.", Destructive: true,
	Question: "Give up on this message?", Effect: "It will not be offered again, so whatever waits for it waits in vain. The audit trail keeps its content.",
	find: (*visit).findOutgoing,
	take: func(ctx context.Context, v *visit, s subject) error {
		return v.ops.DiscardOutgoing(ctx, v.actor(), s.Outgoing.ID)
	},
}}

// Action returns a kind's action, or a stand-in for one that only another release knows.
func (*visit) Action(kind admin.Kind) action {
	if at := slices.IndexFunc(actions, func(a action) bool { return a.Kind == kind }); at >= 0 {
		return actions[at]
	}
	return action{Past: string(kind)}
}

// An offer is a button.
type offer struct {
	action
	ID, Timeout string
}

// Offer returns the button for an action on a subject and perhaps its timeout, or nil if the visitor may not take it.
func (v *visit) Offer(kind admin.Kind, id string, timeout ...string) *offer {
	if !v.May(kind) {
		return nil
	}
	return &offer{v.Action(kind), id, strings.Join(timeout, "")}
}

// Notice tells what the last request did. The address only picks among our own sentences.
func (v *visit) Notice() string { return v.Action(admin.Kind(v.Form.Get("done"))).Done }

func (v *visit) actor() admin.Actor {
	return admin.Actor{Name: v.Access.Name, Note: strings.TrimSpace(v.Form.Get("note"))}
}

// allowedAction returns the action that the form names.
func (v *visit) allowedAction() (action, error) {
	a := v.Action(admin.Kind(v.Form.Get("action")))
	switch {
	case a.Kind == "":
		return a, invalid("There is no such action.")
	case !v.May(a.Kind):
		return a, &refusal{http.StatusForbidden, "You may not do that", "Your access does not include the action " + string(a.Kind) + ". Nothing was changed."}
	}
	return a, nil
}

type question struct {
	action
	subject
}

// act asks on a GET, and acts on a POST.
func (v *visit) act() error {
	a, err := v.allowedAction()
	if err != nil {
		return err
	}
	s, err := a.find(v)
	if err != nil {
		return err
	}
	p := page{Template: "act", Title: cmp.Or(a.Question, a.Button), Section: s.Section, Data: question{a, s}}
	if v.posted() {
		if err = a.take(v.r.Context(), v, s); err == nil {
			return v.redirect(withNotice(s.After, a.Kind))
		}
		p.Problem = v.report(err) // shown above the form, which keeps what was typed
	}
	return v.show(p)
}

func withNotice(address string, kind admin.Kind) string {
	if strings.Contains(address, "?") {
		return address + "&done=" + string(kind)
	}
	return address + "?done=" + string(kind)
}

// revision is that of the subject as the visitor saw it.
func (v *visit) revision() (int64, error) {
	revision, err := strconv.ParseInt(v.Form.Get("revision"), 10, 64)
	if err != nil || revision == 0 {
		return 0, invalid("The form did not say which revision you saw. Look at it again, then confirm.")
	}
	return revision, nil
}

func deleteInstance(ctx context.Context, v *visit, s subject) error {
	revision, err := v.revision()
	if err != nil {
		return err
	}
	return v.ops.DeleteInstance(ctx, v.actor(), s.Story.InstanceID, admin.Deletion{Revision: revision, CloseKeys: v.Form.Get("keys") != "free"})
}
