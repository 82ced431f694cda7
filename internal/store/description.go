package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A Description tells tools that have none of the user's types what an endpoint runs.
type Description struct {
	Messages []string          `json:"messages"` // the types that plain handlers take
	Sagas    []SagaDescription `json:"sagas"`
	// Retention is the endpoint's, for the marks that operators' actions leave.
	Retention time.Duration `json:"retention"`
}

// A SagaDescription is one saga of a Description.
type SagaDescription struct {
	Name     string   `json:"name"`
	Version  int64    `json:"version"`
	Keys     []string `json:"keys"`
	Messages []string `json:"messages"`
	History  bool     `json:"history,omitempty"`
	// Detail is what a layer above sagas adds, such as a workflow's steps.
	Detail json.RawMessage `json:"detail,omitempty"`
}

// Describe stores what an endpoint runs, in place of what the last process to start stored.
func (s *Store) Describe(ctx context.Context, endpoint string, d Description) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return s.exec(ctx, `INSERT INTO {endpoints} (name, description, started) VALUES (?, ?, ?)
		ON CONFLICT (name) DO UPDATE SET description = excluded.description, started = excluded.started`,
		endpoint, string(text), int64(s.Now()))
}

// ActivityLife is how long the counts of a minute are kept.
const ActivityLife = 48 * time.Hour

// Activity counts what an endpoint did. It is for charts: a process that dies loses its last seconds.
type Activity struct{ Handled, Retried, Dead int64 }

// AddActivity adds to the counts of the current minute.
func (s *Store) AddActivity(ctx context.Context, endpoint string, a Activity) error {
	minute := s.Now().Time().Truncate(time.Minute)
	return s.exec(ctx, `INSERT INTO {activity} AS a (id, endpoint, minute, expires, handled, retried, dead) VALUES (?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET handled = a.handled + excluded.handled, retried = a.retried + excluded.retried, dead = a.dead + excluded.dead`,
		sqldb.Hash("activity", endpoint, minute.String()), endpoint, int64(At(minute)), int64(At(minute).Add(ActivityLife)), a.Handled, a.Retried, a.Dead)
}
