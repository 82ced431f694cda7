// Package admin shows operators what a store holds and lets them mend it. It needs none of the
// application's Go types and no broker. sagactl and the dashboard are built on it.
//
//	ops := admin.New(store)
//	found, err := ops.Find(ctx, "123") // why was case 123 never paid?
//
// [Client.Find] tells the whole story of a key. [Client.Status] says what needs attention, and
// [Client.Instances], [Client.Messages], [Client.Causes] and [Client.Refused] list it.
//
// Every action is safe beside running endpoints. It names an [Actor], and commits together with
// a record of who did what, which keeps whatever the action removed or replaced.
//
// Results have stable JSON forms. Their texts come from users and from messages, so escape them
// for the page or the terminal that shows them.
package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/persistence"
)

// The kinds of error that callers tell apart with errors.Is. Any other is the database's.
var (
	// ErrNotFound says that what was named is not there, or is no longer.
	ErrNotFound = errors.New("not found")
	// ErrInvalid says that an argument is wrong.
	ErrInvalid = errors.New("invalid argument")
	// ErrConflict says that an action does not suit the present state, and has changed nothing.
	ErrConflict = errors.New("conflict")
)

// A kindError is one of the kinds, in words of its own.
type kindError struct {
	kind error
	text string
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}

// A Client works on every endpoint of one store. It is safe for concurrent use.
type Client struct{ store *store.Store }

// New returns a client of the store. It does no I/O.
func New(s *persistence.Store) *Client { return &Client{(*store.Store)(s)} }

// Now returns the time by the store's clock, from which ages are reckoned.
func (c *Client) Now() time.Time { return c.store.Now().Time() }

// read runs a report on one snapshot.
func read[T any](ctx context.Context, c *Client, report func(*sqldb.Tx) (T, error)) (result T, err error) {
	err = c.store.DB().Read(ctx, func(tx *sqldb.Tx) error {
		result, err = report(tx)
		return err
	})
	return result, err
}

func parseID(what, text string) (store.ID, error) {
	id, err := sqldb.ParseID(strings.TrimSpace(text))
	if err != nil || id.IsZero() {
		return store.ID{}, errorf(ErrInvalid, "%q is not the id of %s, which is a UUID", store.Clean(text, 60), what)
	}
	return id, nil
}

func idText(id store.ID) string {
	if id.IsZero() {
		return ""
	}
	return id.String()
}

// views turns rows into what callers see. The result is never nil, so that its JSON is a list.
func views[Row, View any](rows []Row, view func(*Row) View) []View {
	all := make([]View, len(rows))
	for i := range rows {
		all[i] = view(&rows[i])
	}
	return all
}
