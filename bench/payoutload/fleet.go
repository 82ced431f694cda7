package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stopTimeout is how long an endpoint has to obey SIGTERM.
const stopTimeout = 10 * time.Second

// A fleet is the competing copies of the endpoint, each in a process group of its own.
type fleet struct {
	command   []string
	profile   string      // the prefix of CPU profiles, if any
	abort     func(error) // told of a process that ends of its own accord
	profiling bool
	running   []*process
}

type process struct {
	pid    int
	doomed atomic.Bool
	exited chan struct{}
}

func (f *fleet) grow(n int, gap time.Duration) error {
	for range n {
		p, err := f.start()
		if err != nil {
			return err
		}
		f.running = append(f.running, p)
		time.Sleep(gap)
	}
	return nil
}

func (f *fleet) start() (*process, error) {
	args := slices.Clone(f.command[1:])
	if f.profile != "" {
		args = append(args, "-profile", f.profile, "-profile-now="+strconv.FormatBool(f.profiling))
	}
	cmd := exec.Command(f.command[0], args...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{pid: cmd.Process.Pid, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if _ = cmd.Wait(); !p.doomed.Load() {
			f.abort(fmt.Errorf("the endpoint ended: %s", cmd.ProcessState))
		}
	}()
	return p, nil
}

func (p *process) signal(s syscall.Signal) {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.pid, s) // fails only if it has just exited
	}
}

func (p *process) end(s syscall.Signal) {
	p.doomed.Store(true)
	p.signal(s)
	defer time.AfterFunc(stopTimeout, func() { p.signal(syscall.SIGKILL) }).Stop()
	<-p.exited
}

func (f *fleet) signal(s syscall.Signal) {
	for _, p := range f.running {
		p.signal(s)
	}
}

func (f *fleet) end(s syscall.Signal) {
	for _, p := range f.running {
		p.end(s)
	}
	f.running = nil
}

// hold keeps the fleet from consuming until release. A pause keeps it warm; for a long hold it is restarted.
func (f *fleet) hold(long bool) (release func() error) {
	if !long {
		f.signal(syscall.SIGSTOP)
		return func() error { f.signal(syscall.SIGCONT); return nil }
	}
	n := len(f.running)
	f.end(syscall.SIGTERM) // after a kill, what it had leased would come back in the timed part
	return func() error { return f.grow(n, 0) }
}

func (f *fleet) stop() {
	if f.profile != "" {
		f.end(syscall.SIGTERM) // lets it finish the file
	}
	f.end(syscall.SIGKILL)
}

func (f *fleet) startProfile() { f.setProfiling(true, syscall.SIGUSR1) }
func (f *fleet) stopProfile()  { f.setProfiling(false, syscall.SIGUSR2) }

func (f *fleet) setProfiling(on bool, s syscall.Signal) {
	if f.profile != "" {
		f.profiling = on
		f.signal(s)
	}
}

// killEvery kills and restarts a random instance until stop or most; stop reports how often it did.
func (f *fleet) killEvery(period time.Duration, most int) (stop func() int) {
	if period == 0 {
		return func() int { return 0 }
	}
	quit, count := make(chan struct{}), make(chan int)
	go func() {
		for kills := 0; ; kills++ {
			var next <-chan time.Time
			if kills < most {
				next = time.After(period/2 + rand.N(period))
			}
			select {
			case <-quit:
				count <- kills
				return
			case <-next:
			}
			i := rand.IntN(len(f.running))
			f.running[i].end(syscall.SIGKILL)
			if p, err := f.start(); err != nil {
				f.abort(err)
			} else {
				f.running[i] = p
			}
		}
	}()
	return func() int { close(quit); return <-count }
}

// cpu is the user and system time of the running instances; the servers' time is not in it.
func (f *fleet) cpu() (total time.Duration) {
	for _, p := range f.running {
		// This is clock_getcpuclockid. The 10 ms ticks of /proc are too coarse for an idle process.
		var used unix.Timespec
		if unix.ClockGettime(int32(^p.pid<<3|2), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

// memoryMiB is the largest value among the instances of a field of /proc/PID/status.
func (f *fleet) memoryMiB(field string) (most float64) {
	for _, p := range f.running {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
		if _, rest, ok := strings.Cut(string(status), field+":"); ok {
			kib, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
			most = max(most, kib/1024)
		}
	}
	return most
}
