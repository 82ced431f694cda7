package persistence_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
)

// loadApart loads the first stored database under the names that apart gives.
func loadApart(t *testing.T, db *gorm.DB) {
	stored, err := os.ReadFile(storedPath(1, db))
	rig.Must(t, err)
	config, script := apart(db), string(stored)
	tables, rows, _ := strings.Cut(script, rowsMark)
	script = strings.ReplaceAll(tables, `"sagabus_`, `"`+config.Prefix)
	for row := range strings.Lines(rows) {
		table, values, _ := strings.Cut(strings.TrimPrefix(row, "INSERT INTO sagabus_"), " ")
		script += `INSERT INTO "` + config.Prefix + table + `" ` + values
	}
	if config.Schema != "" {
		script = fmt.Sprintf("CREATE SCHEMA %q; SET LOCAL search_path = %[1]q;\n", config.Schema) + script
	}
	runScript(t, db, script)
}

// The names are not the default ones, and on PostgreSQL the database publishes all its tables.
func TestEachWayToMigrateLeavesAStoreThatWorks(t *testing.T) {
	t.Parallel()
	ways := map[string]func(t *testing.T, address string, from int){
		"processes together": func(t *testing.T, address string, _ int) {
			var starting sync.WaitGroup
			for range 6 {
				db := storetest.OpenDB(t, address)
				starting.Go(func() {
					if _, err := persistence.New(t.Context(), db, apart(db)); err != nil {
						t.Error(err)
					}
				})
			}
			starting.Wait()
		},
		"a deploy step": func(t *testing.T, address string, _ int) {
			db := storetest.OpenDB(t, address)
			rig.Must(t, persistence.Migrate(t.Context(), db, apart(db)))
		},
		"printed": func(t *testing.T, address string, from int) {
			db := storetest.OpenDB(t, address)
			script, err := persistence.MigrationSQL(persistence.Dialect(db.Name()), apart(db), from)
			rig.Must(t, err)
			runScript(t, db, script)
		},
	}
	for name, migrate := range ways {
		for from := range 2 {
			t.Run(fmt.Sprint(name, " from ", from), func(t *testing.T) {
				testenv.EachDatabase(t, func(t *testing.T, address string) {
					db := storetest.OpenDB(t, address)
					if from == 1 {
						loadApart(t, db)
					}
					if db.Name() == string(persistence.PostgreSQL) {
						runScript(t, db, "CREATE PUBLICATION everything FOR ALL TABLES")
					}
					config := apart(db)
					config.SkipMigration = true
					_, err := persistence.New(t.Context(), db, config)
					rig.Fails(t, err, fmt.Sprint("schema version ", from), "sagactl migrate")

					migrate(t, address, from)
					rig.Equal(t, "tables under the default names", db.Migrator().HasTable("sagabus_schema"), false)
					useApart(t, db, config, from)
				})
			})
		}
	}
}

// useApart has an invoice wait in line, hold a payment and time out.
func useApart(t *testing.T, db *gorm.DB, config persistence.Config, from int) {
	w := rig.New(t, testenv.SQLitePath(t)) // for its transport and its clock
	config.Clock = w.Clock.Now
	s, err := persistence.New(t.Context(), db, config)
	rig.Must(t, err)
	w.Start(handler.Config{Store: s}, invoices(true), bookings())
	w.Deliver(payment{Ref: "ref-fresh", Amount: 7}, issued{"fresh", "ref-fresh"})
	w.Advance(time.Minute)
	w.Advance(patience)
	all := fmt.Sprint(rig.Sent[happened](w))
	rig.Contains(t, all, "fresh is due with 7 paid")
	if from == 1 {
		rig.Contains(t, all, "счёт-1 is due with 21 paid")
	}
}

func TestEveryTableHasAPrimaryKey(t *testing.T) {
	t.Parallel()
	var lacking []string
	rig.Must(t, storetest.Open(t, testenv.PostgresURL(t), nil).DB().Raw(`SELECT relname FROM pg_class c
		WHERE relkind = 'r' AND relname LIKE 'sagabus%' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`).Scan(&lacking).Error)
	rig.Equal(t, "tables that logical replication could not update", strings.Join(lacking, " "), "")
}

func TestAMigrationThatLosesADeadlockTriesAgain(t *testing.T) {
	t.Parallel()
	db := storetest.OpenDB(t, testenv.PostgresURL(t))
	load(t, db, busyPath(db), 1)
	awaitWaiter := func(table string) {
		rig.Until(t, "someone waits for "+table, func() bool {
			var waiters int
			rig.Must(t, db.Raw(`SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = to_regclass(?)
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, table).Scan(&waiters).Error)
			return waiters > 0
		})
	}
	// The first only holds the migration up until the rival waits for it. The rival never looks for a deadlock.
	first, rival := db.Begin(), db.Begin()
	defer first.Rollback()
	defer rival.Rollback()
	rig.Must(t, first.Exec("SELECT FROM sagabus_parked").Error)
	rig.Must(t, rival.Exec("SET LOCAL deadlock_timeout = '1h'; SELECT FROM sagabus_inbox").Error)

	migrated, read := make(chan error, 1), make(chan error, 1)
	go func() { migrated <- persistence.Migrate(t.Context(), db, persistence.Config{}) }()
	awaitWaiter("sagabus_parked")
	go func() { read <- rival.Exec("SELECT FROM sagabus_instances").Error }()
	awaitWaiter("sagabus_instances")
	rig.Must(t, first.Commit().Error)

	rig.Must(t, rig.Await(t, read, "the migration to lose"))
	rig.Must(t, rival.Commit().Error)
	rig.Must(t, rig.Await(t, migrated, "the migration"))
}

// BenchmarkUpgrade migrates a million instances, each with a timeout, and three million inbox rows.
// Run it with -benchtime 1x.
func BenchmarkUpgrade(b *testing.B) {
	db := storetest.OpenDB(b, testenv.StartPostgres(b).URL)
	stored, err := os.ReadFile(storedPath(1, db))
	rig.Must(b, err)
	rig.Must(b, db.Exec(string(stored)).Error)
	// Each is a copy of the stored invoice or its timeout, under new ids that rise as ours do.
	const copies = ` FROM sagabus_instances i JOIN sagabus_outbox o ON position(o.id IN i.meta) > 0 AND i.saga = 'invoice',
		generate_series(1, 1000000) n, LATERAL (SELECT int8send(1) || int8send(n) AS instance, int8send(2) || int8send(n) AS token) new`
	for _, statement := range []string{
		`CREATE TABLE copies AS SELECT instance, token, overlay(meta PLACING token FROM position(o.id IN meta)) AS meta, data, o.due + n AS due, body,
			overlay(headers PLACING encode(instance, 'hex')::uuid::text::bytea FROM position('sagabus-timeout-of' IN headers) + 19) AS headers` + copies,
		"INSERT INTO sagabus_instances SELECT instance, 'main', 'invoice', 1, 1, '', due, due, meta, data FROM copies",
		"INSERT INTO sagabus_outbox SELECT token, 'main', due, due, due, 'main', '', 0, '', NULL, headers, body FROM copies",
		"INSERT INTO sagabus_inbox SELECT decode(md5(n::text), 'hex') AS id, n FROM generate_series(1, 3000000) n ORDER BY id",
		"DROP TABLE copies", "VACUUM ANALYZE", "CHECKPOINT",
	} {
		rig.Must(b, db.Exec(statement).Error)
	}
	b.ResetTimer()
	rig.Must(b, persistence.Migrate(b.Context(), db, persistence.Config{}))
	b.StopTimer()
	var moved int
	rig.Must(b, db.Raw("SELECT count(*) FROM sagabus_parked WHERE state = 'scheduled'").Scan(&moved).Error)
	rig.Equal(b, "timeouts moved", moved, 1_000_003)
}
