package main

import (
	"fmt"
	"math"
	"time"
)

const (
	sample = "sagademo -quiet"
	soak   = "soak"

	// An outside call, and how many may wait at once, which is the default.
	callTime        = 50 * time.Millisecond
	callConcurrency = 256
)

// A run is one command: payoutload LOAD -- ENDPOINT.
type run struct{ name, load, endpoint string }

// allRuns returns the runs in their order within a round, in which those that are compared lie close.
// Each endpoint gets as many cases as keep it busy for a few seconds.
func allRuns(scale float64) []run {
	n := func(count int) int { return int(math.Ceil(float64(count) * scale)) }
	d := func(t time.Duration) time.Duration { return time.Duration(float64(t) * scale).Round(time.Millisecond) }
	cases := func(count int, more string) string {
		return fmt.Sprintf("-cases %d -warmup %d %s", n(count), min(n(count)/10+1, 500), more)
	}
	const usual, peer = 8000, 2000
	const saga, publisher = "variant -as saga", "variant -as publisher"
	idle := fmt.Sprint("-work idle -warmup 100 -duration ", d(5*time.Second))
	return []run{
		{"watermill", cases(1200, ""), "watermill -parallelism 8"},
		{"handrolled", cases(peer, ""), "handrolled"},
		{"brokeronly", cases(usual, ""), "brokeronly"},
		{"payout", cases(usual, ""), sample},
		{"quorum", cases(usual, "-quorum"), sample},
		{"three", cases(usual, "-instances 3"), sample},
		{"hot", cases(20_000, "-work hot -instances 3"), saga},
		{"slow", cases(usual, "-slow 0.001"), saga},
		{"failing", cases(usual, "-failing 0.01"), saga + " -mute"},
		{"full-store", cases(usual, fmt.Sprint("-prefill ", n(1_000_000))), sample},
		{"timeouts", cases(100_000, fmt.Sprint("-work timeouts -duration ", 3*time.Second+d(25*time.Second))), saga},
		{"sqlite", cases(usual, "-store sqlite"), sample},
		{"handrolled-sqlite", cases(peer, "-store sqlite"), "handrolled"},
		{"latency-200", cases(400, "-rate 200"), sample},
		{"handrolled-200", cases(400, "-rate 200"), "handrolled"},
		{"latency-5000", cases(5000, "-rate 5000"), sample},
		{"workflow", cases(usual, ""), "variant -as workflow"},
		{"dbos", cases(500, ""), "dbos -parallelism 8"},
		{"own-table", cases(peer, "-rows entries"), saga + " -own-table"},
		{"handrolled-own-table", cases(peer, "-rows entries"), "handrolled -own-table"},
		{"call", cases(6000, ""), fmt.Sprint(saga, " -call ", callTime, " -concurrency ", callConcurrency)},
		{"idle-rabbitmq", idle, sample},
		{"idle-sqlqueue-postgres", idle + " -sqlqueue", sample},
		{"idle-sqlqueue-sqlite", idle + " -sqlqueue -store sqlite", sample},
		{"sqlqueue-postgres", cases(6000, "-sqlqueue"), sample},
		{"sqlqueue-sqlite", cases(6000, "-sqlqueue -store sqlite"), sample},
		{"publish-one", cases(1500, "-work publish"), publisher},
		{"publish-many", cases(15_000, "-work publish"), publisher + " -senders 64"},
		{"publish-tx-one", cases(1500, "-work publish -rows entries"), publisher + " -own-table"},
		{"publish-tx-many", cases(5000, "-work publish -rows entries"), publisher + " -own-table -senders 16"},
		{"data-1k", cases(5000, ""), saga + " -data-kib 1"},
		{"data-100k", cases(400, ""), saga + " -data-kib 100"},
		{"history", cases(usual, "-rows sagabus_history"), "variant -history"},
		{"tracing", cases(usual, ""), "variant -tracing"},
		{"delay", cases(usual, "-delay 1ms"), sample},
		{"tenfold", cases(10*usual, ""), sample},
		{soak, cases(2000, fmt.Sprint("-work soak -duration ", d(10*time.Minute))), saga + " -complete -retention 30s"},
	}
}
