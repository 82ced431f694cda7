// Command handrolled runs the payout saga on amqp091-go and GORM, with no framework.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/google/uuid"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/sagabus/sagabus/bench/wire"
)

var (
	poll  = flag.Duration("poll", 100*time.Millisecond, "poll interval for timeouts and the outbox")
	batch = flag.Int("batch", 500, "rows per outbox or timeout batch")
	// Both drivers cache prepared statements per connection already.
	prepare = flag.Bool("gorm-prepare", false, "use GORM's PrepareStmt as well")

	ownTable = flag.Bool("own-table", false, "write a row of the application's own for each event")
)

type Saga struct {
	CaseNumber             string `gorm:"primaryKey"`
	Amounts, Taxes, Method bool
}

type Inbox struct {
	MessageID string `gorm:"primaryKey"`
}

type Timeout struct {
	CaseNumber string `gorm:"primaryKey"`
	DueMillis  int64  `gorm:"index"`
}

type Outbox struct {
	Seq                         int64 `gorm:"primaryKey"`
	MessageID, Type, CaseNumber string
}

type service struct {
	db      *gorm.DB
	broker  *wire.Broker
	timeout time.Duration
	wake    chan struct{} // tells the relay of new outbox rows
}

func main() { wire.Main(run) }

func run(ctx context.Context, cfg wire.Config) error {
	db, err := open(cfg)
	if err != nil {
		return err
	}
	broker, err := wire.Dial(cfg)
	if err != nil {
		return err
	}
	s := &service{db, broker, cfg.Timeout, make(chan struct{}, 1)}
	go loop(ctx, s.wake, s.relay)
	go loop(ctx, nil, s.expire)
	return broker.Consume(ctx, s.handle)
}

func open(cfg wire.Config) (*gorm.DB, error) {
	dialect, conns := postgres.Open(cfg.Store), cfg.Parallelism+2
	if !cfg.Postgres() {
		const options = "?_journal_mode=WAL&_synchronous=FULL&_txlock=immediate&_busy_timeout=5000&_stmt_cache_size=64"
		dialect, conns = sqlite.Open(cfg.Store+options), 1
	}
	db, err := gorm.Open(dialect, &gorm.Config{PrepareStmt: *prepare, SkipDefaultTransaction: true, Logger: logger.Discard})
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(conns)
	pool.SetMaxIdleConns(conns)
	return db, db.AutoMigrate(&Saga{}, &Inbox{}, &Timeout{}, &Outbox{}, &wire.Entry{})
}

// handle applies one event in one transaction. It takes no context, so a shutdown lets it finish.
func (s *service) handle(_ context.Context, m wire.Message) error {
	finished := false
	err := s.db.Transaction(func(tx *gorm.DB) error {
		if r := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&Inbox{m.ID}); r.Error != nil || r.RowsAffected == 0 {
			return r.Error
		}
		if *ownTable {
			if err := tx.Create(&wire.Entry{CaseNumber: m.CaseNumber, Type: m.Type}).Error; err != nil {
				return err
			}
		}
		saga := Saga{CaseNumber: m.CaseNumber}
		loaded := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Find(&saga)
		if loaded.Error != nil {
			return loaded.Error
		}
		saga.Amounts = saga.Amounts || m.Type == wire.AmountsCalculated
		saga.Taxes = saga.Taxes || m.Type == wire.TaxesCalculated
		saga.Method = saga.Method || m.Type == wire.PayoutMethodSelected
		switch {
		case loaded.RowsAffected == 0:
			if err := tx.Create(&saga).Error; err != nil {
				return err
			}
			return tx.Create(&Timeout{m.CaseNumber, time.Now().Add(s.timeout).UnixMilli()}).Error
		case saga.Amounts && saga.Taxes && saga.Method:
			finished = true
			if err := tx.Delete(&saga).Error; err != nil {
				return err
			}
			return finish(tx, wire.PayoutReady, m.CaseNumber)
		default:
			return tx.Updates(&saga).Error
		}
	})
	if finished {
		s.wakeRelay()
	}
	return err
}

// finish drops the timeouts of deleted sagas and queues their outcome.
func finish(tx *gorm.DB, outcome string, cases ...string) error {
	if err := tx.Delete(&Timeout{}, "case_number IN ?", cases).Error; err != nil {
		return err
	}
	rows := make([]Outbox, len(cases))
	for i, c := range cases {
		rows[i] = Outbox{MessageID: uuid.NewString(), Type: outcome, CaseNumber: c}
	}
	return tx.Create(&rows).Error
}

// expire ends one batch of overdue sagas.
func (s *service) expire(context.Context) (int, error) {
	var cases []string
	err := s.db.Transaction(func(tx *gorm.DB) error {
		err := tx.Raw(`DELETE FROM sagas WHERE case_number IN
			(SELECT case_number FROM timeouts WHERE due_millis <= ? ORDER BY due_millis LIMIT ?)
			RETURNING case_number`, time.Now().UnixMilli(), *batch).Scan(&cases).Error
		if err != nil || len(cases) == 0 {
			return err
		}
		return finish(tx, wire.PayoutNotReady, cases...)
	})
	if len(cases) > 0 {
		s.wakeRelay()
	}
	return len(cases), err
}

// relay publishes one batch of the outbox, and deletes it once confirmed.
func (s *service) relay(ctx context.Context) (int, error) {
	var rows []Outbox
	if err := s.db.Order("seq").Limit(*batch).Find(&rows).Error; err != nil || len(rows) == 0 {
		return 0, err
	}
	msgs := make([]wire.Message, len(rows))
	for i, r := range rows {
		msgs[i] = wire.Message{ID: r.MessageID, Type: r.Type, CaseNumber: r.CaseNumber}
	}
	if err := s.broker.Publish(ctx, msgs...); err != nil {
		return 0, err
	}
	return len(rows), s.db.Delete(&rows).Error
}

func (s *service) wakeRelay() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// loop calls step on every poll or wake-up, and again at once after a full batch.
func loop(ctx context.Context, wake <-chan struct{}, step func(context.Context) (int, error)) {
	for tick := time.Tick(*poll); ctx.Err() == nil; {
		if n, err := step(ctx); err != nil {
			log.Print(err)
		} else if n == *batch {
			continue
		}
		select {
		case <-tick:
		case <-wake:
		}
	}
}
