package persistence_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	driver "gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// apart is a configuration with nothing left at its default that the database allows.
func apart(db *gorm.DB) persistence.Config {
	return persistence.Config{Prefix: "Bus_", Schema: map[string]string{"postgres": "Messaging"}[db.Name()]}
}

func TestANewerSchemaIsUsedOnlyIfItSaysSo(t *testing.T) {
	rig.Each(t, func(t *testing.T, w *rig.World) {
		w.Exec("UPDATE {schema} SET version = 99")
		_, err := persistence.New(t.Context(), w.Store.DB(), persistence.Config{})
		rig.Must(t, err)
		rig.Equal(t, "the version is left alone", w.Count("{schema} WHERE version = 99"), 1)
		w.Exec("UPDATE {schema} SET oldest = 98")
		_, err = persistence.New(t.Context(), w.Store.DB(), persistence.Config{})
		rig.Fails(t, err, "version 99", "upgrade sagabus")
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	db := storetest.OpenDB(t, testenv.SQLitePath(t))
	for want, config := range map[string]persistence.Config{
		"Config.Prefix":   {Prefix: `x"; DROP TABLE y; --`},
		"up to 40":        {Prefix: strings.Repeat("x", 41)},
		"has no schemas;": {Schema: "s"},
	} {
		_, err := persistence.New(t.Context(), db, config)
		rig.Fails(t, err, want)
	}
	_, err := persistence.New(t.Context(), nil, persistence.Config{})
	rig.Fails(t, err, "is nil")

	inMemory, err := gorm.Open(driver.Open(":memory:"))
	rig.Must(t, err)
	_, err = persistence.New(t.Context(), inMemory, persistence.Config{})
	rig.Fails(t, err, "use a file")
	pool, _ := inMemory.DB()
	rig.Must(t, pool.Close())
}

func TestSQLiteOpensTheVeryFileDurably(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	s := storetest.Open(t, path, nil)
	_, err := os.Stat(path)
	rig.Must(t, err)
	var settings string
	rig.Must(t, s.DB().Raw("SELECT journal_mode || synchronous FROM pragma_journal_mode, pragma_synchronous").Scan(&settings).Error)
	rig.Equal(t, "journal mode and synchronous", settings, "wal2")

	_, err = sqlite.Open(filepath.Join(path, "no", "folder.db"))
	rig.Fails(t, err, "folder.db")
}

func TestAWriteGivesUpWithItsContextWhileAnotherProcessHasSQLitesLock(t *testing.T) {
	w := rig.New(t, testenv.SQLitePath(t))
	other := storetest.OpenDB(t, w.Address).Begin()
	rig.Must(t, other.Error)
	defer other.Rollback()
	db := (*store.Store)(w.Store).DB()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	rig.Fails(t, db.Write(ctx, func(*sqldb.Tx) error { return nil }), "locked", "deadline")

	var wait int
	rig.Must(t, w.Store.DB().Raw("PRAGMA busy_timeout").Scan(&wait).Error)
	rig.Equal(t, "the application's own wait", wait, 60_000)
}

func TestNoErrorQuotesAPostgresPassword(t *testing.T) {
	t.Parallel()
	host, _, _ := strings.Cut(strings.SplitN(testenv.PostgresURL(t), "@", 2)[1], "/")
	for _, password := range []string{"hunter2", "1/hunter2", "1#hunter2", "1?hunter2", "hunter2%zz", "a@hunter2"} {
		_, err := postgres.Open("postgres://nobody:" + password + "@" + host + "/missing?sslmode=disable")
		if rig.Fails(t, err); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the password: %v", err)
		}
	}
}
