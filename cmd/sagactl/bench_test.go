package main

import (
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/opsload"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/admin"
)

// listings returns the commands that must be quick on a large store.
func listings(t testing.TB, s *persistence.Store) [][]string {
	causes, err := admin.New(s).Causes(t.Context(), admin.MessageFilter{})
	if err != nil {
		t.Fatal(err)
	}
	return [][]string{
		{"status"}, {"why", "100"}, {"history", "100"}, {"audit"}, {"outbox", "list"}, {"outbox", "list", "--endpoint=orders"},
		{"instances"}, {"instances", "--newest"}, {"instances", "--saga=checkout", "--older-than=7d"}, {"instances", "--older-than=90d"},
		{"instances", "--status=paying"}, {"instances", "--step=charge"}, {"instances", "--stuck"},
		{"dead"}, {"messages"}, {"messages", "--cause=" + causes[0].ID}, {"messages", "--endpoint=orders"}, {"messages", "--type=case.amounts"},
		{"messages", "--since=1h"}, {"messages", "--contains=no such text"}, {"messages", "--state=held"},
	}
}

// BenchmarkListings times whole commands, from opening the store to the last line, against the goal
// of 300 ms. Run it with -benchtime=5x; filling each database takes about a minute.
func BenchmarkListings(b *testing.B) {
	opsload.EachDatabase(b, opsload.Full, func(b *testing.B, address string, s *persistence.Store) {
		for _, args := range listings(b, s) {
			b.Run(nameOf(args), func(b *testing.B) {
				var slowest time.Duration
				for b.Loop() {
					began := time.Now()
					shell{TB: b, store: address}.ok(args...)
					slowest = max(slowest, time.Since(began))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/op")
				b.ReportMetric(slowest.Seconds()*1000, "ms-slowest")
			})
		}
	})
}
