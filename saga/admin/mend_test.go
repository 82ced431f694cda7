package admin_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/transport"
)

func packed(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return b.Bytes()
}

func TestAnEditReplacesAPackedBodyAndItsRecordKeepsTheOld(t *testing.T) {
	each(t, func(f *fixture) {
		f.SendRaw("m", "case.opened", packed(`{"Case": 123}`), transport.HeaderContentEncoding, "gzip")
		m := must(f.ops.Message(f.Context(), f.parked(admin.Dead, 1)[0].ID))
		if m.Content.Body.Text != `{"Case": 123}` {
			f.Fatalf("got %+v", m.Content)
		}
		edit := func(e admin.Edit) error { return f.ops.Edit(f.Context(), ada, m.ID, e) }
		f.fails(edit(admin.Edit{}), admin.ErrInvalid, "changes nothing")
		f.fails(edit(admin.Edit{Body: []byte{}}), admin.ErrInvalid, "empty")
		f.fails(edit(admin.Edit{Body: []byte("{\n\"Case\": \"1\",\n}")}), admin.ErrInvalid, "line 3")
		f.fails(edit(admin.Edit{Body: []byte("{\"Case\": \"\xe9\"}")}), admin.ErrInvalid, "not valid UTF-8")
		f.fails(edit(admin.Edit{Body: make([]byte, transport.MaxBodySize+1)}), admin.ErrInvalid, "8 MiB")
		f.fails(edit(admin.Edit{Headers: map[string]string{transport.HeaderID: "other"}}), admin.ErrInvalid, "twice")
		f.fails(edit(admin.Edit{Body: []byte("{}"), Revision: m.Revision + 1}), admin.ErrConflict, "has changed")
		if got := f.actions(); len(got) != 0 {
			f.Fatalf("refused edits left records: %+v", got)
		}

		utf16 := []byte{0xff, 0xfe}
		for _, c := range []byte("{\"Case\": \"123\"}\r\n") {
			utf16 = append(utf16, c, 0)
		}
		f.ok(edit(admin.Edit{Body: utf16, Revision: m.Revision}))
		f.story("123", "live")
		if a := must(f.ops.Action(f.Context(), f.actions()[0].ID)); a.Kind != admin.KindEdit || a.Before.Body.Text != `{"Case": 123}` {
			f.Fatalf("got %+v", a)
		}
		f.SendRaw("n", "case.noted", packed(`{"Case":"123"}`), transport.HeaderContentEncoding, "gzip")
		rig.Until(f, "history shows the body unpacked", func() bool { return f.story("123").History.Items[0].Body.Text == `{"Case":"123"}` })
	})
}

func TestAnEditSetsAMissingTypeAndMovesAHeldMessage(t *testing.T) {
	each(t, func(f *fixture) {
		f.SendRaw("m", "", []byte(`{"Case": "123"}`))
		f.Send(opstest.Noted{Case: "132"})
		f.ok(f.ops.Edit(f.Context(), ada, f.parked(admin.Dead, 1)[0].ID, admin.Edit{Headers: map[string]string{transport.HeaderType: "case.opened"}}))
		f.story("123", "live")
		f.ok(f.ops.Edit(f.Context(), ada, f.parked(admin.Held, 1)[0].ID, admin.Edit{Body: []byte(`{"Case": "123"}`)}))
		rig.Until(f, "the note arrives", func() bool { return string(f.story("123").Instance.Data) == `{"ID":"123","Notes":1}` })
		rig.Equal(f, "parked messages", f.count("parked"), 0)
	})
}

func TestADiscardKeepsTheBodyAndCommitsOnlyWithItsRecord(t *testing.T) {
	each(t, func(f *fixture) {
		f.SendRaw("m", "case.opened", []byte("\xff\x00\x01"))
		id := f.parked(admin.Dead, 1)[0].ID
		f.fails(f.ops.Discard(f.Context(), admin.Actor{Name: " "}, id), admin.ErrInvalid, "name")
		f.fails(f.ops.Discard(f.Context(), ada, "m"), admin.ErrInvalid, "UUID")
		f.ok(f.store.DB().Exec("ALTER TABLE sagabus_audit RENAME TO away").Error)
		if err := f.ops.Discard(f.Context(), ada, id); err == nil || f.count("parked") != 1 {
			f.Fatalf("with no record, got %v and %d parked", err, f.count("parked"))
		}
		f.ok(f.store.DB().Exec("ALTER TABLE away RENAME TO sagabus_audit").Error)
		f.ok(f.ops.Discard(f.Context(), ada, id))
		f.fails(f.ops.Retry(f.Context(), ada, id), admin.ErrNotFound, id)
		a := must(f.ops.Action(f.Context(), must(f.ops.Find(f.Context(), id)).Actions[0].ID))
		if string(a.Before.Body.Binary) != "\xff\x00\x01" || a.Before.Headers[transport.HeaderID] != "m" {
			f.Fatalf("got %+v", a.Before)
		}
	})
}

type chore struct{ N int }

func (chore) MessageName() string { return "chore" }

// chores is a handler that fails until it is mended, and then writes a row for each message.
type chores struct {
	*fixture
	mended atomic.Bool
	during func()
}

func eachWithChores(t *testing.T, n int, test func(c *chores)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		c := &chores{during: func() {}}
		c.fixture = start(t, address, handler.Handle(func(ctx context.Context, _ *handler.Scope, m chore) error {
			if !c.mended.Load() {
				return fmt.Errorf("chore %d is %s", m.N, []string{"even", "odd"}[m.N%2])
			}
			c.during()
			return handler.DB(ctx).Exec("INSERT INTO sagabus_done VALUES (?)", m.N).Error
		}))
		c.ok(c.store.DB().Exec("CREATE TABLE sagabus_done (n integer)").Error)
		for i := range n {
			c.Send(chore{i})
		}
		c.parked(admin.Dead, n)
		test(c)
	})
}

func (c *chores) done() (all []int) {
	c.ok(c.store.DB().Raw("SELECT n FROM sagabus_done ORDER BY n").Scan(&all).Error)
	return all
}

func TestAPacedRetryOfOneCauseGoesOnInOrderAfterTheCallHasReturned(t *testing.T) {
	eachWithChores(t, 10, func(c *chores) {
		causes := must(c.ops.Causes(c.Context(), admin.MessageFilter{}))
		odd := causes[slices.IndexFunc(causes, func(c admin.Cause) bool { return c.Text == "chore … is odd" })]
		selection := must(c.ops.Select(c.Context(), admin.MessageFilter{Cause: odd.ID}))
		if len(causes) != 2 || odd.Count.Count != 5 || selection.Len() != 5 {
			c.Fatalf("selected %d of %+v", selection.Len(), causes)
		}
		for _, pace := range []float64{-1, math.NaN(), 1e-30} {
			_, err := c.ops.RetryAll(c.Context(), ada, selection, admin.Bulk{PerSecond: pace})
			c.fails(err, admin.ErrInvalid, "pace")
		}
		c.mended.Store(true)
		outcome := must(c.ops.RetryAll(c.Context(), ada, selection, admin.Bulk{PerSecond: 0.5}))
		if outcome.Done != 5 || outcome.LastDue != c.clock.Now().Add(8*time.Second) {
			c.Fatalf("got %+v", outcome)
		}
		c.clock.Advance(3 * time.Second)
		if c.parked(admin.Retrying, 3); !slices.Equal(c.done(), []int{1, 3}) {
			c.Fatalf("after 3 seconds, %v are done", c.done())
		}
		c.clock.Advance(5 * time.Second)
		c.parked(admin.Retrying, 0)
		c.parked(admin.Dead, 5)
		parts := must(c.ops.Actions(c.Context(), outcome.ActionID, admin.Paging{})).Items
		if whole := c.actions(); len(whole) != 1 || whole[0].Count != 5 || len(parts) != 5 {
			c.Fatalf("got %+v with %d parts", whole, len(parts))
		}
	})
}

func TestOperatorsWhoRaceTakeEachMessageOnce(t *testing.T) {
	const n = 300
	eachWithChores(t, n, func(c *chores) {
		c.mended.Store(true)
		selection := must(c.ops.Select(c.Context(), admin.MessageFilter{}))
		var outcomes [3]admin.Outcome
		var racing sync.WaitGroup
		for i, act := range []func(context.Context, admin.Actor, *admin.Selection, admin.Bulk) (admin.Outcome, error){c.ops.DiscardAll, c.ops.RetryAll, c.ops.RetryAll} {
			racing.Go(func() { outcomes[i] = must(act(c.Context(), ada, selection, admin.Bulk{})) })
		}
		racing.Wait()
		c.parked(admin.Retrying, 0)
		done, retried := c.done(), outcomes[1].Done+outcomes[2].Done
		if outcomes[0].Done+retried != n || len(done) != retried || len(slices.Compact(done)) != retried || c.count("audit WHERE part_of IS NOT NULL") != n {
			c.Fatalf("%d handled after %+v", len(done), outcomes)
		}
	})
}

func TestABulkActionTakesOnlyWhatWasSelectedAndStopsCleanly(t *testing.T) {
	eachWithChores(t, 300, func(c *chores) {
		selection := must(c.ops.Select(c.Context(), admin.MessageFilter{Type: "chore"}))
		c.Send(chore{300})
		c.parked(admin.Dead, 301)
		ctx, cancel := context.WithCancel(c.Context())
		first, err := c.ops.DiscardAll(ctx, ada, selection, admin.Bulk{Progress: func(admin.Outcome) { cancel() }})
		if !errors.Is(err, context.Canceled) || first.Done == 0 || first.Done != 301-c.count("parked") || c.actions()[0].Count != int64(first.Done) {
			c.Fatalf("got %+v and %v", first, err)
		}
		if rest := must(c.ops.DiscardAll(c.Context(), ada, selection, admin.Bulk{})); rest.Done != 300-first.Done || rest.Skipped != first.Done {
			c.Fatalf("got %+v after %+v", rest, first)
		}
		if left := c.parked(admin.Dead, 1)[0]; left.Headline() != "chore 300 is even" {
			c.Fatalf("left %+v", left)
		}
	})
}

func TestAMessageThatIsBeingHandledIsLeftAlone(t *testing.T) {
	eachWithChores(t, 1, func(c *chores) {
		entered, leave := make(chan struct{}), make(chan struct{})
		c.during = func() {
			close(entered)
			<-leave
		}
		c.mended.Store(true)
		id := c.parked(admin.Dead, 1)[0].ID
		c.ok(c.ops.Retry(c.Context(), ada, id))
		<-entered
		retry, discard := c.ops.Retry(c.Context(), ada, id), c.ops.Discard(c.Context(), ada, id)
		close(leave)
		c.fails(retry, admin.ErrConflict, "being handled")
		c.fails(discard, admin.ErrConflict, "being handled")
		if c.parked(admin.Retrying, 0); len(c.done()) != 1 {
			c.Fatalf("got %v", c.done())
		}
	})
}

func TestMessagesAreFilteredAndPaged(t *testing.T) {
	eachWithChores(t, 12, func(c *chores) {
		seen := map[string]bool{}
		for paging := (admin.Paging{Limit: 5}); ; {
			page := must(c.ops.Messages(c.Context(), admin.MessageFilter{}, paging))
			for _, m := range page.Items {
				seen[m.ID] = true
			}
			if paging.After = page.Next; page.Next == "" {
				break
			}
		}
		if len(seen) != 12 {
			c.Fatalf("paged through %d", len(seen))
		}
		now := c.clock.Now()
		for filter, want := range map[admin.MessageFilter]int{
			{Endpoint: "payouts", Type: "chore"}: 12, {Endpoint: "bank"}: 0, {Saga: "payout"}: 0, {Type: "\x00\xff"}: 0, {Cause: "none"}: 0,
			{Contains: `"N":1`}: 3, {Contains: "is odd"}: 6, {ParkedBy: now}: 12, {ParkedBy: now.Add(-time.Second)}: 0, {ParkedAfter: now}: 0,
		} {
			if got := must(c.ops.Select(c.Context(), filter)).Len(); got != want {
				c.Errorf("%+v picks %d, want %d", filter, got, want)
			}
		}
		_, err := c.ops.Messages(c.Context(), admin.MessageFilter{State: "ded"}, admin.Paging{})
		c.fails(err, admin.ErrInvalid, "use dead")
		_, err = c.ops.Messages(c.Context(), admin.MessageFilter{}, admin.Paging{After: "x"})
		c.fails(err, admin.ErrInvalid, "page")
		_, err = c.ops.Messages(c.Context(), admin.MessageFilter{}, admin.Paging{Limit: admin.MaxLimit + 1})
		c.fails(err, admin.ErrInvalid, strconv.Itoa(admin.MaxLimit))
	})
}

func TestAPacedRetryThatIsHeldUpMakesNoBurst(t *testing.T) {
	eachWithChores(t, 300, func(c *chores) {
		c.Stop()
		var first int
		var resumed time.Time
		stall := func(o admin.Outcome) {
			if first == 0 {
				c.clock.Advance(time.Hour)
				first, resumed = o.Done, c.clock.Now()
			}
		}
		outcome := must(c.ops.RetryAll(c.Context(), ada, must(c.ops.Select(c.Context(), admin.MessageFilter{})), admin.Bulk{PerSecond: 1, Progress: stall}))
		if want := resumed.Add(time.Duration(299-first) * time.Second); outcome.LastDue != want {
			c.Fatalf("the last is due at %s, want %s", outcome.LastDue, want)
		}
	})
}
