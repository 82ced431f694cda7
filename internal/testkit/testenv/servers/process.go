// Package servers runs throwaway PostgreSQL and RabbitMQ servers on free loopback ports.
//
// They come from the installed programs and share nothing with the machine's own services. Each has
// a janitor process that ends it and deletes its files when this process goes away, even by kill -9.
// Tests use package testenv; this one is for programs, as it does not import testing.
package servers

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// ErrNotInstalled means that a server's program is missing. The error says what to install.
var ErrNotInstalled = errors.New("not installed")

const startTimeout = 3 * time.Minute

// janitorScript remembers the last line of its input, the process groups now running. The input ends
// when the parent closes it or dies.
const janitorScript = `
while read -r line; do groups=$line; done
for group in $groups; do kill -s "$1" -- "-$group"; done
for group in $groups; do
	tries=0
	while kill -s 0 -- "-$group" && [ $((tries += 1)) -le 50 ]; do sleep 0.1; done
done
rm -rf "$2"`

// A sandbox is a temporary folder and the processes that run in it. It is not safe for concurrent use.
type sandbox struct {
	dir        string
	env        []string
	user       *syscall.Credential // nil is the current user
	killSignal syscall.Signal
	janitor    *exec.Cmd
	toJanitor  io.WriteCloser
	running    map[string]*process
}

type process struct {
	pid    int
	exited chan struct{}
}

func newSandbox(name string, killSignal syscall.Signal) (*sandbox, error) {
	dir, err := os.MkdirTemp("", "sagabus-"+name+"-")
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, killSignal: killSignal, running: map[string]*process{}}
	s.janitor = exec.Command("sh", "-c", janitorScript, "janitor", strconv.Itoa(int(killSignal)), dir)
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of Ctrl-C
	if s.toJanitor, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = s.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: s.user}
	return cmd
}

// run runs a program to its end and returns its output.
func (s *sandbox) run(program string, args ...string) (string, error) {
	out, err := s.command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, out)
	}
	return string(out), nil
}

// start starts a server, unless it is running, and waits until its output holds the text ready.
func (s *sandbox) start(ready, program string, args ...string) error {
	if s.running[program] != nil {
		return nil
	}
	name := filepath.Base(program)
	log, err := os.Create(s.path(name + ".out"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{pid: cmd.Process.Pid, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // a server only ends by a signal, or with its reason in the log
		close(p.exited)
	}()
	s.running[program] = p
	s.tellJanitor()

	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		gaveUp := p.hasExited() || time.Now().After(deadline)
		out, err := os.ReadFile(log.Name())
		switch {
		case err != nil:
			return err
		case gaveUp:
			s.kill(program)
			return fmt.Errorf("%s did not start:\n%s", name, out)
		case bytes.Contains(out, []byte(ready)):
			return nil
		}
	}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill ends a server with no chance to save anything, and waits until it is gone.
func (s *sandbox) kill(program string) {
	p := s.running[program]
	if p == nil {
		return
	}
	if !p.hasExited() {
		_ = syscall.Kill(-p.pid, s.killSignal) // fails only if it has just exited
		<-p.exited
	}
	delete(s.running, program)
	s.tellJanitor()
}

func (s *sandbox) tellJanitor() {
	var groups []any
	for _, p := range s.running {
		groups = append(groups, p.pid)
	}
	fmt.Fprintln(s.toJanitor, groups...)
}

// remove ends all servers and deletes the folder. It may be called twice.
func (s *sandbox) remove() {
	for program := range s.running {
		s.kill(program)
	}
	_ = s.toJanitor.Close()
	_ = s.janitor.Wait()
}

// freePorts picks below the range that the kernel gives to outgoing connections, so that none of
// those takes the port of a crashed server.
func freePorts(n int) ([]int, error) {
	var ports []int
	for failures := 0; len(ports) < n; {
		port := 10000 + rand.IntN(22000)
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			if failures++; failures == 100 {
				return nil, fmt.Errorf("find a free port: %w", err)
			}
			continue
		}
		defer listener.Close() // held until all are picked, so that they differ
		ports = append(ports, port)
	}
	return ports, nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// firstProgram returns the first candidate that can be run. A bare name is looked up on PATH.
func firstProgram(candidates ...string) (string, bool) {
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			path, err = filepath.Abs(path)
			return path, err == nil
		}
	}
	return "", false
}
