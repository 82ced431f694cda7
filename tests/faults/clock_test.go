package faults

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/sagabus/sagabus/internal/testkit/rig"
)

// A clock is a store's: the real time, and as much more as the test has added. That amount is in a mapped
// file, so it moves for all of a site's processes at once.
type clock struct {
	file  string
	ahead *atomic.Int64
}

func newClock(t *testing.T) *clock {
	t.Helper()
	file := filepath.Join(t.TempDir(), "clock")
	rig.Must(t, os.WriteFile(file, make([]byte, 8), 0o600))
	c, err := openClock(file)
	rig.Must(t, err)
	return c
}

// openClock maps the file for as long as the process lives.
func openClock(file string) (*clock, error) {
	opened, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	mapped, err := syscall.Mmap(int(opened.Fd()), 0, 8, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return &clock{file, (*atomic.Int64)(unsafe.Pointer(&mapped[0]))}, nil
}

func (c *clock) now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (c *clock) advance(d time.Duration) { c.ahead.Add(int64(d)) }
