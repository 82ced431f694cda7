// Package testenv gives tests real databases and a real broker.
//
// Call [Main] from TestMain. The shared servers start on first use, once for each test binary; a test
// that crashes a server starts its own. A test skips if a server's program is missing, or fails if
// SAGABUS_REQUIRE_SERVERS is 1. PG_BIN and RABBITMQ_SERVER choose other builds.
package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/testkit/testenv/servers"
)

var (
	sharedPostgres shared[*servers.Postgres]
	sharedRabbit   shared[*servers.Rabbit]
)

// Main runs the tests, stops the shared servers, fails if a goroutine has leaked, and exits.
func Main(m *testing.M) {
	code := m.Run()
	sharedPostgres.stop()
	sharedRabbit.stop()
	if code == 0 {
		// GORM never stops the cache that PrepareStmt makes.
		if err := goleak.Find(goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// PostgresURL makes an empty database on the shared server and drops it after the test.
func PostgresURL(t testing.TB) string {
	t.Helper()
	server := sharedPostgres.get(t, func() (*servers.Postgres, error) {
		return servers.StartPostgres("fsync=off", "full_page_writes=off")
	})
	name := Name(t)
	if err := execute(server.URL, `CREATE DATABASE "`+name+`"`); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := execute(server.URL, `DROP DATABASE "`+name+`" WITH (FORCE)`); err != nil {
			t.Error(err)
		}
	})
	return server.DatabaseURL(name)
}

func execute(url, statement string) error {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	return errors.Join(conn.Exec(ctx, statement).Close(), conn.Close(ctx))
}

// SQLitePath names a file that does not exist yet and is deleted after the test.
func SQLitePath(t testing.TB) string {
	t.Helper()
	return filepath.Join(t.TempDir(), "sagabus.db")
}

// EachDatabase runs the parallel subtests "sqlite" and "postgres", each with an empty database.
// The address is a file's path or a postgres:// URL.
func EachDatabase(t *testing.T, test func(t *testing.T, address string)) {
	t.Helper()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, SQLitePath(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, PostgresURL(t))
	})
}

// RabbitURL is the URL of the shared broker. Keep tests apart with [Name].
func RabbitURL(t testing.TB) string {
	t.Helper()
	return sharedRabbit.get(t, func() (*servers.Rabbit, error) { return servers.StartRabbit() }).URL
}

// Name returns a new name for a queue, a topic or a database: at most 50 lower-case letters, digits
// and underscores, starting with the test's name.
func Name(t testing.TB) string {
	name := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(t.Name()))
	return fmt.Sprintf("%.37s_%.12s", name, strings.ToLower(rand.Text()))
}

// StartPostgres starts a durable server for this test alone. Settings have the form "name=value".
func StartPostgres(t testing.TB, settings ...string) *servers.Postgres {
	t.Helper()
	server, err := servers.StartPostgres(settings...)
	requireStarted(t, err)
	t.Cleanup(server.Stop)
	return server
}

// StartRabbit starts a broker for this test alone. Settings are lines of rabbitmq.conf.
func StartRabbit(t testing.TB, settings ...string) *servers.Rabbit {
	t.Helper()
	server, err := servers.StartRabbit(settings...)
	requireStarted(t, err)
	t.Cleanup(server.Stop)
	return server
}

// StartRabbitCluster starts so many brokers, as one cluster, for this test alone.
func StartRabbitCluster(t testing.TB, size int) []*servers.Rabbit {
	t.Helper()
	cluster := []*servers.Rabbit{StartRabbit(t)}
	for len(cluster) < size {
		peer, err := cluster[0].StartPeer()
		requireStarted(t, err)
		t.Cleanup(peer.Stop)
		cluster = append(cluster, peer)
	}
	return cluster
}

// StartPgBouncer returns the URL of a database through a pooler in transaction mode.
func StartPgBouncer(t testing.TB, databaseURL string) string {
	t.Helper()
	pooler, err := servers.StartPgBouncer(databaseURL)
	requireStarted(t, err)
	t.Cleanup(pooler.Stop)
	return pooler.URL
}

func requireStarted(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("SAGABUS_REQUIRE_SERVERS") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// shared is a server that the first test to need it starts.
type shared[S interface{ Stop() }] struct {
	once    sync.Once
	server  S
	err     error
	started bool
}

func (s *shared[S]) get(t testing.TB, start func() (S, error)) S {
	t.Helper()
	s.once.Do(func() {
		s.server, s.err = start()
		s.started = s.err == nil
	})
	requireStarted(t, s.err)
	return s.server
}

func (s *shared[S]) stop() {
	if s.started {
		s.server.Stop()
	}
}
