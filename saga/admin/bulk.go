package admin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
)

// A Selection is the parked messages that matched a filter at one moment. An action on it takes no
// others, so what an operator confirms is what happens, and a message that fails again is not taken twice.
type Selection struct {
	description string
	picks       []pick // in order of arrival
}

type pick struct {
	ID       store.ID `gorm:"column:id"`
	Revision int64    `gorm:"column:revision"`
	Arrival  int64    `gorm:"column:arrival"`
	Size     int64    `gorm:"column:size"`
}

// Len returns how many messages there are.
func (s *Selection) Len() int { return len(s.picks) }

// Select picks messages for [Client.RetryAll] or [Client.DiscardAll]. It changes nothing, so alone
// it is their dry run.
func (c *Client) Select(ctx context.Context, f MessageFilter) (*Selection, error) {
	return read(ctx, c, func(tx *sqldb.Tx) (*Selection, error) {
		matching, err := f.query(tx)
		if err != nil {
			return nil, err
		}
		s := &Selection{description: f.describe()}
		err = matching.Select("id, revision, arrival, coalesce(length(body), 0) AS size").Find(&s.picks).Error
		slices.SortFunc(s.picks, func(a, b pick) int { return cmp.Or(cmp.Compare(a.Arrival, b.Arrival), a.ID.Compare(b.ID)) })
		return s, err
	})
}

func (f MessageFilter) describe() string {
	parts := []string{string(cmp.Or(f.State, Dead)) + " messages"}
	for _, part := range [][2]string{{"endpoint", f.Endpoint}, {"saga", f.Saga}, {"type", f.Type}, {"cause", f.Cause}, {"containing", f.Contains}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+store.Clean(part[1], 300))
		}
	}
	if !f.ParkedAfter.IsZero() {
		parts = append(parts, "parked after "+f.ParkedAfter.UTC().Format(time.RFC3339))
	}
	if !f.ParkedBy.IsZero() {
		parts = append(parts, "parked by "+f.ParkedBy.UTC().Format(time.RFC3339))
	}
	return strings.Join(parts, ", ")
}

// Bulk is the settings of an action on a selection.
type Bulk struct {
	// PerSecond is the pace of a retry; 0 is all at once. The messages get due times that far apart,
	// so the call does not wait for them, and the pace holds after the caller has gone.
	PerSecond float64
	// Progress, if set, is called after each transaction.
	Progress func(Outcome)
}

// An Outcome is how far a bulk action has got. It is true after an error too.
type Outcome struct {
	Selected int `json:"selected"`
	Done     int `json:"done"`
	// Skipped messages had changed or gone since they were selected, were being handled, or were
	// pending timeouts, which are not discarded.
	Skipped int `json:"skipped"`
	// LastDue is when the last of a paced retry's messages is due.
	LastDue time.Time `json:"last_due,omitzero"`
	// ActionID is the id of its record, once anything is done.
	ActionID string `json:"action_id,omitempty"`
}

// minPace keeps due times within what the store can hold.
const minPace = 0.001

// RetryAll is [Client.Retry] for a selection, in the order in which its messages first arrived.
func (c *Client) RetryAll(ctx context.Context, by Actor, s *Selection, b Bulk) (Outcome, error) {
	if b.PerSecond != 0 && (b.PerSecond < minPace || math.IsNaN(b.PerSecond)) {
		return Outcome{}, errorf(ErrInvalid, "the pace is %g a second, and must be at least %g, or 0 for all at once", b.PerSecond, minPace)
	}
	start := c.store.Now()
	due := func(turn int) store.Instant {
		if b.PerSecond == 0 {
			return start - store.Instant(s.Len()-turn) // all due, and still in order
		}
		return start + store.Instant(float64(turn)/b.PerSecond*1e6)
	}
	outcome, err := c.each(ctx, by, KindRetry, s, b, func(tx *sqldb.Tx, rows []*store.Parked, done int) error {
		if behind := c.store.Now() - due(done); behind > 0 && b.PerSecond != 0 {
			start += behind // time that was lost is not made up for, as that would be a burst
		}
		return c.requeue(tx, rows, func(i int) store.Instant { return due(done + i) })
	})
	if outcome.Done > 0 && b.PerSecond != 0 {
		outcome.LastDue = due(outcome.Done - 1).Time()
	}
	return outcome, err
}

// DiscardAll is [Client.Discard] for a selection.
func (c *Client) DiscardAll(ctx context.Context, by Actor, s *Selection, b Bulk) (Outcome, error) {
	return c.each(ctx, by, KindDiscard, s, b, func(tx *sqldb.Tx, rows []*store.Parked, _ int) error { return c.store.Remove(tx, idsOf(rows)) })
}

// One transaction of a bulk action takes up to chunkRows messages and stops at chunkBytes.
const (
	chunkRows  = 250
	chunkBytes = 8 << 20
)

// each acts in short transactions, on the rows that are still as they were selected.
func (c *Client) each(ctx context.Context, by Actor, kind Kind, s *Selection, b Bulk, action func(tx *sqldb.Tx, rows []*store.Parked, done int) error) (Outcome, error) {
	outcome, whole := Outcome{Selected: s.Len()}, sqldb.NewID()
	for left := s.picks; len(left) > 0; {
		chunk, began := nextChunk(left), time.Now()
		var rows []*store.Parked
		// A commit that was cut off would leave the outcome unknown, so ctx counts between chunks only.
		err := c.act(context.WithoutCancel(ctx), by, kind, func(tx *sqldb.Tx) (made []*record, err error) {
			rows, err = c.lockUnchanged(tx, chunk, kind == KindDiscard)
			if err == nil && kind == KindDiscard {
				rows, err = withoutPendingTimeouts(tx, rows)
			}
			if err != nil || len(rows) == 0 {
				return nil, cmp.Or(err, ctx.Err())
			}
			made = append(made, &record{id: whole, count: int64(outcome.Done + len(rows)), summary: s.description})
			for _, p := range rows {
				r := recordOf(p).keeping(p.Message)
				r.partOf, made = whole, append(made, r)
			}
			return made, cmp.Or(ctx.Err(), action(tx, rows, outcome.Done))
		})
		if err != nil {
			return outcome, err
		}
		left, outcome.Done, outcome.Skipped = left[len(chunk):], outcome.Done+len(rows), outcome.Skipped+len(chunk)-len(rows)
		if outcome.Done > 0 {
			outcome.ActionID = whole.String()
		}
		if b.Progress != nil {
			b.Progress(outcome)
		}
		// SQLite has one writer and no queue for it, so other processes need a gap to get their turn.
		if len(left) > 0 && !c.store.DB().Postgres {
			err := pause(ctx, min(time.Since(began), time.Second))
			if err != nil {
				return outcome, fmt.Errorf("stopped part way: %w", err)
			}
		}
	}
	return outcome, nil
}

func nextChunk(picks []pick) []pick {
	n := 0
	for size := int64(0); n < min(len(picks), chunkRows) && size < chunkBytes; n++ {
		size += picks[n].Size
	}
	return picks[:n]
}

// lockUnchanged passes over locked rows, which an endpoint is in the midst of changing.
func (c *Client) lockUnchanged(tx *sqldb.Tx, picks []pick, withContent bool) (rows []*store.Parked, err error) {
	find := parkedTable.heads
	if withContent {
		find = parkedTable.find
	}
	ids := views(picks, func(p *pick) store.ID { return p.ID })
	found, err := find(parkedTable.query(tx).Where(tx.In("id", ids)).Clauses(skipLocked))
	if err != nil {
		return nil, err
	}
	inHand, err := c.store.InHand(tx, ids)
	byID := make(map[store.ID]*store.Parked, len(found))
	for i := range found {
		byID[found[i].ID] = &found[i]
	}
	for _, picked := range picks {
		if p := byID[picked.ID]; p != nil && p.Revision == picked.Revision && !slices.Contains(inHand, p.ID) {
			rows = append(rows, p)
		}
	}
	return rows, err
}
