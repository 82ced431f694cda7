package admin_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/opsload"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestInstancesAreCountedAndPagedInOrderWhateverTheirStatuses(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		const n = 300
		store := storetest.Open(t, address, &storetest.Clock{})
		rig.Must(t, opsload.Fill(t.Context(), store, opsload.Size{Instances: n}))
		rig.Must(t, store.DB().Exec("UPDATE sagabus_instances SET status = 'paying at ' || created WHERE saga = 'payout'").Error)
		ops := admin.New(store)

		if s := must(ops.Status(t.Context())).Endpoints[1].Sagas[0]; s.Instances.Count != 210 || len(s.Statuses) != 100 {
			t.Fatalf("got %d instances in %d statuses", s.Instances.Count, len(s.Statuses))
		}
		want := map[string][]string{"orders": {"checkout", "shipping"}, "payouts": {"payout"}}
		if got := must(ops.Names(t.Context())); !maps.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got the names %v", got)
		}
		for filter, count := range map[admin.InstanceFilter]int{{}: n, {NewestFirst: true}: n, {NewestFirst: true, OlderThan: 15 * 24 * time.Hour}: n / 2} {
			var cases []int
			for paging := (admin.Paging{Limit: 70}); ; {
				page := must(ops.Instances(t.Context(), filter, paging))
				for _, i := range page.Items {
					cases = append(cases, must(strconv.Atoi(i.Keys[0].Value)))
				}
				if paging.After = page.Next; page.Next == "" {
					break
				}
			}
			if filter.NewestFirst {
				slices.Reverse(cases)
			}
			if !slices.IsSorted(cases) || len(cases) != count || len(slices.Compact(cases)) != count || cases[0] != 0 {
				t.Errorf("%+v lists %v", filter, cases)
			}
		}
	})
}

func TestOnlyCommonStatusesOfALargeTableAreEstimated(t *testing.T) {
	t.Parallel()
	store := storetest.Open(t, testenv.PostgresURL(t), nil)
	rig.Must(t, store.DB().Exec(`INSERT INTO sagabus_instances (id, endpoint, saga, revision, version, status, created, updated, meta, data)
		SELECT decode(md5(n::text), 'hex'), 'e', 's', 1, 1, CASE WHEN n % 10 = 0 THEN 'rare' ELSE 'common' END, n, n, '{}', repeat('1', 1800)
		FROM generate_series(1, 30010) AS n`).Error)
	s := must(admin.New(store).Status(t.Context())).Endpoints[0].Sagas[0]
	common, rare := s.Statuses[0].Count, s.Statuses[1].Count
	if !s.Instances.Estimated || !common.Estimated || common.Count < 25_000 || common.Count > 29_000 || common.Oldest.UnixMicro() != 1 || rare.Estimated || rare.Count != 3001 {
		t.Fatalf("got %+v", s)
	}
}
