package store

import (
	"context"
	"encoding/json"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/persistence/model"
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
	row := model.Endpoint{Name: endpoint, Description: string(text), Started: int64(s.Now())}
	replace := clause.OnConflict{Columns: []clause.Column{{Name: "name"}}, DoUpdates: clause.AssignmentColumns([]string{"description", "started"})}
	return s.db.Write(ctx, func(tx *sqldb.Tx) error { return tx.Table("endpoints").Clauses(replace).Create(&row).Error })
}

// ActivityLife is how long the counts of a minute are kept.
const ActivityLife = 48 * time.Hour

// Activity counts what an endpoint did. It is for charts: a process that dies loses its last seconds.
type Activity struct{ Handled, Retried, Dead int64 }

// AddActivity adds to the counts of the current minute.
func (s *Store) AddActivity(ctx context.Context, endpoint string, a Activity) error {
	minute := s.Now().Time().Truncate(time.Minute)
	row := model.Activity{
		ID: sqldb.Hash("activity", endpoint, minute.String()).Bytes(), Endpoint: endpoint,
		Minute: int64(At(minute)), Expires: int64(At(minute).Add(ActivityLife)), Handled: a.Handled, Retried: a.Retried, Dead: a.Dead,
	}
	add := clause.OnConflict{Columns: []clause.Column{{Name: "id"}}}
	for _, name := range []string{"handled", "retried", "dead"} {
		sum := gorm.Expr("? + ?", clause.Column{Table: clause.CurrentTable, Name: name}, clause.Column{Table: "excluded", Name: name})
		add.DoUpdates = append(add.DoUpdates, clause.Assignment{Column: clause.Column{Name: name}, Value: sum})
	}
	return s.db.Write(ctx, func(tx *sqldb.Tx) error { return tx.Table("activity").Clauses(add).Create(&row).Error })
}
