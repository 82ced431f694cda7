// Package wire connects a sample to the transport and the store that its flags name.
package wire

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/rabbitmq"
	"github.com/sagabus/sagabus/transport/sqlqueue"
)

// Flags says where messages travel and where state is kept.
type Flags struct {
	Transport string // an amqp:// URL, or empty for queues in the store
	Store     string // a postgres:// URL, a SQLite file, or empty for a temporary one
}

// Register adds -transport and -store to the command line, with f's values as their defaults.
func (f *Flags) Register() {
	flag.StringVar(&f.Transport, "transport", f.Transport, "RabbitMQ's amqp:// `URL`; without it, messages travel through the store")
	flag.StringVar(&f.Store, "store", f.Store, "a postgres:// URL or a SQLite `file`")
}

// A Connection is an open store and transport.
type Connection struct {
	Store     *persistence.Store
	Transport transport.Transport
	closers   []func() error
}

// Open connects, and makes the store's tables if they are missing.
func (f Flags) Open(ctx context.Context) (_ *Connection, err error) {
	c := &Connection{}
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	if f.Store == "" {
		folder, err := os.MkdirTemp("", "sagabus")
		if err != nil {
			return nil, err
		}
		f.Store = filepath.Join(folder, "sample.db")
		c.closers = append(c.closers, func() error { return os.RemoveAll(folder) })
	}
	open := sqlite.Open
	if scheme, _, isURL := strings.Cut(f.Store, "://"); scheme == "postgres" || scheme == "postgresql" {
		open = func(address string) (*gorm.DB, error) { return awaitPostgres(ctx, address) }
	} else if isURL {
		return nil, errors.New("-store takes a postgres:// URL or the path of a SQLite file")
	}
	db, err := open(f.Store)
	if err != nil {
		return nil, err
	}
	if c.Store, err = persistence.New(ctx, db, persistence.Config{}); err != nil {
		return nil, err
	}
	c.closers = append(c.closers, c.Store.Close)

	if f.Transport == "" {
		c.Transport = sqlqueue.New(c.Store)
		return c, nil
	}
	broker, err := rabbitmq.New(rabbitmq.Config{URL: f.Transport})
	if err != nil {
		return nil, err
	}
	c.Transport, c.closers = broker, append(c.closers, broker.Close)
	return c, nil
}

// awaitPostgres waits up to a minute for a server that is away or starting, since a sample has no
// supervisor to start it again. A wrong address, password or database is an error at once.
func awaitPostgres(ctx context.Context, address string) (*gorm.DB, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for first := true; ; first = false {
		db, err := postgres.Open(address)
		refusal, answered := errors.AsType[*pgconn.PgError](err)
		if err == nil || errors.Is(err, postgres.ErrAddress) || answered && !strings.HasPrefix(refusal.Code, "57") {
			return db, err
		}
		if first {
			slog.Warn("waiting for PostgreSQL", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Close closes all that Open opened.
func (c *Connection) Close() (err error) {
	for i := len(c.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, c.closers[i]())
	}
	return err
}

// Main parses the command line and calls run with a context that ends on Ctrl-C or SIGTERM.
func Main(run func(context.Context) error) {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	var err error
	if flag.NArg() > 0 {
		err = fmt.Errorf("%q is no flag; see -help", flag.Arg(0))
	} else {
		err = run(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
