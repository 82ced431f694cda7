package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
)

// roleVariable makes the test binary an endpoint, by holding its role as JSON.
const roleVariable = "SAGABUS_FAULTS_ROLE"

// A role is what a child process is to run.
type role struct {
	route
	Queue   string
	Clock   string // its file
	Program string
}

// A program fills in a child's Config, and returns its handlers.
type program func(*handler.Config) []handler.Handler

func programNamed(name string) program {
	return map[string]program{
		"ledger":              plainLedger,
		"slow ledger":         slowLedger,
		"stuck ledger":        stuckLedger,
		"freezing ledger":     freezingLedger,
		"half a relay":        halfARelay,
		"killing handler":     killingHandler,
		"killing retry":       killingRetry,
		"killing correlation": killingCorrelation,
		"killing decoder":     killingDecoder,
		"always failing":      alwaysFailing,
		"stuck workflows":     stuckWorkflows,
		"discarding":          discarding,
		"stuck":               stuck,
		"amplifying":          amplifying,
	}[name]
}

func plainLedger(*handler.Config) []handler.Handler { return ledger{}.handlers() }

// say tells the test of an event.
func say(event ...any) { fmt.Println(event...) }

func untilTerminated() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGTERM)
}

// runChild never returns.
func runChild(encoded string) {
	var r role
	err := json.Unmarshal([]byte(encoded), &r)
	if err == nil {
		err = r.play()
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (r role) play() error {
	ctx, stop := untilTerminated()
	defer stop()
	open := sqlite.Open
	if strings.HasPrefix(r.Database, "postgres://") {
		open = postgres.Open
	}
	db, err := open(r.Database)
	if err != nil {
		return err
	}
	config := oneAttempt()
	config.Queue = r.Queue
	clock, err := openClock(r.Clock)
	if err != nil {
		return err
	}
	config.Store, err = persistence.New(ctx, db, persistence.Config{Clock: clock.now})
	if err != nil {
		return err
	}
	var closeWire func() error
	if config.Transport, closeWire, err = r.transport(config.Store); err != nil {
		return err
	}
	handlers := programNamed(r.Program)(&config)
	bus, err := handler.NewBus(config, handlers...)
	if err != nil {
		return err
	}
	go answer(bus)
	return errors.Join(bus.Run(ctx), closeWire())
}

// answer serves the test's requests, and ends the process when the test's has gone.
func answer(bus *handler.Bus) {
	heap := watchHeap()
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		switch requests.Text() {
		case "fill the disk":
			limitFileSize(true)
		case "clear the disk":
			limitFileSize(false)
		}
		h := bus.Health()
		reply, _ := json.Marshal(status{bus.Stats(), errorText(h.Store), errorText(h.Receive), errorText(h.Send), heap()})
		say("status", string(reply))
	}
	os.Exit(1)
}

// A status is a child's answer to any request.
type status struct {
	handler.Stats
	Store, Receive, Send string
	PeakHeap             uint64
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// A child is an endpoint in a process of its own.
type child struct {
	site     *site
	process  *os.Process
	requests io.Writer
	replies  chan string
	exited   chan struct{}
	exit     error // set once exited is closed

	mu     sync.Mutex
	events []string
}

// spawn starts a child that lasts until the test ends, on the site's route unless given another.
func (s *site) spawn(program string, via ...route) *child {
	s.t.Helper()
	r := role{s.route, s.queue, s.clock.file, program}
	if len(via) > 0 {
		r.route = via[0]
	}
	encoded, err := json.Marshal(r)
	rig.Must(s.t, err)
	self, err := os.Executable()
	rig.Must(s.t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), roleVariable+"="+string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = &s.log
	c := &child{site: s, replies: make(chan string, 1), exited: make(chan struct{})}
	c.requests, err = cmd.StdinPipe()
	rig.Must(s.t, err)
	output, err := cmd.StdoutPipe()
	rig.Must(s.t, err)
	rig.Must(s.t, cmd.Start())
	c.process = cmd.Process
	go func() {
		c.listen(output)
		c.exit = cmd.Wait()
		close(c.exited)
	}()
	s.t.Cleanup(func() {
		if c.kill(); cmd.ProcessState.ExitCode() > 0 {
			s.t.Errorf("a child failed: %v", c.exit)
		}
	})
	return c
}

func (c *child) listen(output io.Reader) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if reply, ok := strings.CutPrefix(lines.Text(), "status "); ok {
			c.replies <- reply
			continue
		}
		c.mu.Lock()
		c.events = append(c.events, lines.Text())
		c.mu.Unlock()
	}
}

func (c *child) signal(signal syscall.Signal) { rig.Must(c.site.t, c.process.Signal(signal)) }

func (c *child) kill() {
	_ = c.process.Kill() // fails only if it has exited
	<-c.exited
}

func (c *child) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// terminate stops the child as a deploy would.
func (c *child) terminate() {
	c.site.t.Helper()
	c.signal(syscall.SIGTERM)
	c.site.until("the child has stopped", c.hasExited)
	rig.Must(c.site.t, c.exit)
}

// said returns the rest of each event that begins with the word.
func (c *child) said(word string) (rests []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, event := range c.events {
		if first, rest, _ := strings.Cut(event, " "); first == word {
			rests = append(rests, rest)
		}
	}
	return rests
}

func (c *child) await(word string, times int) {
	c.site.t.Helper()
	c.site.until(fmt.Sprintf("the child has said %q %d times", word, times), func() bool { return len(c.said(word)) >= times })
}

func (c *child) ask(request string) (reply status) {
	t := c.site.t
	t.Helper()
	_, err := fmt.Fprintln(c.requests, request)
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal([]byte(rig.Await(t, c.replies, "the child's status")), &reply))
	return reply
}

func (c *child) status() status { return c.ask("status") }
