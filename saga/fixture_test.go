package saga_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The tests' saga notes each message's Note, and then does what the test's script says for it.
type account struct {
	ID, Alias string
	Notes     []string
}

type (
	open    struct{ ID, Note string }
	post    struct{ ID, Note string }
	byAlias struct{ Alias, Note string }
	tick    struct{ Note string }
	said    struct{ Note string }
)

func (open) MessageName() string    { return "open" }
func (post) MessageName() string    { return "post" }
func (byAlias) MessageName() string { return "by-alias" }
func (tick) MessageName() string    { return "tick" }
func (said) MessageName() string    { return "said" }

type (
	instance = saga.Instance[account]
	script   map[string]func(ctx context.Context, s *instance) error
)

var (
	accountID = correlation.NewKey("id", func(a *account) *string { return &a.ID })
	alias     = correlation.NewKey("alias", func(a *account) *string { return &a.Alias })
	errBoom   = errors.New("boom")
	once      = handler.Config{Retry: handler.Retry{Attempts: 1}}
)

func (sc script) note(ctx context.Context, s *instance, note string) error {
	s.Data.Notes = append(s.Data.Notes, note)
	if do := sc[note]; do != nil {
		return do(ctx, s)
	}
	return nil
}

func (sc script) define(name string, more ...saga.Part[account]) *saga.Definition[account] {
	return saga.Define(name, append(more,
		saga.InitiatedBy(correlation.By(accountID, func(m open) string { return m.ID }),
			func(ctx context.Context, s *instance, m open) error { return sc.note(ctx, s, m.Note) }),
		saga.HandledBy(correlation.By(accountID, func(m post) string { return m.ID }),
			func(ctx context.Context, s *instance, m post) error { return sc.note(ctx, s, m.Note) }),
		saga.HandledBy(correlation.By(alias, func(m byAlias) string { return m.Alias }),
			func(ctx context.Context, s *instance, m byAlias) error { return sc.note(ctx, s, m.Note) }),
		saga.OnTimeout(func(ctx context.Context, s *instance, m tick) error { return sc.note(ctx, s, m.Note) }),
	)...)
}

func (sc script) saga(more ...saga.Part[account]) *saga.Definition[account] {
	return sc.define("account", more...)
}

// do makes a script's step of something that cannot fail.
func do(step func(s *instance)) func(context.Context, *instance) error {
	return func(_ context.Context, s *instance) error {
		step(s)
		return nil
	}
}

var (
	complete = do((*instance).MarkAsComplete)
	fail     = func(context.Context, *instance) error { return errBoom }
)

func pass(g *rig.Gate) func(context.Context, *instance) error {
	return func(ctx context.Context, _ *instance) error { return g.Pass(ctx) }
}

func setAlias(value string) func(context.Context, *instance) error {
	return do(func(s *instance) { s.Data.Alias = value })
}

func setTimeout(name string, after time.Duration, note string) func(context.Context, *instance) error {
	return do(func(s *instance) { s.SetTimeout(name, after, tick{note}) })
}

// notes returns nil if there is no such instance.
func notes(t *testing.T, w *rig.World, id string) []string {
	t.Helper()
	return notesOf(t, script{}.saga().In(w.Store, rig.Queue), id)
}

func notesOf(t *testing.T, instances saga.Instances[account], id string) []string {
	t.Helper()
	found, err := instances.Find(t.Context(), accountID.Is(id))
	if errors.Is(err, saga.ErrNotFound) {
		return nil
	}
	rig.Must(t, err)
	return found.Data.Notes
}

func list(items ...string) []string { return items }

type entry struct{ Note string }

func withLedger(t *testing.T, w *rig.World) {
	t.Helper()
	rig.Must(t, w.Store.DB().AutoMigrate(&entry{}))
}

func book(ctx context.Context, note string) error { return handler.DB(ctx).Create(&entry{note}).Error }
