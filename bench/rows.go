package main

import "slices"

// A figure is one key of one run's line, or a constant.
type figure struct {
	run, key string
	constant float64
}

func rate(run string) figure    { return figure{run: run, key: "events_per_s"} }
func of(run, key string) figure { return figure{run: run, key: key} }

// A bar bounds a row's ratio, or its figure if it is compared with nothing. Zero is no bound.
type bar struct {
	must, aim float64
	atMost    bool
}

func atLeast(must, aim float64) bar { return bar{must, aim, false} }
func atMost(must, aim float64) bar  { return bar{must, aim, true} }

// A row of the table shows a figure beside what it is compared with.
type row struct {
	name, work, unit string
	figure, against  figure
	bar              bar
	drain            bool // of RabbitMQ, and so shown as a share of the ceiling
}

var ceiling = rate("brokeronly")

// runs returns the names of the runs that the row needs.
func (r row) runs() []string {
	names := []string{r.figure.run}
	if r.against.run != "" {
		names = append(names, r.against.run)
	}
	if r.drain {
		names = append(names, ceiling.run)
	}
	return slices.Compact(names)
}

func allRows() []row {
	var none figure
	payout := rate("payout")
	drain := func(run, work string, against figure, b bar) row {
		return row{run, work, "events/s", rate(run), against, b, true}
	}
	other := func(name, work, unit string, f, against figure, b bar) row {
		return row{name, work, unit, f, against, b, false}
	}
	publishing := func(run, work string) row { return other(run, work, "messages/s", rate(run), none, bar{}) }
	idle := func(run, work string) row {
		return other(run, work, "% of a core", of(run, "cpu_percent"), none, atMost(1, 0))
	}
	latency := func(quantile string) row {
		key := quantile + "_ms"
		return other("latency-200-"+quantile, "Latency at 200 events/s, "+quantile, "ms", of("latency-200", key), of("handrolled-200", key), atMost(1.25, 1))
	}
	level := func(name, work, unit, key string) row {
		return other("soak-"+name, "Soak, at its end against earlier: "+work, unit, of(soak, key), of(soak, "earlier_"+key), bar{})
	}
	return []row{
		drain("payout", "Payout drain on PostgreSQL", rate("handrolled"), atLeast(5, 8)),
		drain("quorum", "The same on a quorum queue", payout, atLeast(0.9, 0)),
		drain("sqlite", "Payout drain on SQLite", rate("handrolled-sqlite"), atLeast(4, 7)),
		latency("p50"),
		latency("p99"),
		other("latency-5000-p99", "Latency at 5,000 events/s, p99", "ms", of("latency-5000", "p99_ms"), none, atMost(0, 50)),
		other("latency-5000-rate", "The rate that this run reached", "events/s", rate("latency-5000"), figure{constant: 5000}, bar{}),
		drain("three", "Three processes on one queue", payout, atLeast(0.7, 0.9)),
		drain("hot", "20,000 messages to one instance from three processes, none dead", payout, atLeast(1, 2)),
		drain("workflow", "The payout as a workflow", rate("dbos"), atLeast(12, 20)),
		drain("own-table", "Handlers that write their own table", rate("handrolled-own-table"), atLeast(1, 0)),
		drain("call", "Handlers that wait 50 ms, against what the concurrency limit allows",
			figure{constant: callConcurrency / callTime.Seconds()}, atLeast(0.9, 0)),
		drain("slow", "One handler in 1,000 takes 5 s: the other cases", payout, atLeast(0.7, 0.9)),
		drain("failing", "One message in 100 fails: the other cases", payout, atLeast(0.7, 0.9)),
		drain("full-store", "1 million live instances and 3 million inbox records", payout, atLeast(0.7, 0.9)),
		{"timeouts", "100,000 timeouts due at once", "timeouts/s", rate("timeouts"), payout, atLeast(1, 0), true},
		other("memory", "Peak memory in the payout drain", "MiB", of("payout", "peak_mib"), none, atMost(64, 32)),
		idle("idle-rabbitmq", "Idle on RabbitMQ"),
		idle("idle-sqlqueue-postgres", "Idle on sqlqueue and PostgreSQL"),
		idle("idle-sqlqueue-sqlite", "Idle on sqlqueue and SQLite"),

		drain("sqlqueue-postgres", "Payout drain on sqlqueue and PostgreSQL", payout, bar{}),
		drain("sqlqueue-sqlite", "Payout drain on sqlqueue and SQLite", rate("sqlite"), bar{}),
		publishing("publish-one", "Publishing from a client, one goroutine"),
		publishing("publish-many", "Publishing from a client, 64 goroutines"),
		publishing("publish-tx-one", "Publishing in the application's transaction, one goroutine"),
		publishing("publish-tx-many", "Publishing in the application's transaction, 16 goroutines"),
		drain("data-1k", "Saga data of 1 KiB", payout, bar{}),
		drain("data-100k", "Saga data of 100 KiB", payout, bar{}),
		drain("history", "History on", payout, bar{}),
		drain("tracing", "Tracing on", payout, bar{}),
		drain("delay", "1 ms of delay to the database", payout, bar{}),
		drain("tenfold", "The payout at ten times the size", payout, atLeast(1, 0)),
		other("tenfold-cpu", "Its CPU for each event", "µs", of("tenfold", "cpu_us_per_event"), of("payout", "cpu_us_per_event"), atMost(1, 0)),
		other("tenfold-memory", "Its peak memory", "MiB", of("tenfold", "peak_mib"), of("payout", "peak_mib"), bar{}),
		drain("watermill", "Peer: the payout on Watermill", payout, bar{}),

		level("rate", "rate", "events/s", "events_per_s"),
		level("memory", "memory", "MiB", "memory_mib"),
		level("tables", "size of the tables", "MiB", "tables_mib"),
	}
}
