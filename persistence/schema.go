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
	return strings.NewReplacer(append(version2Phrases(d),
		"@blob", d.Pick("bytea", "blob"),
		"@name", d.Pick(`text COLLATE "C"`, "text"),
		" @narrow", d.Pick("", " WITHOUT ROWID"),
		" @updated", d.Pick(" WITH (fillfactor = 70)", ""),
		" @queue", d.Pick(" WITH ("+eagerVacuum+")", ""),
	)...)
}

// Times are Unix microseconds, with 0 for none. Package model describes the columns.
var migrations = []migration{{oldest: 1, sql: version1}, {oldest: 2, sql: version2}}
