package dashboard_test

import (
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/opsload"
	"github.com/sagabus/sagabus/persistence"
)

// BenchmarkPages loads each page over a million instances and 100,000 dead letters, or with -short a hundredth of that.
func BenchmarkPages(b *testing.B) {
	size := opsload.Full
	if testing.Short() {
		size = opsload.Size{Instances: size.Instances / 100, DeadLetters: size.DeadLetters / 100}
	}
	opsload.EachDatabase(b, size, func(b *testing.B, _ string, store *persistence.Store) {
		s := newSite(b, store)
		// This makes a record of some hundred messages.
		record := s.get("bulk?action=discard&contains=rule+A").press("Discard").shows("Discarded")
		story, messages := s.get("search?q=100"), s.get("messages")
		instance := s.get("instances").press("0")
		for _, page := range []struct {
			name string
			view
		}{
			{"overview", s.get("")},
			{"overview-24h", s.get("?period=24h")},
			{"search", story},
			{"search-unknown", s.get("search?q=nothing")},
			{"instance", instance},
			{"history", s.get("history?" + instance.at.RawQuery)},
			{"instances", s.get("instances")},
			{"instances-next", s.get("instances").press("Next page")},
			{"instances-by-status", s.get("instances?endpoint=payouts&saga=payout&status=paying&older=168h&order=newest")},
			{"instances-by-step", s.get("instances?step=pack")},
			{"instances-stuck", s.get("instances?stuck=1")},
			{"dead-letters", messages},
			{"dead-letters-by-cause", messages.press("Show")},
			{"dead-letters-by-text", s.get("messages?contains=customer-4240")},
			{"message", messages.press("case.approved")},
			{"edit", messages.press("case.approved").press("Edit")},
			{"bulk", messages.press("Retry all")},
			{"outbox", s.get("outbox")},
			{"outgoing", s.get("outbox").press("Inspect")},
			{"audit", s.get("audit")},
			{"record", record},
		} {
			b.Run(page.name, func(b *testing.B) {
				s.TB = b
				for b.Loop() {
					s.get(page.at.String()).shows()
				}
			})
		}
	})
}
