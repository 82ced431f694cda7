package upgrade

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/rig"
)

// release is the commit of the last release, which has schema version 1.
const release = "1fd49cd"

// buildBoth returns the service as built against the release and against this tree.
func buildBoth(t *testing.T) (released, current string) {
	const root, service = "../..", "tests/upgrade/service"
	err := exec.Command("git", "-C", root, "cat-file", "-e", release+"^{commit}").Run()
	if err != nil {
		giveUp := t.Skipf
		if os.Getenv("SAGABUS_REQUIRE_SERVERS") == "1" {
			giveUp = t.Fatalf
		}
		giveUp("this test needs git and a checkout that has commit %s; in a shallow one, run `git fetch --unshallow`: %v", release, err)
	}
	run := func(dir string, command ...string) {
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
	}
	tree, programs := t.TempDir(), t.TempDir()
	run(root, "git", "archive", "-o", filepath.Join(tree, "release.tar"), release)
	run(tree, "tar", "-xf", "release.tar")
	rig.Must(t, os.CopyFS(filepath.Join(tree, service), os.DirFS("service")))

	// Built as the test was, the dependencies are in Go's cache already.
	info, _ := debug.ReadBuildInfo()
	race := fmt.Sprint("-race=", slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
	released, current = filepath.Join(programs, "released"), filepath.Join(programs, "current")
	run(tree, "go", "build", race, "-buildvcs=false", "-ldflags=-w", "-o", released, "./"+service)
	run(root, "go", "build", race, "-buildvcs=false", "-ldflags=-w", "-o", current, "./"+service)
	return released, current
}

// A process is a running service.
type process struct {
	t           *testing.T
	role        string
	input       io.WriteCloser
	events, log text
	exited      chan error // has one value, and is then closed
}

// start runs a program until it is stopped or the test ends.
func (s *site) start(program, role string) *process {
	t := s.t
	p := &process{t: t, role: role, exited: make(chan error, 1)}
	cmd := exec.Command(program, "-database", s.database, "-broker", s.broker, "-queue", s.queue, "-role", role)
	cmd.Stdout, cmd.Stderr = &p.events, &p.log
	var err error
	p.input, err = cmd.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	go func() {
		p.exited <- cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		for range p.exited {
		}
		if t.Failed() {
			log := p.log.String()
			t.Logf("the log of %s ends:\n%s", role, log[max(len(log)-2000, 0):])
		}
	})
	return p
}

// said returns the rest of each event that begins with the word.
func (p *process) said(word string) (rests []string) {
	for line := range strings.Lines(p.events.String()) {
		first, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		if first == word {
			rests = append(rests, rest)
		}
	}
	return rests
}

func (p *process) await(word string, times int) {
	p.t.Helper()
	rig.Until(p.t, fmt.Sprintf("%s has said %q %d times", p.role, word, times), func() bool { return len(p.said(word)) >= times })
}

func (p *process) openGate() {
	_, err := fmt.Fprintln(p.input, "open the gate")
	rig.Must(p.t, err)
}

// stop stops the process cleanly.
func (p *process) stop() {
	p.t.Helper()
	rig.Must(p.t, p.input.Close())
	rig.Must(p.t, rig.Await(p.t, p.exited, p.role+" to stop"))
}

// A text is a buffer that is safe for concurrent use.
type text struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (t *text) Write(part []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buffer.Write(part)
}

func (t *text) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buffer.String()
}
