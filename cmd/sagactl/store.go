package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/saga/admin"
)

var (
	postgresAddress = regexp.MustCompile(`^(postgres(ql)?://|(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=[^;]*$)`)
	// password finds one in what looks like the address of any database.
	password     = regexp.MustCompile(`(?is)(?:password|pwd)\s*=(.+)|^[^:]*(?::/[^:]*)?(:[^/].*)@`)
	secretStart  = regexp.MustCompile(`^[^"\\]{1,6}`)
	otherAddress = regexp.MustCompile(`(?i)://|^(file|sqlite3?):|^[a-z ]+=`)
)

// withoutPasswords keeps an error from quoting, whole or in part, an address that was typed in the wrong place.
func withoutPasswords(text string, args []string) string {
	for _, arg := range args {
		if found := password.FindStringSubmatch(arg); found != nil {
			// Errors cut and escape what they quote, so the secret is known by its start.
			secret := found[1] + found[2]
			if start := secretStart.FindString(secret); strings.Contains(text, secret) || start != "" && strings.Contains(text, start) {
				return "an argument is wrong; as one looks like an address with a password, the details are not shown. The store's address goes in SAGABUS_STORE"
			}
		}
	}
	return text
}

func (a *app) setting(flag, variable string) string {
	return strings.TrimSpace(cmp.Or(flag, a.getenv(variable)))
}

func (a *app) storeAddress() string { return a.setting(a.address, "SAGABUS_STORE") }

func (a *app) storeConfig() persistence.Config {
	return persistence.Config{Prefix: a.setting(a.prefix, "SAGABUS_PREFIX"), Schema: a.setting(a.schema, "SAGABUS_SCHEMA")}
}

// dialect tells the kind of database from its address.
func (a *app) dialect() (persistence.Dialect, error) {
	address := a.storeAddress()
	_, missing := os.Stat(address)
	switch {
	case address == "":
		return "", usagef("name the store with --store or SAGABUS_STORE: a postgres:// URL, or the path of a SQLite file")
	case postgresAddress.MatchString(address):
		return persistence.PostgreSQL, nil
	case missing != nil && (otherAddress.MatchString(address) || password.MatchString(address)):
		return "", usagef("the store's address is neither a postgres:// URL nor the plain path of a SQLite file")
	default:
		return persistence.SQLite, nil
	}
}

func (a *app) openDB(mayCreate bool) (*gorm.DB, error) {
	dialect, err := a.dialect()
	if err != nil {
		return nil, err
	}
	if _, err := persistence.MigrationSQL(dialect, a.storeConfig(), 0); err != nil {
		return nil, inFlagTerms(err)
	}
	if dialect == persistence.PostgreSQL {
		db, err := postgres.Open(a.storeAddress())
		if errors.Is(err, postgres.ErrAddress) {
			return nil, usagef("%v", err)
		}
		return db, err
	}
	if _, err := os.Stat(a.storeAddress()); errors.Is(err, fs.ErrNotExist) && !mayCreate {
		return nil, usagef("there is no file %s; check --store or SAGABUS_STORE", a.storeAddress())
	}
	return openSQLite(a.storeAddress())
}

// inFlagTerms words a mistake in a persistence.Config as the user made it.
func inFlagTerms(err error) error {
	return usagef("%s", strings.NewReplacer("Config.Prefix", "--prefix", "Config.Schema", "--schema").Replace(err.Error()))
}

// withStore runs use on the store, which it neither makes nor migrates.
func (a *app) withStore(ctx context.Context, use func(*persistence.Store) error) error {
	db, err := a.openDB(false)
	if err != nil {
		return err
	}
	defer closeDB(db)
	config := a.storeConfig()
	config.SkipMigration = true
	store, err := persistence.New(ctx, db, config)
	if errors.Is(err, persistence.ErrNoTables) {
		return usagef("the database has no sagabus tables with the prefix %s; check --store, --prefix and --schema, or make them with `sagactl migrate`",
			cmp.Or(config.Prefix, "sagabus_"))
	}
	if err != nil {
		return err
	}
	return use(store)
}

func closeDB(db *gorm.DB) {
	if pool, err := db.DB(); err == nil {
		_ = pool.Close() // all that was written has been committed
	}
}

// An operation is the body of a command that works on the store.
type operation func(ctx context.Context, ops *admin.Client, args []string) error

// on completes a command with its operation.
func (a *app) on(cmd *cobra.Command, do operation) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withStore(cmd.Context(), func(store *persistence.Store) error {
			ops := admin.New(store)
			a.out.now = ops.Now()
			return do(cmd.Context(), ops, args)
		})
	}
	return cmd
}

func (a *app) migrate() *cobra.Command {
	var printOnly bool
	var dialect string
	var from int
	cmd := &cobra.Command{
		Use: "migrate", Short: "Make or upgrade the tables, or print the SQL that does", Args: cobra.NoArgs,
		Example: "  sagactl migrate\n  sagactl migrate --print --dialect postgres | psql --single-transaction",
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the SQL, and touch no database")
	cmd.Flags().StringVar(&dialect, "dialect", "", "with --print: postgres or sqlite (default: that of the store)")
	cmd.Flags().IntVar(&from, "from", 0, "with --print: the schema version that the tables have; 0 for none")
	complete(cmd, "dialect", cobra.FixedCompletions([]string{"postgres", "sqlite"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if printOnly {
			return a.printMigration(persistence.Dialect(dialect), from)
		}
		if dialect != "" || cmd.Flags().Changed("from") {
			return usagef("--dialect and --from go with --print")
		}
		_, missing := os.Stat(a.storeAddress())
		db, err := a.openDB(true)
		if err != nil {
			return err
		}
		defer closeDB(db)
		if err := persistence.Migrate(cmd.Context(), db, a.storeConfig()); err != nil {
			return err
		}
		if missing != nil && db.Name() == string(persistence.SQLite) {
			return a.done("Made the new file %s, with its tables.", a.storeAddress())
		}
		return a.done("The tables are up to date.")
	}
	return cmd
}

func (a *app) printMigration(dialect persistence.Dialect, from int) (err error) {
	if dialect == "" {
		if dialect, err = a.dialect(); err != nil {
			return fmt.Errorf("give --dialect, or else %w", err)
		}
	}
	script, err := persistence.MigrationSQL(dialect, a.storeConfig(), from)
	if err != nil {
		return inFlagTerms(err)
	}
	return a.show(map[string]string{"sql": script}, func() { a.out.write(script) })
}
