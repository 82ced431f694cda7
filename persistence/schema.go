package persistence

import (
	"strings"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// A migration takes the schema up one version. A released one never changes.
type migration struct {
	// oldest is the schema version of the oldest release that can still use the result.
	oldest int
	sql    string
}

// columnTypes fills in what the databases spell differently. A table that is @narrow has small rows,
// one that is @updated keeps room to change rows in place, and one that is @queue is mostly deletes.
func columnTypes(d sqldb.Dialect) *strings.Replacer {
	const eagerVacuum = "autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0"
	return strings.NewReplacer(
		"@blob", d.Pick("bytea", "blob"),
		"@name", d.Pick(`text COLLATE "C"`, "text"),
		" @narrow", d.Pick("", " WITHOUT ROWID"),
		" @updated", d.Pick(" WITH (fillfactor = 70)", ""),
		" @queue", d.Pick(" WITH ("+eagerVacuum+")", ""),
		"@primaryVersion", d.Pick("ALTER TABLE {schema} ADD PRIMARY KEY (version)", "CREATE UNIQUE INDEX {.schema_version} ON {schema} (version)"),
		"@positions", d.Pick(
			"CREATE SEQUENCE {positions} INCREMENT BY 1048576;\nSELECT setval('{positions}', (SELECT coalesce(max(position), 1) FROM {parked}))",
			"CREATE TABLE {positions} (last bigint NOT NULL);\nINSERT INTO {positions} SELECT coalesce(max(position), 1) FROM {parked}"),
		// In a list of texts, each stands behind its length.
		"@hasTimeoutHeader", d.Pick(`position('\022sagabus-timeout-of'::bytea IN headers) > 0`, "instr(headers, CAST(char(18) || 'sagabus-timeout-of' AS blob)) > 0"),
		"@listsTimeout", d.Pick(`position('\001t\020'::bytea IN meta) > 0`, "instr(meta, x'017410') > 0"),
	)
}

// Times are Unix microseconds, with 0 for none. Package model describes the columns.
var migrations = []migration{{oldest: 1, sql: version1}, {oldest: 2, sql: version2}}
