package store

import (
	"context"
	"encoding/json"
)

// A Description tells tools that have none of the user's types what an endpoint runs.
type Description struct {
	Messages []string          `json:"messages"` // the types that plain handlers take
	Sagas    []SagaDescription `json:"sagas"`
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
