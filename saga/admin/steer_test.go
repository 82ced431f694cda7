package admin_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestAFiredTimeoutReachesItsHandler(t *testing.T) {
	each(t, func(f *fixture) {
		f.Send(opstest.Opened{Case: "1"})
		id := f.story("1", "live").InstanceID
		f.fails(f.ops.FireTimeout(f.Context(), ada, id, ""), admin.ErrNotFound, "no pending timeout")
		f.ok(f.ops.FireTimeout(f.Context(), ada, id, "deadline"))
		f.story("1", `with status "expired"`)
		f.fails(f.ops.FireTimeout(f.Context(), ada, id, "deadline"), admin.ErrNotFound, "no live instance")
	})
}

func TestACancelledTimeoutStaysCancelledBesideABusyInstance(t *testing.T) {
	each(t, func(f *fixture) {
		const notes = 200
		f.Send(opstest.Opened{Case: "1"})
		s := f.story("1", "live")
		for i := range notes {
			if f.Send(opstest.Noted{Case: "1"}); i == notes/2 {
				f.ok(f.ops.CancelTimeout(f.Context(), ada, s.InstanceID, s.Instance.Timeouts[0].ID))
			}
		}
		rig.Until(f, "every note has been counted", func() bool {
			var data opstest.Case
			s = f.story("1", "ada cancelled")
			f.ok(json.Unmarshal(s.Instance.Data, &data))
			return data.Notes == notes
		})
		if len(s.Instance.Timeouts) != 0 || f.count("outbox") != 0 {
			f.Fatalf("got %+v, and %d in the outbox", s.Instance, f.count("outbox"))
		}
		entries := len(s.History.Items)
		for page := s.History; page.Next != ""; entries += len(page.Items) {
			page = must(f.ops.History(f.Context(), s.InstanceID, admin.Paging{After: page.Next}))
		}
		if entries != notes+1 {
			f.Fatalf("paged through %d entries", entries)
		}
	})
}

func TestADeletedInstanceLeavesItsDataOnRecordAndAMarkOnItsKeys(t *testing.T) {
	each(t, func(f *fixture) {
		f.Send(opstest.Opened{Case: "1"}, opstest.Opened{Case: "2"})
		one, two := f.story("1", "live").Instance, f.story("2", "live").Instance
		f.fails(f.ops.DeleteInstance(f.Context(), ada, one.ID, admin.Deletion{Revision: one.Revision + 1}), admin.ErrConflict, "has changed")
		f.ok(f.ops.DeleteInstance(f.Context(), ada, one.ID, admin.Deletion{Revision: one.Revision}))
		f.ok(f.ops.DeleteInstance(f.Context(), ada, two.ID, admin.Deletion{CloseKeys: true}))
		s := f.story("1", admin.DeletedStatus, "ada deleted")
		if a := must(f.ops.Action(f.Context(), s.Actions[0].ID)); a.Before.Body.Text != string(one.Data) || f.count("outbox") != 0 {
			f.Fatalf("got %+v, and %d in the outbox", a.Before, f.count("outbox"))
		}
		f.Send(opstest.Opened{Case: "1"}, opstest.Opened{Case: "2"})
		f.story("1", "It is live")
		f.story("2", "closed for good", "case.opened came late")
	})
}

func TestARefusedMessageIsShownAndCanBeRedirectedOrDiscarded(t *testing.T) {
	each(t, func(f *fixture) {
		f.Send(opstest.Opened{Case: "1", Notify: "bnak"}, opstest.Opened{Case: "2", Notify: "bnak"})
		one, two := f.story("1", "bank.pay cannot be sent to bnak"), f.story("2", "cannot be sent")
		all, elsewhere := must(f.ops.Refused(f.Context(), "payouts", admin.Paging{})), must(f.ops.Refused(f.Context(), "bank", admin.Paging{}))
		if e := must(f.ops.Status(f.Context())).Endpoints[1]; e.Refused.Count != 2 || !e.NeedsAttention() || len(all.Items) != 2 || len(elsewhere.Items) != 0 || len(one.Refused) != 1 {
			f.Fatalf("got %+v and %+v", e, all)
		}
		if o := must(f.ops.Outgoing(f.Context(), one.Refused[0].ID)); o.Content.Body.Text != `{"Case":"1"}` || o.InstanceID != one.InstanceID {
			f.Fatalf("got %+v", o)
		}
		f.fails(f.ops.Resend(f.Context(), ada, one.Instance.Timeouts[0].ID, ""), admin.ErrNotFound, "no message in the outbox")
		f.ok(f.ops.Resend(f.Context(), ada, one.Refused[0].ID, "bank"))
		f.story("1", `status "paid"`)
		f.ok(f.ops.DiscardOutgoing(f.Context(), ada, two.Refused[0].ID))
		if two = f.story("2", "ada discarded"); len(two.Refused) != 0 || must(f.ops.Action(f.Context(), two.Actions[0].ID)).Before.Body.Text != `{"Case":"2"}` {
			f.Fatalf("got %+v", two)
		}
	})
}

func TestStatusCountsAndAges(t *testing.T) {
	each(t, func(f *fixture) {
		began := f.clock.Now()
		f.BankIsDown.Store(true)
		f.Send(opstest.Opened{Case: "1"}, opstest.Approved{Case: "1"})
		f.parked(admin.Dead, 1)
		f.clock.Advance(10 * time.Minute)
		f.Send(opstest.Opened{Case: "2"}, opstest.Opened{Case: "3"}, opstest.Noted{Case: "4"})
		f.story("2", "live")
		f.story("3", "live")
		f.story("4", "held")
		rig.Until(f, "what was sent has left the outbox", func() bool { return f.count("outbox") == 0 })
		f.Stop()

		endpoints := must(f.ops.Status(f.Context())).Endpoints
		bank, payouts, later := endpoints[0], endpoints[1], began.Add(10*time.Minute)
		if bank.Dead != (admin.Count{Count: 1, Oldest: began}) || !bank.NeedsAttention() || payouts.NeedsAttention() ||
			payouts.Instances != (admin.Count{Count: 3, Oldest: began}) || payouts.Sagas[0].Held.Count != 1 ||
			payouts.Sagas[0].Statuses[0] != (admin.StatusCount{Status: "open", Count: admin.Count{Count: 2, Oldest: later}}) {
			f.Fatalf("got %+v", endpoints)
		}
		var total admin.Minute
		minutes := must(f.ops.Activity(f.Context(), "", time.Hour))
		for _, m := range minutes {
			total.Handled, total.Dead = total.Handled+m.Handled, total.Dead+m.Dead
		}
		if len(minutes) != 60 || minutes[59].Start != later || total.Handled != 4 || total.Dead != 1 {
			f.Fatalf("got %+v in %d minutes", total, len(minutes))
		}

		f.ok(f.ops.Retry(f.Context(), ada, f.parked(admin.Dead, 1)[0].ID))
		f.clock.Advance(25 * time.Hour)
		endpoints = must(f.ops.Status(f.Context())).Endpoints
		if endpoints[0].Overdue != (admin.Count{Count: 1, Oldest: later}) || endpoints[1].Overdue != (admin.Count{Count: 4, Oldest: later.Add(time.Hour)}) {
			f.Fatalf("with nothing running, got %+v", endpoints)
		}
		f.story("2", "check that payouts is running")
	})
}

func TestATimeoutThatItsInstanceWaitsForIsNotDiscarded(t *testing.T) {
	each(t, func(f *fixture) {
		f.BankIsDown.Store(true)
		f.Send(opstest.Opened{Case: "1"})
		id := f.story("1", "live").InstanceID
		f.clock.Advance(24 * time.Hour)
		dead := f.story("1", "case.overdue is a dead letter").Messages[0].ID
		f.fails(f.ops.Discard(f.Context(), ada, dead), admin.ErrConflict, "cancel the timeout first")
		if got := must(f.ops.DiscardAll(f.Context(), ada, must(f.ops.Select(f.Context(), admin.MessageFilter{})), admin.Bulk{})); got != (admin.Outcome{Selected: 1, Skipped: 1}) {
			f.Fatalf("got %+v", got)
		}
		rig.Until(f, "the timeout has left the outbox", func() bool { return f.count("outbox") == 0 })
		f.fails(f.ops.FireTimeout(f.Context(), ada, id, "deadline"), admin.ErrConflict, "fired already")
		f.ok(f.ops.CancelTimeout(f.Context(), ada, id, "deadline"))
		f.ok(f.ops.Discard(f.Context(), ada, dead))
	})
}
