package admin_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestAStoryShowsADeadLetterAtAnotherEndpointAndARetryMendsIt(t *testing.T) {
	each(t, func(f *fixture) {
		f.BankIsDown.Store(true)
		f.Send(opstest.Opened{Case: "123"}, opstest.Approved{Case: "123"}, opstest.Opened{Case: "1234"})
		s := f.story(" 123\n", `live with status "paying"`, `bank.pay is a dead letter at bank: pay case "123": the bank is down`, "timeout deadline is due at 2030-01-02")
		if string(s.Instance.Data) != `{"ID":"123","Notes":0}` || len(s.History.Items) != 2 || s.History.Items[0].Sent[0].Queue != "bank" || !s.KeepsHistory {
			f.Fatalf("got %+v", s)
		}
		if byID := f.story(strings.ToUpper(s.InstanceID)); byID.Key != s.Key || byID.MessageCount != 1 {
			f.Fatalf("by its id, got %+v", byID)
		}
		for _, id := range []string{s.Messages[0].ID, s.Messages[0].MessageID} {
			if found := must(f.ops.Find(f.Context(), id)); len(found.Messages) != 1 {
				f.Fatalf("by %s, got %+v", id, found)
			}
		}

		f.BankIsDown.Store(false)
		f.ok(f.ops.Retry(f.Context(), ada, s.Messages[0].ID))
		s = f.story("123", `with status "paid"`, "closed for good")
		if s.Instance != nil || s.MessageCount != 0 || len(s.Actions) != 1 || s.Actions[0].By != ada || !s.History.Items[0].Ended {
			f.Fatalf("got %+v", s)
		}
		if byID := must(f.ops.Story(f.Context(), s.InstanceID)); *byID.Ending != *s.Ending || byID.Saga != "payout" {
			f.Fatalf("by its id, got %+v", byID)
		}
		f.Send(opstest.Approved{Case: "123"})
		f.story("123", "case.approved came late")
	})
}

func TestAStoryShowsAHeldMessageAlsoOnceItIsDeadAndItsKeyHasExpired(t *testing.T) {
	each(t, func(f *fixture) {
		f.Send(opstest.Approved{Case: "123"})
		f.story("123", "No instance has this key", "case.approved came early, and is held until 2030-01-01 01:00")
		f.clock.Advance(2 * time.Hour)
		f.story("123", "dead letter at payouts: no instance took its key")
		f.ok(f.store.DB().Exec("DELETE FROM sagabus_keys").Error)
		s := f.story("123", "dead letter")
		f.ok(f.ops.Discard(f.Context(), ada, s.Messages[0].ID))
		f.story("123", "ada discarded")
	})
}

func TestFindShowsAnUnreadableMessageThatMentionsTheKey(t *testing.T) {
	each(t, func(f *fixture) {
		f.SendRaw("a", "case.approved", []byte(`{"Case": 123}`))
		f.SendRaw("b", "case.approved", []byte(`{"Case": 41235}`))
		f.SendRaw("c", "case.approved", []byte("\xff\x00"))
		f.parked(admin.Dead, 3)
		if found := must(f.ops.Find(f.Context(), "123")); len(found.Mentions) != 1 || found.Mentions[0].MessageID != "a" {
			f.Fatalf("got %+v", found)
		}
		for _, text := range []string{"12", "%", "' OR 1=1 --", "a\x00\xff", uuid.NewString(), uuid.Nil.String(), "null"} {
			if found := must(f.ops.Find(f.Context(), text)); !found.IsEmpty() {
				f.Errorf("%q found %+v", text, found)
			}
		}
		_, err := f.ops.Find(f.Context(), " ")
		f.fails(err, admin.ErrInvalid, "give a key")
		_, err = f.ops.Story(f.Context(), uuid.NewString())
		f.fails(err, admin.ErrNotFound, "no instance")
	})
}

type seat struct {
	Hall string
	Row  int
}

type booked struct {
	Seat   seat
	Ticket uuid.UUID
}

func (booked) MessageName() string { return "booked" }

func TestFindTakesKeysAsPeopleTypeThemAlsoOfASagaThatNoLongerRuns(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		bySeat := correlation.NewKey("seat", func(b *booked) *seat { return &b.Seat })
		f := start(t, address, saga.Define("booking",
			saga.IndexedBy(correlation.NewKey("ticket", func(b *booked) *uuid.UUID { return &b.Ticket })),
			saga.InitiatedBy(correlation.By(bySeat, func(m booked) seat { return m.Seat }), func(_ context.Context, s *saga.Instance[booked], m booked) error {
				s.Data = m
				return nil
			})))
		ticket := uuid.New()
		f.Send(booked{seat{"A&B", 7}, ticket})
		f.story(`["A&B", 7]`, "only a new message can move it on")
		f.Stop()
		f.ok(f.store.DB().Exec("DELETE FROM sagabus_endpoints").Error)
		if s := f.story("{" + strings.ToUpper(ticket.String()) + "}"); s.Key.Name != "ticket" {
			t.Fatalf("got %+v", s)
		}
		if s := must(f.ops.Status(t.Context())).Endpoints[0].Sagas[0]; !s.Retired || s.Instances.Count != 1 {
			t.Fatalf("got %+v", s)
		}
	})
}
