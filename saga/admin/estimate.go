package admin

import (
	"math"

	"github.com/sagabus/sagabus/internal/sqldb"
)

// PostgreSQL is slow to count, most of all rows that change. So once the instances fill sampleFrom
// pages, about samplePages of them are read, and a status that proves common is not counted.
const (
	sampleFrom  = 8000
	samplePages = 2000
	// A status is common if the sample has commonInSample of it, standing for commonInTable or more.
	commonInSample = 1000
	commonInTable  = 20_000
)

type sagaStatus struct {
	sagaName
	status string
}

// estimateCommon returns about how many instances have each common status, to two digits.
func estimateCommon(tx *sqldb.Tx) (map[sagaStatus]int64, error) {
	if !tx.Postgres {
		return nil, nil
	}
	var pages float64
	err := tx.Each([]any{&pages}, nil, "SELECT pg_relation_size(?::text::regclass) / current_setting('block_size')::float8", tx.Expand("{instances}"))
	if err != nil || pages < sampleFrom {
		return nil, err
	}
	estimates, share := map[sagaStatus]int64{}, samplePages/pages
	var of sagaStatus
	var sampled float64
	// The same pages each time, so that they stay cached and the numbers do not jump about.
	return estimates, tx.Each([]any{&of.endpoint, &of.saga, &of.status, &sampled}, func() {
		if n := sampled / share; n >= commonInTable {
			unit := math.Pow10(int(math.Log10(n)) - 1)
			estimates[of] = int64(math.Round(n/unit) * unit)
		}
	}, `SELECT endpoint, saga, status, count(*) FROM {instances} TABLESAMPLE SYSTEM (?) REPEATABLE (1)
		GROUP BY endpoint, saga, status HAVING count(*) >= ?`, 100*share, commonInSample)
}
