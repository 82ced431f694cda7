package main

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/samples/payout/payouts"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestThePrefilledStoreHoldsPayoutsThatTheSampleFinds(t *testing.T) {
	const instances = 20
	db, err := newDatabase(t.Context(), options{store: testenv.PostgresURL(t), prefill: instances}, "prefilled_copy")
	if err != nil {
		t.Fatal(err)
	}
	defer db.drop()
	noWait, cancel := context.WithCancel(t.Context())
	cancel()
	for table, want := range map[string]int{instancesTable: instances, "sagabus_inbox": 3 * instances, parkedTable: 0} {
		if err := db.expectRows(noWait, table, want); err != nil {
			t.Error(err)
		}
		if db.expectRows(noWait, table, want-1) == nil || db.expectRows(noWait, table, want+1) == nil {
			t.Errorf("table %s passes with a row too many or too few", table)
		}
	}

	store, err := persistence.New(t.Context(), db.DB, persistence.Config{})
	if err != nil {
		t.Fatal(err)
	}
	key := correlation.NewKey("case-number", func(d *payouts.Payout) *string { return &d.CaseNumber })
	found, err := payouts.PayoutSaga{}.Define().In(store, prefilledQueue).Find(t.Context(), key.Is(prefilledCase(0)))
	if err != nil {
		t.Fatal(err)
	}
	if !found.Data.Amounts || len(found.Timeouts) != 1 || found.Timeouts[0].Due.Sub(found.Started) < 24*time.Hour {
		t.Errorf("found %+v", found)
	}
}
