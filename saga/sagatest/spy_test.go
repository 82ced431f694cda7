package sagatest_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// A spy is a test that may fail without failing the real one.
type spy struct {
	output   strings.Builder
	failed   bool
	cleanups []func()
}

func spyOn(test func(*spy)) *spy {
	s := &spy{}
	var running sync.WaitGroup
	running.Go(func() { test(s) })
	running.Wait()
	for _, cleanup := range s.cleanups {
		cleanup()
	}
	return s
}

func (s *spy) Helper()                         {}
func (s *spy) Cleanup(cleanup func())          { s.cleanups = append(s.cleanups, cleanup) }
func (s *spy) Failed() bool                    { return s.failed }
func (s *spy) Logf(format string, args ...any) { fmt.Fprintf(&s.output, format+"\n", args...) }

func (s *spy) Errorf(format string, args ...any) {
	s.failed = true
	s.Logf(format, args...)
}

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *spy) Run(_ string, test func(*spy)) bool {
	sub := spyOn(test)
	s.output.WriteString(sub.output.String())
	s.failed = s.failed || sub.failed
	return !sub.failed
}

func (s *spy) mustHaveFailed(t *testing.T, saying ...string) {
	t.Helper()
	if !s.failed {
		t.Fatal("the test passed")
	}
	for _, text := range saying {
		if !strings.Contains(s.output.String(), text) {
			t.Errorf("the output lacks %q:\n%s", text, &s.output)
		}
	}
}
