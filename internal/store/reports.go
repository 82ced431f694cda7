package store

import "github.com/sagabus/sagabus/internal/sqldb"

// These are the operators' queries that GORM cannot say. They are for PostgreSQL only.

// InstancePages returns how many pages the table of instances fills.
func InstancePages(tx *sqldb.Tx) (pages float64, err error) {
	err = tx.Each([]any{&pages}, nil, "SELECT pg_relation_size(?::text::regclass) / current_setting('block_size')::float8", tx.Expand("{instances}"))
	return pages, err
}

// A StatusSample is how many instances of a sample have one status.
type StatusSample struct {
	Endpoint, Saga, Status string
	Count                  int64
}

// SampleStatuses reads a share, from 0 to 1, of the instances' pages, and returns the statuses that it
// met atLeast times. It reads the same pages each time, so that they stay cached and the numbers do
// not jump about.
func SampleStatuses(tx *sqldb.Tx, share float64, atLeast int) (samples []StatusSample, err error) {
	var s StatusSample
	err = tx.Each([]any{&s.Endpoint, &s.Saga, &s.Status, &s.Count}, func() { samples = append(samples, s) },
		`SELECT endpoint, saga, status, count(*) FROM {instances} TABLESAMPLE SYSTEM (?) REPEATABLE (1)
		GROUP BY endpoint, saga, status HAVING count(*) >= ?`, 100*share, atLeast)
	return samples, err
}
