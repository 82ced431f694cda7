package sqldb_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/model"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// An application is the settings of a user's handle and store.
type application struct {
	gorm           gorm.Config
	store          persistence.Config
	simpleProtocol bool
	// derive, if set, makes the handle that the store gets.
	derive func(*gorm.DB) *gorm.DB
}

func (a application) open(t *testing.T, address string) *store.Store {
	t.Helper()
	dialector := sqlite.Open(address)
	if strings.HasPrefix(address, "postgres://") {
		dialector = postgres.New(postgres.Config{DSN: address, PreferSimpleProtocol: a.simpleProtocol})
	} else {
		a.store.Schema = ""
	}
	db, err := gorm.Open(dialector, &a.gorm)
	rig.Must(t, err)
	if a.derive != nil {
		db = a.derive(db)
	}
	s, err := persistence.New(t.Context(), db, a.store)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, s.Close()) })
	return (*store.Store)(s)
}

func instance(id sqldb.ID, data string) *model.Instance {
	return &model.Instance{ID: id.Bytes(), Endpoint: "e", Saga: "s", Data: data, Meta: []byte("\x00\xff" + data)}
}

func dataWhere(t *testing.T, tx *sqldb.Tx, condition any, args ...any) string {
	t.Helper()
	var rows []model.Instance
	rig.Must(t, tx.Table("instances").Where(condition, args...).Order("data").Find(&rows).Error)
	var all []string
	for _, row := range rows {
		all = append(all, row.Data)
	}
	return strings.Join(all, " ")
}

func TestStatementsWorkWhateverTheApplicationsSettings(t *testing.T) {
	t.Parallel()
	for name, app := range map[string]application{
		"defaults":          {},
		"schema":            {store: persistence.Config{Schema: "Messaging"}},
		"mixed-case prefix": {store: persistence.Config{Prefix: "MyBus_"}},
		"naming strategy":   {gorm: gorm.Config{NamingStrategy: schema.NamingStrategy{TablePrefix: "app.", NoLowerCase: true, NameReplacer: strings.NewReplacer("a", "x")}}},
		"prepared":          {gorm: gorm.Config{PrepareStmt: true}},
		"simple protocol":   {simpleProtocol: true},
		"other settings":    {gorm: gorm.Config{DryRun: true, TranslateError: true, AllowGlobalUpdate: true, CreateBatchSize: 1, DefaultContextTimeout: time.Nanosecond}},
		"conditions": {derive: func(db *gorm.DB) *gorm.DB {
			return db.Table("users").Select("name").Where("tenant = ?", 7).Limit(1).Scopes(func(db *gorm.DB) *gorm.DB { return db.Where("false") })
		}},
		"ended context": {derive: func(db *gorm.DB) *gorm.DB {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			return db.WithContext(ctx)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.EachDatabase(t, func(t *testing.T, address string) {
				s := app.open(t, address)
				checkStatements(t, s.DB())
				checkTransactions(t, s.DB())
				checkUpserts(t, s)
			})
		})
	}
}

func checkStatements(t *testing.T, db *sqldb.DB) {
	a, b, c := sqldb.NewID(), sqldb.NewID(), sqldb.NewID()
	rig.Must(t, db.Write(t.Context(), func(tx *sqldb.Tx) error {
		rig.Must(t, tx.Table("instances").Create([]*model.Instance{instance(a, "ant"), instance(b, "bee"), instance(c, "cat")}).Error)
		rig.Equal(t, "by id", dataWhere(t, tx, "id = ?", b), "bee")
		rig.Equal(t, "by the zero id", dataWhere(t, tx, "id = ?", sqldb.ID{}), "")
		rig.Equal(t, "among ids", dataWhere(t, tx, tx.In("id", []sqldb.ID{c, a, sqldb.NewID()})), "ant cat")
		rig.Equal(t, "among no ids", dataWhere(t, tx, tx.In("id", nil)), "")
		rig.Equal(t, "containing text", dataWhere(t, tx, tx.Contains("data", "a")), "ant cat")
		rig.Equal(t, "containing bytes", dataWhere(t, tx, tx.Contains("meta", []byte("\x00\xffb"))), "bee")

		rig.Must(t, tx.Table("instances").Where(tx.In("id", []sqldb.ID{a})).Update("data", "asp").Error)
		rig.Must(t, tx.Table("instances").Where("id = ?", b).Delete(&model.Instance{}).Error)
		rig.Equal(t, "after the changes", dataWhere(t, tx, "true"), "asp cat")
		rig.Equal(t, "a delete of everything", tx.Table("instances").Delete(&model.Instance{}).Error, gorm.ErrMissingWhereClause)
		return nil
	}))
	err := db.Write(t.Context(), func(tx *sqldb.Tx) error { return tx.Table("instances").Create(instance(a, "again")).Error })
	if !sqldb.IsRejection(err) {
		t.Errorf("a duplicate gave %v, want the database's own error", err)
	}
}

func checkTransactions(t *testing.T, db *sqldb.DB) {
	id, errUndo := sqldb.NewID(), errors.New("undo")
	write := func(tx *sqldb.Tx) error {
		rig.Must(t, tx.Table("instances").Create(instance(id, "undone")).Error)
		rig.Equal(t, "in the transaction", dataWhere(t, tx, tx.In("id", []sqldb.ID{id})), "undone")
		return errUndo
	}
	rig.Equal(t, "our own transaction", db.Write(t.Context(), write), errUndo)

	shared, err := db.Share(t.Context())
	rig.Must(t, err)
	rig.Equal(t, "a handler's transaction", shared.Commit(t.Context(), write), errUndo)

	err = db.Gorm().WithContext(t.Context()).Transaction(func(tx *gorm.DB) error { return write(db.Join(t.Context(), tx)) })
	rig.Equal(t, "the application's transaction", err, errUndo)

	rig.Equal(t, "after the rollbacks", dataWhere(t, db.Direct(t.Context()), "id = ?", id), "")
}

func checkUpserts(t *testing.T, s *store.Store) {
	for _, message := range []string{"old", "new"} {
		rig.Must(t, s.Describe(t.Context(), "e", store.Description{Messages: []string{message}}))
		rig.Must(t, s.AddActivity(t.Context(), "e", store.Activity{Handled: 3, Retried: 2, Dead: 1}))
	}
	tx := s.DB().Direct(t.Context())
	var endpoints []model.Endpoint
	rig.Must(t, tx.Table("endpoints").Find(&endpoints).Error)
	rig.Contains(t, rig.One(t, endpoints).Description, "new")
	var sum model.Activity
	rig.Must(t, tx.Table("activity").Select("sum(handled) AS handled, sum(retried) AS retried, sum(dead) AS dead").Find(&sum).Error)
	rig.Equal(t, "the activity", sum, model.Activity{Handled: 6, Retried: 4, Dead: 2})
}

type logLines []string

func (l *logLines) Printf(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func TestCallbacksSeeStatementsAndTheLoggerDoesNot(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		var logged logLines
		db := application{gorm: gorm.Config{Logger: logger.New(&logged, logger.Config{LogLevel: logger.Info})}}.open(t, address).DB()
		var seen []string
		watch := func(db *gorm.DB) {
			verb, _, _ := strings.Cut(db.Statement.SQL.String(), " ")
			seen = append(seen, verb+" "+db.Statement.Table)
			if _, ok := db.Statement.ConnPool.(gorm.TxCommitter); !ok {
				t.Errorf("a plugin would not know that %s is in a transaction", verb)
			}
		}
		callbacks := db.Gorm().Callback()
		rig.Must(t, errors.Join(
			callbacks.Create().After("gorm:create").Register("watch", watch), callbacks.Query().After("gorm:query").Register("watch", watch),
			callbacks.Update().After("gorm:update").Register("watch", watch), callbacks.Delete().After("gorm:delete").Register("watch", watch),
			callbacks.Row().After("gorm:row").Register("watch", watch),
		))
		logged = nil

		id := sqldb.NewID()
		err := db.Write(t.Context(), func(tx *sqldb.Tx) error {
			rig.Must(t, tx.Table("instances").Create(instance(id, "secret")).Error)
			rig.Equal(t, "the data", dataWhere(t, tx, "id = ?", id), "secret")
			rig.Must(t, tx.Table("instances").Where("data = ?", "secret").Scan(&[]model.Instance{}).Error)
			rig.Must(t, tx.Table("instances").Where("id = ?", id).Update("data", "secret too").Error)
			rig.Must(t, tx.Table("instances").Where("id = ?", id).Delete(&model.Instance{}).Error)
			return tx.Table("instances").Where("nonsense = ?", "secret").Find(&[]model.Instance{}).Error
		})
		rig.Fails(t, err, "nonsense")
		const table = " sagabus_instances"
		rig.Equal(t, "the statements", seen, []string{"INSERT" + table, "SELECT" + table, "SELECT" + table, "UPDATE" + table, "DELETE" + table, "SELECT" + table})
		rig.Equal(t, "the log", logged, nil)

		rig.Must(t, db.Gorm().Exec("SELECT 1").Error)
		rig.Contains(t, rig.One(t, logged), "SELECT 1")
	})
}

func TestAQueryHasOneTextForAnyNumberOfIDsAndListsItsColumns(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		tx := application{}.open(t, address).DB().Direct(t.Context())
		texts := map[string]bool{}
		rig.Must(t, tx.Table("keys").Callback().Query().After("gorm:query").Register("watch", func(db *gorm.DB) { texts[db.Statement.SQL.String()] = true }))
		for _, n := range []int{0, 1, 70_000} { // the last is more than a statement may have arguments
			dataWhere(t, tx, tx.In("id", make([]sqldb.ID, n)))
		}
		rig.Equal(t, "the number of texts", len(texts), 1)
		for text := range texts {
			if strings.Contains(text, "*") {
				t.Errorf("%s does not list its columns", text)
			}
		}
	})
}
