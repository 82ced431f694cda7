// Package rebus_test checks, through the public API, that the bus serves what users of Rebus rely
// on, reads what Rebus writes, and holds up where other saga libraries have failed.
package rebus_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/saga/sagatest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	Opened   struct{ Case, Ref string }
	Noted    struct{ Case, Text string }
	Referred struct{ Ref, Text string }
	Ended    struct{ Case string }
	Due      struct{ Text string }
	Ask      struct{ Text string }
	Answer   struct{ Text string }
	Done     struct{ Text string }
)

func (Opened) MessageName() string   { return "opened" }
func (Noted) MessageName() string    { return "noted" }
func (Referred) MessageName() string { return "referred" }
func (Ended) MessageName() string    { return "ended" }
func (Due) MessageName() string      { return "due" }
func (Ask) MessageName() string      { return "ask" }
func (Answer) MessageName() string   { return "answer" }
func (Done) MessageName() string     { return "done" }

// OfCase is a message that names its case.
type OfCase interface {
	handler.Message
	CaseID() string
}

func (m Opened) CaseID() string { return m.Case }
func (m Noted) CaseID() string  { return m.Case }
func (m Ended) CaseID() string  { return m.Case }

type Case struct {
	ID, Ref string
	Notes   []string
}

type instance = *saga.Instance[Case]

var (
	caseID = correlation.NewKey("case-id", func(c *Case) *string { return &c.ID })
	ref    = correlation.NewKey("ref", func(c *Case) *string { return &c.Ref })
	byRef  = correlation.By(ref, func(m Referred) string { return m.Ref })

	errBroken = errors.New("broken on purpose")
)

// step makes a saga's handler of a function that needs no context and cannot fail.
func step[D any, M handler.Message](do func(*saga.Instance[D], M)) func(context.Context, *saga.Instance[D], M) error {
	return func(_ context.Context, s *saga.Instance[D], m M) error {
		do(s, m)
		return nil
	}
}

func plain[M handler.Message](do func(*handler.Scope, M), options ...handler.Option) handler.Handler {
	return handler.Handle(func(_ context.Context, s *handler.Scope, m M) error {
		do(s, m)
		return nil
	}, options...)
}

func byCase[M OfCase]() correlation.Rule[Case, M] {
	return correlation.By(caseID, func(m M) string { return m.CaseID() })
}

func starts[M OfCase](do func(instance, M)) saga.Part[Case] {
	return saga.InitiatedBy(byCase[M](), step(do))
}

func handles[M OfCase](do func(instance, M)) saga.Part[Case] {
	return saga.HandledBy(byCase[M](), step(do))
}

func note(s instance, text string) { s.Data.Notes = append(s.Data.Notes, text) }

var (
	opens     = starts(func(s instance, m Opened) { s.Data.Ref = m.Ref })
	notes     = handles(func(s instance, m Noted) { note(s, m.Text) })
	refers    = saga.HandledBy(byRef, step(func(s instance, m Referred) { note(s, m.Text) }))
	completes = handles(func(s instance, m Ended) {
		s.Publish(Done{m.Case})
		s.MarkAsComplete()
	})

	cases = saga.Define("cases", opens, notes, refers, completes)
)

// A Line is a row of the application's own table.
type Line struct{ Text string }

func write(ctx context.Context, text string) error { return handler.DB(ctx).Create(&Line{text}).Error }

func lines(t *testing.T, db *gorm.DB) (texts []string) {
	t.Helper()
	must(t, db.Model(&Line{}).Order("text").Pluck("text", &texts).Error)
	return texts
}

// onEachDatabase gives the test a fixture with no endpoint yet, and a table of lines.
func onEachDatabase(t *testing.T, test func(*testing.T, *sagatest.Fixture)) {
	t.Helper()
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		db := storetest.OpenDB(t, address)
		must(t, db.AutoMigrate(&Line{}))
		test(t, sagatest.NewOn(t, db))
	})
}

// dataOf returns the data of a saga's live instances, oldest first.
func dataOf[D any](f *sagatest.Fixture, definition *saga.Definition[D]) (data []D) {
	for _, snapshot := range sagatest.Instances(f, definition).All() {
		data = append(data, snapshot.Data)
	}
	return data
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[V any](t *testing.T, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func says(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Fatalf("%q does not say %q", text, want)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one that says %q", want)
	}
	says(t, err.Error(), want)
}
