package sagatest

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxLines   = 200
	maxExcerpt = 400
)

// A journal is what has happened, with the bus's log among it.
type journal struct {
	elapsed *atomic.Int64

	mu    sync.Mutex // guards lines
	lines []string
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf("+%s %s", time.Duration(j.elapsed.Load()).Round(time.Millisecond), fmt.Sprintf(format, args...)))
}

// Write takes one record of the log.
func (j *journal) Write(record []byte) (int, error) {
	j.add("  %s", strings.TrimSpace(string(record)))
	return len(record), nil
}

// logger leaves out what differs from run to run.
func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if slices.Contains([]string{slog.TimeKey, slog.LevelKey, "endpoint", "id", "parked"}, a.Key) {
			return slog.Attr{}
		}
		return a
	}}))
}

func (j *journal) recent() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if left := len(j.lines) - maxLines; left > 0 {
		return append([]string{fmt.Sprintf("(%d earlier lines are left out)", left)}, j.lines[left:]...)
	}
	return slices.Clone(j.lines)
}

// String tells what has happened and what is now in the store, as a failing test does.
func (f *Fixture) String() string {
	var text strings.Builder
	section := func(title string, lines []string, err error) {
		if err != nil {
			lines = []string{err.Error()}
		}
		if len(lines) > 0 {
			text.WriteString(title + ":\n  " + strings.Join(lines, "\n  ") + "\n")
		}
	}
	section("What happened", f.journal.recent(), nil)

	var lines []string
	instances, err := f.instanceRows()
	for _, i := range instances[:min(len(instances), maxLines)] {
		line := i.Saga + " " + excerpt([]byte(i.Data))
		if i.Status != "" {
			line += ", " + strconv.Quote(i.Status)
		}
		for _, timeout := range i.Timeouts {
			line += fmt.Sprintf(", %s due in %s", timeout.Type, timeout.Due.Time().Sub(f.Now()))
		}
		lines = append(lines, line)
	}
	section("Live instances", lines, err)

	lines = nil
	rows, err := f.parkedRows()
	for _, p := range rows[:min(len(rows), maxLines)] {
		reason, _, _ := strings.Cut(p.Reason, "\n")
		lines = append(lines, fmt.Sprintf("%s %s: %s", p.State, show(p.Message), excerpt([]byte(reason))))
	}
	section("Parked messages", lines, err)
	return text.String()
}

func show(m transport.Message) string { return excerpt([]byte(m.Type())) + " " + excerpt(m.Body) }

// excerpt makes any bytes fit one line of a terminal.
func excerpt(text []byte) string {
	if !utf8.Valid(text) || strings.ContainsFunc(string(text), unicode.IsControl) {
		return store.Clean(strconv.Quote(string(text)), maxExcerpt)
	}
	return store.Clean(string(text), maxExcerpt)
}
