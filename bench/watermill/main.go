// Command watermill runs the payout saga on Watermill: its AMQP Pub/Sub and router, its forwarder
// as the outbox, its delayed PostgreSQL messages as timeouts, and GORM for the saga and the inbox.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	gormlogger "gorm.io/gorm/logger"

	"github.com/sagabus/sagabus/bench/wire"
)

var (
	poll = flag.Duration("poll", 100*time.Millisecond, "poll interval for timeouts and the outbox")
	// A forwarder waits for each confirm before the next publish, so one alone is a bottleneck.
	forwarders = flag.Int("forwarders", 4, "outbox tables, each with its own forwarder")

	logger = watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
)

const timeoutTopic = "timeouts"

func outboxTopic(i int) string { return fmt.Sprint("outbox_", i) }

type Saga struct {
	CaseNumber             string `gorm:"primaryKey"`
	StartedBy              string // ID of the first message; tells this saga's timeout from an earlier one's
	Amounts, Taxes, Method bool
}

func (Saga) TableName() string { return "watermill_sagas" }

type Inbox struct {
	MessageID string `gorm:"primaryKey"`
}

func (Inbox) TableName() string { return "watermill_inbox" }

var columns = map[string]string{
	wire.AmountsCalculated:    "amounts",
	wire.TaxesCalculated:      "taxes",
	wire.PayoutMethodSelected: "method",
}

type service struct {
	db      *gorm.DB
	timeout time.Duration
}

func (s service) onEvent(msg *message.Message) error {
	m, err := wire.Decode(msg.UUID, msg.Metadata.Get(wire.HeaderType), msg.Payload)
	if err != nil {
		log.Printf("dropping %q: %v", msg.UUID, err)
		return nil
	}
	return s.db.Transaction(func(tx *gorm.DB) error {
		if r := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&Inbox{m.ID}); r.Error != nil || r.RowsAffected == 0 {
			return r.Error
		}
		// Handlers compete for a case, so one upsert creates or locks, updates and loads its row.
		saga := Saga{m.CaseNumber, m.ID, m.Type == wire.AmountsCalculated, m.Type == wire.TaxesCalculated, m.Type == wire.PayoutMethodSelected}
		err := tx.Clauses(clause.Returning{}, clause.OnConflict{
			Columns:   []clause.Column{{Name: "case_number"}},
			DoUpdates: clause.AssignmentColumns([]string{columns[m.Type]}),
		}).Create(&saga).Error
		switch {
		case err != nil:
			return err
		case saga.StartedBy == m.ID:
			return s.startTimeout(tx, m)
		case saga.Amounts && saga.Taxes && saga.Method:
			return finish(tx, saga.CaseNumber, saga.StartedBy, wire.PayoutReady)
		}
		return nil
	})
}

func (s service) onTimeout(msg *message.Message) error {
	return s.db.Transaction(func(tx *gorm.DB) error {
		return finish(tx, msg.Metadata.Get("case"), msg.Metadata.Get("started_by"), wire.PayoutNotReady)
	})
}

func (s service) startTimeout(tx *gorm.DB, m wire.Message) error {
	pub, err := txPublisher(tx, wsql.PostgreSQLQueueSchema{})
	if err != nil {
		return err
	}
	msg := message.NewMessage(watermill.NewUUID(), m.Body())
	// delay.Message would cut the time to whole seconds, and so fire up to a second early.
	due := time.Now().Add(s.timeout).Format(time.RFC3339Nano)
	msg.Metadata = message.Metadata{"case": m.CaseNumber, "started_by": m.ID, delay.DelayedUntilKey: due}
	return pub.Publish(timeoutTopic, msg)
}

// finish deletes the saga, if it still runs, and puts its outcome in the outbox.
func finish(tx *gorm.DB, caseNumber, startedBy, outcome string) error {
	if r := tx.Delete(&Saga{}, "case_number = ? AND started_by = ?", caseNumber, startedBy); r.Error != nil || r.RowsAffected == 0 {
		return r.Error
	}
	pub, err := txPublisher(tx, wsql.DefaultPostgreSQLSchema{})
	if err != nil {
		return err
	}
	msg := message.NewMessage(watermill.NewUUID(), wire.Message{CaseNumber: caseNumber}.Body())
	msg.Metadata = message.Metadata{wire.HeaderType: outcome, wire.HeaderContentType: wire.ContentType}
	topic := outboxTopic(wire.Partition(caseNumber, *forwarders))
	return forwarder.NewPublisher(pub, forwarder.PublisherConfig{ForwarderTopic: topic}).Publish(outcome, msg)
}

func txPublisher(tx *gorm.DB, schema wsql.SchemaAdapter) (message.Publisher, error) {
	return wsql.NewPublisher(wsql.TxFromStdSQL(tx.Statement.ConnPool.(*sql.Tx)), wsql.PublisherConfig{SchemaAdapter: schema}, logger)
}

func amqpConfig(cfg wire.Config) amqp.Config {
	topicAsKey := func(topic string) string { return topic }
	c := amqp.NewDurablePubSubConfig(cfg.Transport, amqp.GenerateQueueNameConstant(cfg.Queue))
	c.Exchange.GenerateName = amqp.GenerateExchangeNameConstant(wire.Exchange)
	c.Exchange.Type = "topic"
	c.QueueBind.GenerateRoutingKey = topicAsKey
	c.Publish = amqp.PublishConfig{GenerateRoutingKey: topicAsKey, ConfirmDelivery: true, ChannelPoolSize: *forwarders}
	c.Consume.Qos.PrefetchCount = max(1, cfg.Prefetch/cfg.Parallelism)
	c.Marshaler = amqp.DefaultMarshaler{
		MessageUUIDHeaderKey: wire.HeaderID,
		PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
			p.MessageId = p.Headers[wire.HeaderID].(string)
			return p
		},
	}
	return c
}

func main() { wire.Main(run) }

func run(ctx context.Context, cfg wire.Config) error {
	if !cfg.Postgres() {
		return errors.New("-store must be a PostgreSQL URL")
	}
	db, err := gorm.Open(postgres.Open(cfg.Store), &gorm.Config{SkipDefaultTransaction: true, Logger: gormlogger.Discard})
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	pool.SetMaxOpenConns(cfg.Parallelism + *forwarders + 2)
	pool.SetMaxIdleConns(cfg.Parallelism + *forwarders + 2)
	if err := db.AutoMigrate(&Saga{}, &Inbox{}); err != nil {
		return err
	}

	events, err1 := amqp.NewSubscriber(amqpConfig(cfg), logger)
	publisher, err2 := amqp.NewPublisher(amqpConfig(cfg), logger)
	outbox, err3 := wsql.NewSubscriber(wsql.BeginnerFromStdSQL(pool), wsql.SubscriberConfig{
		SchemaAdapter:  wsql.DefaultPostgreSQLSchema{},
		OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval:   *poll,
	}, logger)
	timeouts, err4 := wsql.NewDelayedPostgreSQLSubscriber(wsql.BeginnerFromStdSQL(pool), wsql.DelayedPostgreSQLSubscriberConfig{
		DeleteOnAck: true,
		Logger:      logger,
		OverrideSubscriberConfig: func(c *wsql.SubscriberConfig) error {
			c.PollInterval = *poll
			c.AckDeadline = new(time.Duration) // none: a missed deadline acks the rest of its batch
			return nil
		},
	})
	router, err5 := message.NewRouter(message.RouterConfig{}, logger)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return err
	}
	router.AddMiddleware(middleware.Retry{MaxRetries: 3, InitialInterval: 50 * time.Millisecond, Multiplier: 2}.Middleware, middleware.Recoverer)

	// Tables and bindings must all exist before the first handler starts.
	s := service{db, cfg.Timeout}
	err = timeouts.(message.SubscribeInitializer).SubscribeInitialize(timeoutTopic)
	router.AddConsumerHandler("timeouts", timeoutTopic, timeouts, s.onTimeout)
	for _, key := range wire.Inputs {
		err = errors.Join(err, events.SubscribeInitialize(key))
	}
	// A subscription handles one message at a time. All read the one queue, whatever topic they name.
	for i := range cfg.Parallelism {
		router.AddConsumerHandler(fmt.Sprint("events_", i), wire.Inputs[0], events, s.onEvent)
	}
	// Forwarders share a handler name, so each needs a router of its own.
	done := make(chan error, *forwarders+1)
	for i := range *forwarders {
		f, ferr := forwarder.NewForwarder(outbox, publisher, logger, forwarder.Config{ForwarderTopic: outboxTopic(i)})
		if err = errors.Join(err, ferr, outbox.SubscribeInitialize(outboxTopic(i))); err != nil {
			return err
		}
		go func() { done <- f.Run(ctx) }()
	}
	go func() { done <- router.Run(ctx) }()
	go func() { <-router.Running(); wire.Ready() }()
	return <-done
}
