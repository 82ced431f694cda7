package handler

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/wiring"
)

// A namedRoute has the name by which a stored failure refers to its handler.
type namedRoute struct {
	wiring.Route
	target string
}

// unnamed begins the name of a plain handler that was given none.
const unnamed = "handler "

// nameTargets names the type's routes. An unnamed plain handler is known by its place among the others,
// which means something only to the same program with the same handlers in the same order.
func (t *routedType) nameTargets() error {
	var functions, names []string
	for i := range t.routes {
		switch route := &t.routes[i]; {
		case route.Saga != "" && route.Handler != "":
			return fmt.Errorf("saga %s: its handlers go by the saga's name; remove handler.Named", route.Saga)
		case route.Saga != "":
			route.target = "saga " + route.Saga
		case route.Kind == wiring.Failure:
		case route.Handler == "":
			functions = append(functions, runtime.FuncForPC(route.Func).Name())
		case slices.Contains(names, route.Handler):
			return fmt.Errorf("two handlers of %s are named %q; give each its own name", t.name, route.Handler)
		default:
			route.target, names = "named "+route.Handler, append(names, route.Handler)
		}
	}
	if len(functions) == 0 {
		return nil
	}
	var lineUp string
	switch {
	case !t.has(wiring.Failure): // no failure of theirs is ever stored
	case len(slices.Compact(slices.Sorted(slices.Values(functions)))) < len(functions):
		lineUp = rand.Text() // closures of one function cannot be told apart, so only this bus knows their order
	default:
		lineUp = sqldb.Hash(append(functions, programID())...).String()
	}
	place := 0
	for i := range t.routes {
		if route := &t.routes[i]; route.target == "" && route.Kind != wiring.Failure {
			place++
			route.target = fmt.Sprintf("%s%d of %s", unnamed, place, lineUp)
		}
	}
	return nil
}

// cannotPlace reports whether a failure is that of an unnamed handler of another program or order.
func (t *routedType) cannotPlace(f engine.Failure) bool {
	return strings.HasPrefix(f.Target, unnamed) && !slices.ContainsFunc(t.routes, func(r namedRoute) bool { return r.target == f.Target })
}

// programID is a hash of the running program's file. If that cannot be read, no other process has the same.
var programID = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		return rand.Text()
	}
	file, err := os.Open(path)
	if err != nil {
		return rand.Text()
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return rand.Text()
	}
	return string(hash.Sum(nil))
})
