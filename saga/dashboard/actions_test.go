package dashboard_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/workflow"
	"github.com/sagabus/sagabus/saga/workflow/durable"
)

func TestFromTheOverviewToAPaidCase(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		s.get("").shows("All is well")
		s.failPayments(system, "1", "123")
		s.get("").press("1 dead letter at bank").shows("pay case …: the bank is down").
			press("bank.pay").shows(`"Case" : "123"`, "rbs2-msg-type bank.pay").
			press("Open its instance").shows("case 123 paying")
		s.get("search?q=+123%0A").shows(`A message failed: pay case "123"`, `bank.pay is a dead letter at bank: pay case "123": the bank is down.`, "sent bank.pay to bank", "deadline").
			press("Retry").shows("will be handled again", "Retried by ada")
		s.until("search?q=123", "closed for good").shows("bank.paid paid ended").lacks("Delete")

		system.Send(opstest.Noted{Case: "123"}, opstest.Noted{Case: "124"})
		s.until("search?q=123", "came late")
		s.until("search?q=124", "came early")
		s.get("search?q=125").shows("Nothing is known by “125”")
	})
}

func TestABulkActionTakesOnlyWhatWasCounted(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		for _, n := range []string{"1", "2", "3"} { // one by one, so that they arrive in order
			s.failPayments(system, n, n)
		}
		system.SendRaw("junk", "case.opened", []byte("junk"))
		question := s.until("messages?within=1h", "Dead letters 4").press("Retry 3").shows("Retry 3 dead letters?")
		s.failPayments(system, "4", "4")
		question.press("Retry 3", "count", "2").is(http.StatusConflict, "More messages match", "Retry 4 dead letters?")
		question.press("Retry 3", "as-of", "").is(http.StatusBadRequest)
		question.press("Retry 3", "pace", "-1").is(http.StatusBadRequest, "pace")
		s.get("search?q=1").press("Inspect").press("Discard").press("Discard").shows("ada discarded")

		question.press("Retry 3", "pace", "0.01", "note", "bank is back").shows("Retried 2 messages", "1 more had changed", "bank is back")
		s.until("search?q=2", "closed for good")
		s.get("messages?state=retrying").shows("Retrying 1", `case "3"`)
		question.press("Retry 3").is(http.StatusConflict, "dealt with since")

		s.get("messages?contains=junk").press("Discard all 1").press("Discard 1 message").press("Discarded").shows("Before the action", "junk")
		s.get("messages").shows("Dead letters 1", `case "4"`)
	})
}

func TestAnEditKeepsWhatWasTypedAndWhatWasNotTouched(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		const body = "\n{\"Case\":7,\r\n\"Big\":12345678901234567890}"
		system.SendRaw("m", "case.opened", []byte(body))
		form := s.until("search?q=7", "mention it").press("Inspect").press("Edit and retry").shows("12345678901234567890")
		form.press("Edit").is(http.StatusBadRequest, "changes nothing")
		form.press("Edit", "value", "x").is(http.StatusBadRequest, "no name")
		form.press("Edit", "body", `{"Case": seven}`).is(http.StatusBadRequest, "must be JSON", `{"Case": seven}`)
		form.press("Edit", "header", "tenant", "value", "acme").shows("is changed")
		s.until("messages", "Dead letters 1").press("case.opened").shows("tenant acme")
		found, err := s.ops.Find(s.Context(), "m")
		rig.Must(s, err)
		m, err := s.ops.Message(s.Context(), rig.One(s, found.Messages).ID)
		rig.Must(s, err)
		rig.Equal(s, "the body", m.Content.Body.Text, body)

		form.press("Edit", "body", `{"Case": "7"}`).is(http.StatusConflict, "has changed").press("Edit").shows("is changed")
		s.until("search?q=7", "case 7 open")
		form.press("Edit").is(http.StatusNotFound, "dealt with already").press("See what became of it").shows("Edited")
	})
}

func TestTimeoutsAndInstancesAreSteered(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		system.Send(opstest.Opened{Case: "1"}, opstest.Opened{Case: "2"})
		s.until("search?q=1", "case 1 open").press("Fire now").shows("deadline").press("Fire now")
		s.until("search?q=1", `status "expired"`)

		stale := s.until("search?q=2", "case 2 open").press("Delete instance")
		s.get("search?q=2").press("Cancel timeout").press("Cancel timeout").shows("ada cancelled the timeout deadline")
		stale.press("Delete instance", "revision", "").is(http.StatusBadRequest)
		stale.press("Delete instance").is(http.StatusConflict, "has changed").press("Delete instance").shows(admin.DeletedStatus, "closed for good")
		stale.press("Delete instance").is(http.StatusConflict, "has ended")
	})
}

func TestARefusedMessageIsResentOrDiscarded(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		system.Send(opstest.Opened{Case: "1", Notify: "bnak"}, opstest.Opened{Case: "2", Notify: "bnak"})
		s.until("", "2 refused messages at payouts")
		s.get("search?q=1").press("Resend").press("Resend", "queue", " bank ").shows("offered to the transport again")
		s.until("search?q=1", "closed for good")
		s.get("outbox").press("Inspect").shows(`"2"`).press("Discard").press("Discard").shows("Nothing is refused")
	})
}

type booking struct{ ID string }

func (booking) MessageName() string { return "booking.made" }

// bookings sleep in a loop, and fail at the first try to undo one.
func bookings() handler.Handler {
	type run = *workflow.Run[booking]
	var tries atomic.Int64
	key := correlation.NewKey("booking", func(b *booking) *string { return &b.ID })
	return durable.Define("booking",
		durable.StartedBy(correlation.By(key, func(m booking) string { return m.ID }), func(*booking, booking) {}),
		durable.Version(1,
			durable.Call("hold", func(context.Context, run, string) error { return nil }).Undo(durable.Call("free", func(context.Context, run, string) error {
				if tries.Add(1) == 1 {
					return handler.Permanent(errors.New("no answer"))
				}
				return nil
			})),
			workflow.Foreach("days", func(run) []int { return []int{1, 2} }, durable.Sleep("rest", func(_ run, now time.Time) time.Time { return now.Add(time.Hour) })),
		)).KeepHistory(time.Hour)
}

func TestAWorkflowIsDrawnAndSteered(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		system.Send(booking{"b"})
		s.until("instances?step=rest", "b booking waiting at days/rest")
		story := s.get("search?q=b").shows("Under way", "hold call finished undo: free", "pass 1 of 2", "rest sleep current").lacks("Retry step", "Cancel timeout")
		rig.Equal(s, "the steps marked as current", strings.Count(story.main(), `aria-current="step"`), 1)
		s.get("instances?step=hold").shows("No live instance matches")

		story.press("Cancel workflow").press("Cancel workflow", "note", "by phone")
		s.until("", "1 stuck workflow").press("1 stuck workflow").shows("b booking stuck at")
		s.get("search?q=b").shows("Stuck: no answer", "undo free call current", "Asked to cancel", "Made a call").lacks("sent sagabus").lacks("Cancel workflow").press("Retry step")
		s.until("search?q=b", "It ended").shows("cancelled by ada: by phone")
	}, bookings)
}
