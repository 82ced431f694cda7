package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A shell runs sagactl with SAGABUS_STORE set.
type shell struct {
	testing.TB
	store, stdin string
	terminal     bool
}

func nameOf(args []string) string { return strings.Join(args, " ") }

func (s shell) run(args ...string) (code int, stdout, stderr string) {
	var out, complaints strings.Builder
	code = run(s.Context(), args, environment{
		stdin: strings.NewReader(s.stdin), stdout: &out, stderr: &complaints, interactive: s.terminal, onScreen: s.terminal,
		getenv: func(name string) string { return map[string]string{"SAGABUS_STORE": s.store}[name] },
	})
	return code, out.String(), complaints.String()
}

// typing returns a shell on a terminal, at which the user answers so.
func (s shell) typing(answer string) shell {
	s.stdin, s.terminal = answer, true
	return s
}

// exits returns all that the command printed.
func (s shell) exits(want int, args ...string) output {
	s.Helper()
	code, stdout, stderr := s.run(args...)
	if code != want {
		s.Fatalf("sagactl %s: exit code %d, want %d\n%s%s", nameOf(args), code, want, stdout, stderr)
	}
	return output{s, stdout + stderr}
}

func (s shell) ok(args ...string) output {
	s.Helper()
	return s.exits(0, args...)
}

// until runs the command until it prints the words, however they are spaced.
func (s shell) until(words string, args ...string) (o output) {
	s.Helper()
	rig.Until(s, "sagactl "+nameOf(args)+" says "+words, func() bool {
		_, stdout, _ := s.run(args...)
		o = output{s, stdout}
		return o.says(words)
	})
	return o
}

type output struct {
	testing.TB
	text string
}

func (o output) says(words string) bool {
	return strings.Contains(strings.Join(strings.Fields(o.text), " "), words)
}

func (o output) has(all ...string) output {
	o.Helper()
	for _, words := range all {
		if !o.says(words) {
			o.Fatalf("want %q in:\n%s", words, o.text)
		}
	}
	return o
}

func (o output) lacks(words string) output {
	o.Helper()
	if o.says(words) {
		o.Fatalf("want no %q in:\n%s", words, o.text)
	}
	return o
}

func asJSON[T any](s shell, args ...string) (result T) {
	s.Helper()
	rig.Must(s, json.Unmarshal([]byte(s.ok(append(args, "--json")...).text), &result))
	return result
}

func (s shell) deadLetters() []admin.Message {
	s.Helper()
	return asJSON[admin.Page[admin.Message]](s, "messages").Items
}

// each runs a test beside a running system, on both databases.
func each(t *testing.T, test func(sh shell, system *opstest.System)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		test(shell{TB: t, store: address}, opstest.Start(t, storetest.Open(t, address, nil)))
	})
}
