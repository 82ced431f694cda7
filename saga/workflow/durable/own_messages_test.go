package durable_test

import (
	"encoding/xml"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/transport"
)

// fromPartner stands for what only the real sender can supply: its signature, or its broker account.
var fromPartner = handler.WithHeader("signature", "the partner's")

func (w *world) deployForPartnersOnly() {
	w.node = w.Start(handler.Config{Middleware: []handler.Middleware{{Admit: func(e handler.Envelope) error {
		if e.Headers["signature"] == "" {
			return errors.New("unsigned")
		}
		return nil
	}}}}, w.flow)
}

func TestAnAdmittedAnswerNeedNotBeAdmittedAgainToBeLate(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.flow = defineParts(events, lateNotes[event](), version(1, send("pay").Await(onEvent()).Timeout(time.Hour, nap("nap"))))
		w.deployForPartnersOnly()
		w.Send(begin{ID: "j"}, fromPartner)
		w.Settle()
		w.Advance(time.Hour)
		w.Send(event{ID: "j", Text: "slow"}, fromPartner)
		w.Settle()
		w.parked(store.Dead)
		w.handledLate("{j 0 slow} ")
	})
}

func TestAnOperatorSteersABusThatAdmitsOnlyPartners(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a/undo/back", refused)
		w.flow = define(note("a").Undo(o.call("back")), ask("ask"))
		w.deployForPartnersOnly()
		w.Send(begin{ID: "j"}, fromPartner)
		w.Settle()
		id, ops, ada := w.at(workflow.Waiting, "ask").ID, admin.New(w.Store), admin.Actor{Name: "ada"}

		rig.Must(t, w.instances().Cancel(t.Context(), w.node, id, "unsigned"))
		w.Settle()
		rig.Contains(t, rig.One(t, w.Parked(store.Dead)).Reason, "not admitted")

		rig.Must(t, ops.CancelWorkflow(t.Context(), ada, id))
		w.Settle()
		w.at(workflow.Stuck, "a/undo/back")
		o.set("a/undo/back", nil)
		rig.Must(t, ops.RetryWorkflow(t.Context(), ada, id))
		w.Settle()
		w.ended("cancelled at ask: cancelled by ada")
	})
}

func TestNoHeaderFromOutsideMakesAnAnswerLateOrARepeat(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.deploy(defineParts(events, lateNotes[event](), version(1, send("pay").Await(onEvent()), nap("nap"))))
		payment := event{ID: "j", Text: "paid"}
		w.Deliver(begin{ID: "j"}, payment)
		w.Send(payment, handler.WithHeader(wiring.HeaderUnwantedBy, "anyone"))
		w.Send(payment, handler.WithHeader(wiring.HeaderUnwantedBy, "anyone"), handler.WithHeader(wiring.HeaderTimeoutOf, sqldb.NewID().String()))
		w.Send(payment, handler.WithHeader(wiring.HeaderRepeat, "true"))
		w.Settle()
		w.retryDead()
		w.handledLate()
		dead := w.Parked(store.Dead)
		for _, p := range dead {
			rig.Contains(t, p.Reason, "only the endpoint itself")
		}
		rig.Equal(t, "dead letters", len(dead), 3)
	})
}

// usersOnly is a codec that, like one for protobuf, has nothing to say of types that are not the user's.
type usersOnly struct{}

func (usersOnly) ContentType() string { return "application/xml" }

func (usersOnly) knows(m handler.Message) error {
	if !strings.HasPrefix(fmt.Sprintf("%T", m), "*durable_test.") {
		return fmt.Errorf("%T has no schema", m)
	}
	return nil
}

func (c usersOnly) Marshal(m handler.Message) ([]byte, error) {
	body, err := xml.Marshal(m)
	return body, errors.Join(err, c.knows(m))
}

func (c usersOnly) Unmarshal(_ string, body []byte, m handler.Message) error {
	return errors.Join(xml.Unmarshal(body, m), c.knows(m))
}

func TestACodecNeedsToKnowOnlyTheUsersMessages(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var o outside
		o.set("a/undo/back", refused)
		w.flow = define(note("first").Undo(note("last")), o.call("a").Undo(o.call("back")), nap("nap"), ask("ask").Remind(time.Hour, send("again")))
		w.node = w.Start(handler.Config{Codec: usersOnly{}}, w.flow)
		rig.Must(t, w.node.SendLocal(t.Context(), begin{ID: "j"}))
		w.Settle()
		w.Advance(time.Hour)
		w.Advance(time.Hour)
		id := w.at(workflow.Waiting, "ask").ID
		rig.Must(t, w.instances().Cancel(t.Context(), w.node, id, "by phone"))
		w.Settle()
		o.set("a/undo/back", nil)
		rig.Must(t, admin.New(w.Store).RetryWorkflow(t.Context(), admin.Actor{Name: "ada"}, id))
		w.Settle()
		w.ended("cancelled at ask: by phone")
		rig.Equal(t, "the user's content type", w.Wire("request")[1].Headers[transport.HeaderContentType], "application/xml")
	})
}
