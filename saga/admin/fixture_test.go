package admin_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var ada = admin.Actor{Name: "ada", Note: "incident 7"}

// A fixture is a running system and an operator, who has a connection pool of her own.
type fixture struct {
	*testing.T
	*opstest.System
	ops   *admin.Client
	store *persistence.Store
	clock *storetest.Clock
}

func start(t *testing.T, address string, more ...handler.Handler) *fixture {
	f := &fixture{T: t, clock: &storetest.Clock{}}
	f.store = storetest.Open(t, address, f.clock)
	f.ops = admin.New(f.store)
	f.System = opstest.Start(t, storetest.Open(t, address, f.clock), more...)
	return f
}

func each(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) { test(start(t, address)) })
}

// must is for calls that fail only if the code is broken. The panic shows where.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) ok(err error) {
	f.Helper()
	rig.Must(f, err)
}

func (f *fixture) fails(err, kind error, words string) {
	f.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		f.Fatalf("got error %v, want %q with %q", err, kind, words)
	}
}

// story waits until the key's one story has a verdict with all the words.
func (f *fixture) story(key string, words ...string) (s admin.Story) {
	f.Helper()
	defer func() {
		if f.Failed() {
			f.Logf("the verdict is %q", s.Verdict)
		}
	}()
	rig.Until(f, "the verdict on "+key+" says "+strings.Join(words, ", "), func() bool {
		found := must(f.ops.Find(f.Context(), key))
		if len(found.Stories) != 1 {
			return false
		}
		s = found.Stories[0]
		for _, word := range words {
			if !strings.Contains(strings.Join(s.Verdict, " "), word) {
				return false
			}
		}
		return true
	})
	return s
}

// parked waits until exactly n messages are in the state.
func (f *fixture) parked(state admin.State, n int) (all []admin.Message) {
	f.Helper()
	rig.Until(f, "enough messages are "+string(state), func() bool {
		all = must(f.ops.Messages(f.Context(), admin.MessageFilter{State: state}, admin.Paging{Limit: admin.MaxLimit})).Items
		return len(all) == n
	})
	return all
}

func (f *fixture) actions() []admin.Action {
	return must(f.ops.Actions(f.Context(), "", admin.Paging{})).Items
}

func (f *fixture) count(table string) (n int) {
	f.Helper()
	f.ok(f.store.DB().Raw("SELECT count(*) FROM sagabus_" + table).Scan(&n).Error)
	return n
}
