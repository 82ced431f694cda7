package rebus_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

// The types of a later build.
type (
	// Matter is Case under another name, with one more field.
	Matter struct {
		ID, Ref, Owner string
		Notes          []string
	}
	// Digest is version 2 of Case.
	Digest struct{ ID, Notes string }

	Remarked struct{ Case, Text string }
	Alarm    struct{ Text string }
	Reminder struct{ Text string }
)

func (Remarked) MessageName() string   { return "remarked" }
func (Remarked) FormerNames() []string { return []string{"noted"} }
func (Alarm) MessageName() string      { return "due" }
func (Reminder) MessageName() string   { return "reminder" }
func (Reminder) FormerNames() []string { return []string{"due"} }

var (
	matterID = correlation.NewKey("case-id", func(m *Matter) *string { return &m.ID })
	owns     = saga.InitiatedBy(correlation.By(matterID, Opened.CaseID), step(func(s *saga.Instance[Matter], m Opened) { s.Data.Owner = m.Ref }))

	digestID = correlation.NewKey("case-id", func(d *Digest) *string { return &d.ID })
	digests  = saga.Define("cases",
		saga.InitiatedBy(correlation.By(digestID, Opened.CaseID), step(func(*saga.Instance[Digest], Opened) {})),
		saga.HandledBy(correlation.By(digestID, Noted.CaseID), step(func(s *saga.Instance[Digest], m Noted) { s.Data.Notes += m.Text })),
	).Upgrades(saga.Upgrade(func(old Case) (Digest, error) { return Digest{old.ID, strings.Join(old.Notes, "")}, nil }))
)

func noteMatter(s *saga.Instance[Matter], text string) { s.Data.Notes = append(s.Data.Notes, text) }

func TestRenamingGoTypesOrphansNoInstanceAndNoTimeout(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, reminders)
		f.Deliver(Opened{"a", "pending"})
		renamed := saga.Define("cases", owns, saga.OnTimeout(step(func(s *saga.Instance[Matter], m Alarm) { noteMatter(s, m.Text) })))
		f.Start(handler.Config{}, renamed)
		f.Deliver(Opened{"a", "ann"})
		f.Advance(time.Hour)
		equal(t, dataOf(f, renamed), []Matter{{ID: "a", Owner: "ann", Notes: []string{"pending"}}})
	})
}

func TestARenamedMessageStillArrivesUnderItsFormerName(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, reminders)
		f.Deliver(Opened{"a", "timeout"})
		renamed := saga.Define("cases", owns,
			saga.HandledBy(correlation.By(matterID, func(m Remarked) string { return m.Case }), step(func(s *saga.Instance[Matter], m Remarked) { noteMatter(s, m.Text) })),
			saga.OnTimeout(step(func(s *saga.Instance[Matter], m Reminder) { noteMatter(s, m.Text) })))
		f.Start(handler.Config{}, renamed)
		f.Deliver(Noted{"a", "old"})
		f.Deliver(Remarked{"a", "new"})
		f.Advance(time.Hour)
		equal(t, dataOf(f, renamed), []Matter{{ID: "a", Notes: []string{"old", "new", "timeout"}}})
	})
}

func TestAnOldBuildKeepsAFieldAndAKeyThatItDoesNotKnow(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		owner := correlation.NewKey("owner", func(m *Matter) *string { return &m.Owner })
		newer := saga.Define("cases", owns, saga.IndexedBy(owner))
		f.Start(handler.Config{}, newer)
		f.Deliver(Opened{"a", "ann"})
		f.Start(handler.Config{}, cases)
		f.Deliver(Noted{"a", "old"})
		found, err := newer.In(f.Store(), sagatest.Queue).Find(t.Context(), owner.Is("ann"))
		must(t, err)
		equal(t, found.Data, Matter{ID: "a", Owner: "ann", Notes: []string{"old"}})
	})
}

func TestReindexMakesStoredInstancesAnswerToAnAddedKey(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, saga.Define("cases", opens))
		for _, m := range []Opened{{"a", "r"}, {"b", "s"}, {"unset", ""}} {
			f.Deliver(m)
		}
		f.Start(handler.Config{}, cases)
		f.Deliver(Referred{"r", "held"})
		sagatest.Held[Referred](f).One()
		for _, want := range []int{2, 0} {
			changed, err := cases.In(f.Store(), sagatest.Queue).Reindex(t.Context())
			must(t, err)
			equal(t, changed, want)
		}
		f.Deliver(Referred{"s", "found"})
		equal(t, dataOf(f, cases), []Case{{"a", "r", []string{"held"}}, {"b", "s", []string{"found"}}, {ID: "unset"}})
	})
}

func TestARollbackLeavesNewerDataAndMessagesForTheNextRelease(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		old := []handler.Handler{saga.Define("cases", opens, notes)}
		newer := []handler.Handler{digests, answers}
		f.Start(handler.Config{}, old...)
		for _, m := range []handler.Message{Opened{Case: "a"}, Opened{Case: "untouched"}, Noted{"a", "1"}} {
			f.Deliver(m)
		}
		f.Start(handler.Config{}, newer...)
		f.Deliver(Noted{"a", "2"})

		f.Start(handler.Config{}, old...)
		for _, m := range []handler.Message{Noted{"a", "3"}, Ask{}, Noted{"untouched", "x"}} {
			f.Deliver(m)
		}
		f.Advance(10 * time.Minute)
		sagatest.Retrying[handler.Message](f).Are(Noted{"a", "3"}, Ask{})
		equal(t, sagatest.Retrying[Noted](f).One().Attempts, 0)

		f.Start(handler.Config{}, newer...)
		f.Advance(time.Minute)
		equal(t, dataOf(f, digests), []Digest{{"a", "123"}, {"untouched", "x"}})
		sagatest.Sent[Answer](f).One()
	})
}

func TestNewerDataThatNoBuildComesForIsLeftWhole(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *sagatest.Fixture) {
		f.Start(handler.Config{}, digests)
		sagatest.Seed(f, digests, Digest{"a", "kept"})
		f.Start(handler.Config{DeployWait: time.Minute}, cases)
		f.Deliver(Noted{"a", "x"})
		f.Advance(time.Minute)
		says(t, sagatest.Dead[Noted](f).One().Reason, "version 2")
		equal(t, dataOf(f, digests), []Digest{{"a", "kept"}})
	})
}

func TestTwoBuildsSideBySideLoseAndKillNothing(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *cluster) {
		const instances, each = 10, 6
		config := handler.Config{Prefetch: 4}
		old := c.start(config, saga.Define("cases", opens, notes))
		for i := range instances {
			c.send(Opened{Case: fmt.Sprint(i)})
		}
		c.send(Ask{"before"})
		c.settle()
		equal(t, old.Stats().Postponed, 1)

		c.start(config, digests, plain(func(s *handler.Scope, m Ask) { s.Publish(Done(m)) }))
		for i := range instances * each {
			c.send(Noted{fmt.Sprint(i % instances), "+"})
			c.send(Ask{})
		}
		c.settle()
		c.clock.Advance(time.Second)
		c.settle()
		c.blameless()
		old.stop()
		c.clock.Advance(time.Minute)
		c.settle()
		c.blameless()
		equal(t, len(c.bodies(Done{})), 1+instances*each)
		for i := range instances {
			found, err := digests.In(c.store, queue).Find(c.ctx, digestID.Is(fmt.Sprint(i)))
			must(t, err)
			equal(t, found.Data.Notes, strings.Repeat("+", each))
		}
	})
}
