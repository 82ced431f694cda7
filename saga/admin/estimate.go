package admin

import (
	"math"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/internal/store"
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
	pages, err := store.InstancePages(tx)
	if err != nil || pages < sampleFrom {
		return nil, err
	}
	share := samplePages / pages
	samples, err := store.SampleStatuses(tx, share, commonInSample)
	if err != nil {
		return nil, err
	}
	estimates := map[sagaStatus]int64{}
	for _, s := range samples {
		if n := float64(s.Count) / share; n >= commonInTable {
			unit := math.Pow10(int(math.Log10(n)) - 1)
			estimates[sagaStatus{sagaName{s.Endpoint, s.Saga}, s.Status}] = int64(math.Round(n/unit) * unit)
		}
	}
	return estimates, nil
}
