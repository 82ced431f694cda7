package persistence_test

import (
	"fmt"
	"strings"

	"github.com/sagabus/sagabus/persistence"
)

// The script is for the application's own migration tool. The service then sets SkipMigration.
func ExampleMigrationSQL() {
	script, _ := persistence.MigrationSQL(persistence.PostgreSQL, persistence.Config{Schema: "messaging", Prefix: "bus_"}, 0)
	fmt.Print(strings.Join(strings.SplitAfter(script, "\n")[:2], ""))
	// Output:
	// CREATE SCHEMA IF NOT EXISTS "messaging";
	// CREATE TABLE "messaging"."bus_schema" (version bigint NOT NULL, oldest bigint NOT NULL);
}
