package rig

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got and want are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// Contains fails the test unless text has every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.2000q lacks %q", text, part)
		}
	}
}

// Fails fails the test unless err is an error whose text has every part.
func Fails(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	Contains(t, err.Error(), parts...)
}

// One returns the only item, or ends the test.
func One[T any](t testing.TB, items []T) T {
	t.Helper()
	if len(items) != 1 {
		t.Fatalf("got %d items, want 1: %.2000v", len(items), items)
	}
	return items[0]
}

// Await receives from a channel, or ends the test after Patience.
func Await[T any](t testing.TB, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// Until polls for a state that raises no event, or ends the test after Patience.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	tick, limit := time.NewTicker(2*time.Millisecond), time.After(Patience)
	defer tick.Stop()
	for !holds() {
		select {
		case <-tick.C:
		case <-limit:
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A Gate stops handlers at a point of the test's choosing.
type Gate struct {
	// Reached gets a value for each handler that comes to the gate.
	Reached chan struct{}
	open    chan struct{}
}

// NewGate returns a closed gate.
func NewGate() *Gate { return &Gate{make(chan struct{}, 10_000), make(chan struct{})} }

// Pass waits until the gate is open or ctx ends.
func (g *Gate) Pass(ctx context.Context) error {
	g.Reached <- struct{}{}
	select {
	case <-g.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Await waits until n more handlers have come to the gate.
func (g *Gate) Await(t testing.TB, n int) {
	t.Helper()
	for range n {
		Await(t, g.Reached, "a handler to reach the gate")
	}
}

// Open lets all through, now and later.
func (g *Gate) Open() { close(g.open) }
