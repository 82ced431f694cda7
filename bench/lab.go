package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sagabus/sagabus/internal/testkit/testenv/servers"
)

const module = "github.com/sagabus/sagabus"

// A lab is the built programs and the running servers.
type lab struct {
	bin, profiles string
	postgres      *servers.Postgres
	rabbit        *servers.Rabbit
}

func newLab(ctx context.Context, runs []run, profiles string) (*lab, error) {
	l := &lab{profiles: profiles}
	if err := l.start(ctx, runs); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) start(ctx context.Context, runs []run) (err error) {
	if l.profiles != "" {
		if err := os.MkdirAll(l.profiles, 0o755); err != nil {
			return err
		}
	}
	if l.bin, err = os.MkdirTemp("", "sagabus-bench-"); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "building, and starting the servers")
	packages := []string{module + "/bench/payoutload"}
	for _, u := range runs {
		folder := "/bench/"
		program := l.endpoint(u)[0]
		if program == "sagademo" {
			folder = "/samples/payout/"
		}
		packages = append(packages, module+folder+program)
	}
	slices.Sort(packages)
	build := exec.CommandContext(ctx, "go", append([]string{"build", "-o", l.bin + "/"}, slices.Compact(packages)...)...)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, out)
	}
	if l.postgres, err = servers.StartPostgres(); err != nil {
		return err
	}
	l.rabbit, err = servers.StartRabbit()
	return err
}

func (l *lab) close() {
	if l.rabbit != nil {
		l.rabbit.Stop()
	}
	if l.postgres != nil {
		l.postgres.Stop()
	}
	_ = os.RemoveAll(l.bin)
}

// endpoint returns a run's program and its flags. The sample writes no profile, so to get one the
// variant runs the sample's saga.
func (l *lab) endpoint(u run) []string {
	if l.profiles != "" && u.endpoint == sample {
		return []string{"variant"}
	}
	return strings.Fields(u.endpoint)
}

// perform makes a run and returns its line of figures.
func (l *lab) perform(ctx context.Context, u run, round int) (string, error) {
	args := append(strings.Fields(u.load), "-seed", strconv.Itoa(round))
	endpoint := l.endpoint(u)
	if l.profiles != "" && endpoint[0] == "variant" {
		args = append(args, "-profile", filepath.Join(l.profiles, u.name))
	}
	endpoint[0] = filepath.Join(l.bin, endpoint[0])
	cmd := exec.CommandContext(ctx, filepath.Join(l.bin, "payoutload"), slices.Concat(args, []string{"--"}, endpoint)...)
	cmd.Env = append(os.Environ(), "AMQP_URL="+l.rabbit.URL, "POSTGRES_URL="+l.postgres.URL)
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it clears up
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
