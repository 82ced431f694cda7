package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/rig"
)

// A mutant is the bus with one check removed.
type mutant struct {
	name    string
	file    string   // under internal
	patches []string // pairs of a text that the file has once, and what replaces it
	breaks  string   // the promise
}

var mutants = []mutant{{
	name: "no inbox check at the commit", file: "store/commit.go", breaks: onceOnly,
	patches: []string{"if row.dirty() && got[row.id] != cmp.Or(row.stored, row.revision()) {", "if row.dirty() && cmp.Less(got[row.id], 0) {"},
}, {
	name: "no revision check on delete", file: "store/commit.go", breaks: oneAtATime,
	patches: []string{"if got[instance.ID] != instance.stored {", "if !instance.ended && got[instance.ID] != instance.stored {"},
}, {
	name: "no check that a timeout is its instance's", file: "engine/apply.go", breaks: ownTimeouts,
	patches: []string{"		return store.Timeout{}, false\n	}\n	return instance.Timeouts[at]", "		return store.Timeout{}, true\n	}\n	return instance.Timeouts[at]"},
}, {
	name: "a retry gives up its place", file: "engine/failure.go", breaks: inOrder,
	patches: []string{"p.Due = now.Add(culprit.Retry.Wait(s.attempts))", "p.Due, p.Lines = now.Add(culprit.Retry.Wait(s.attempts)), nil"},
}, {
	name: "no look at an instance's other keys' lines", file: "store/load.go", breaks: inOrder,
	patches: []string{"lines = append(lines, instance.KeyIDs()...)", "_ = instance"},
}, {
	name: "an outage in a handler's transaction spends an attempt", file: "engine/calls.go", breaks: noAttempt,
	patches: []string{"case a.tx != nil && hasTrouble:", "case a.tx != nil && hasTrouble && false:"},
}, {
	name: "stepping aside spends an attempt", file: "engine/apply.go", breaks: noAttempt,
	patches: []string{"fault.Unsupported || fault.Later > 0", "fault.Unsupported"},
}, {
	name: "a stop stores nothing", file: "engine/dispatcher.go", breaks: cleanStop,
	patches: []string{"d.evict(time.Now())", ""},
}, {
	name: "consuming while the store is down", file: "engine/intake.go", breaks: fewDeliveries,
	patches: []string{"err = c.Store.Probe(ctx)", ""},
}, {
	name: "a lost marker is not sent again", file: "engine/timers.go", breaks: timeoutsFire,
	patches: []string{"gap = max(gap, markerResend)", "return false"},
}, {
	name: "a marker does not wait for the messages ahead of it", file: "engine/timers.go", breaks: timeoutsWait,
	patches: []string{"m.behind <= through && m.fireAt.IsZero()", "m.fireAt.IsZero()"},
}, {
	name: "a limit lets one more through", file: "engine/slots.go", breaks: withinLimits,
	patches: []string{"isOpen := g.limit == 0 || g.running < g.limit", "isOpen := g.limit == 0 || g.running <= g.limit"},
}}

// Each mutant is built through an overlay, so the checkout stays as it is.
func TestEachMutantIsCaught(t *testing.T) {
	if os.Getenv("SAGABUS_MUTATE") == "" {
		t.Skip("set SAGABUS_MUTATE=1 to build and simulate the bus once for each mutant")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			run := exec.CommandContext(t.Context(), "go", "test", "-overlay", m.overlay(t), "-count", "1", "-run", "TestThePromisesHold", ".")
			run.Env = append(os.Environ(), "SAGABUS_SIMULATE=2m", "SAGABUS_SEED=")
			output, err := run.CombinedOutput()
			caught := regexp.MustCompile("broken promise: " + m.breaks + ".*").Find(output)
			if err == nil || caught == nil {
				t.Fatalf("the simulation did not report %q as broken:\n%.5000s", m.breaks, output)
			}
			t.Logf("%s", caught)
		})
	}
}

func (m mutant) overlay(t *testing.T) string {
	t.Helper()
	original, err := filepath.Abs(filepath.Join("..", "..", "internal", m.file))
	rig.Must(t, err)
	source, err := os.ReadFile(original)
	rig.Must(t, err)
	for i := 0; i < len(m.patches); i += 2 {
		if n := strings.Count(string(source), m.patches[i]); n != 1 {
			t.Fatalf("the patch no longer applies: %s has %q %d times; update the mutant", m.file, m.patches[i], n)
		}
	}
	patched, overlay := filepath.Join(t.TempDir(), "patched.go"), filepath.Join(t.TempDir(), "overlay.json")
	rig.Must(t, os.WriteFile(patched, []byte(strings.NewReplacer(m.patches...).Replace(string(source))), 0o600))
	text, err := json.Marshal(map[string]map[string]string{"Replace": {original: patched}})
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(overlay, text, 0o600))
	return overlay
}
