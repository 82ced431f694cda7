package sqlqueue_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

// BenchmarkSendReceiveAck passes groups of messages through a queue that is empty or has a backlog.
func BenchmarkSendReceiveAck(b *testing.B) {
	for _, database := range []struct {
		name    string
		address func(testing.TB) string
	}{
		{"sqlite", testenv.SQLitePath},
		{"postgres", func(t testing.TB) string { return testenv.StartPostgres(t).URL }},
	} {
		for _, load := range []struct{ group, backlog int }{{1, 0}, {500, 0}, {500, 1_000_000}} {
			b.Run(fmt.Sprintf("%s/group=%d/backlog=%d", database.name, load.group, load.backlog), func(b *testing.B) {
				benchmarkGroups(b, start(b, database.address(b), nil), load.group, load.backlog)
			})
		}
	}
}

func benchmarkGroups(b *testing.B, p *process, size, backlog int) {
	p.ctx = b.Context()
	message := messages("id")
	message[0].Body = make([]byte, 200)
	group := slices.Repeat(message, size)
	for range backlog / size {
		p.must(p.Send(p.ctx, group)...)
	}
	consumer := p.consume(size)
	for b.Loop() {
		p.must(p.Send(p.ctx, group)...)
		deliveries, err := consumer.Receive(p.ctx)
		if len(deliveries) != size {
			b.Fatalf("received %d of %d messages, and the error %v", len(deliveries), size, err)
		}
		tags := make([]uint64, size)
		for i, d := range deliveries {
			tags[i] = d.Tag
		}
		p.must(consumer.Ack(p.ctx, tags))
	}
	b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "messages/s")
}
