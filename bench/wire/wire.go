// Package wire is the contract that every peer keeps: its flags, the Rebus message format, and
// plain RabbitMQ plumbing for the peers whose library has none.
package wire

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	Exchange = "RebusTopics"

	HeaderID          = "rbs2-msg-id"
	HeaderType        = "rbs2-msg-type"
	HeaderContentType = "rbs2-content-type"
	ContentType       = "application/json;charset=utf-8"

	// A message's type is also its routing key.
	AmountsCalculated    = "SagaDemo.Messages.AmountsCalculated, SagaDemo.Messages"
	TaxesCalculated      = "SagaDemo.Messages.TaxesCalculated, SagaDemo.Messages"
	PayoutMethodSelected = "SagaDemo.Messages.PayoutMethodSelected, SagaDemo.Messages"
	PayoutReady          = "SagaDemo.Messages.PayoutReady, SagaDemo.Messages"
	PayoutNotReady       = "SagaDemo.Messages.PayoutNotReady, SagaDemo.Messages"
)

// Inputs are the events that a case waits for.
var Inputs = []string{AmountsCalculated, TaxesCalculated, PayoutMethodSelected}

// Outputs are the results that it may end with.
var Outputs = []string{PayoutReady, PayoutNotReady}

// Message is an input or an output.
type Message struct{ ID, Type, CaseNumber string }

type body struct{ CaseNumber string }

// Body is the message's JSON payload.
func (m Message) Body() []byte {
	b, _ := json.Marshal(body{m.CaseNumber})
	return b
}

// Decode reads an input event.
func Decode(id, msgType string, payload []byte) (Message, error) {
	var b body
	if err := json.Unmarshal(payload, &b); err != nil {
		return Message{}, err
	}
	if id == "" || b.CaseNumber == "" || !slices.Contains(Inputs, msgType) {
		return Message{}, errors.New("not a payout event")
	}
	return Message{id, msgType, b.CaseNumber}, nil
}

// Partition maps a case to one of n lanes.
func Partition(caseNumber string, n int) int {
	return int(crc32.ChecksumIEEE([]byte(caseNumber)) % uint32(n))
}

// Config holds the flags common to all peers.
type Config struct {
	Transport, Store, Queue string
	Timeout                 time.Duration
	Parallelism, Prefetch   int
}

// Postgres reports whether the store is a PostgreSQL URL rather than an SQLite file.
func (c Config) Postgres() bool { return IsPostgres(c.Store) }

// IsPostgres is [Config.Postgres] for any address.
func IsPostgres(store string) bool {
	return strings.HasPrefix(store, "postgres://") || strings.HasPrefix(store, "postgresql://")
}

// Main parses the flags and calls run with a context that ends on SIGTERM or SIGINT.
func Main(run func(context.Context, Config) error) {
	var c Config
	flag.StringVar(&c.Transport, "transport", "", "AMQP URL")
	flag.StringVar(&c.Store, "store", "", "postgres://... or path/to/file.db")
	flag.StringVar(&c.Queue, "queue", "payout", "input queue")
	flag.DurationVar(&c.Timeout, "timeout", 20*time.Second, "saga timeout")
	flag.IntVar(&c.Parallelism, "parallelism", 16, "messages handled at once")
	flag.IntVar(&c.Prefetch, "prefetch", 256, "unacknowledged messages in all")
	flag.Parse()
	if c.Transport == "" || c.Store == "" || c.Parallelism < 1 || c.Prefetch < 1 {
		log.Fatal("-transport and -store are required; -parallelism and -prefetch must be positive")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if err := run(ctx, c); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

// Ready tells the harness that the peer is consuming.
func Ready() { fmt.Println("ready") }
