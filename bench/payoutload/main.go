// Command payoutload times and checks any endpoint that runs the payout saga. It drives the endpoint
// only by its flags and by the messages on the wire, and prints one line of figures; see ../README.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type options struct {
	amqpURL, store, work, fault    string
	rows, profile                  string
	cases, warmup, instances       int
	rate, kills, prefill           int
	duplicates, incomplete         float64
	slow, failing                  float64
	adjacent, quorum, sqlqueue     bool
	sagaTimeout, settle, killEvery time.Duration
	limit, duration, delay         time.Duration
	seed                           uint64
}

func main() {
	var o options
	flag.StringVar(&o.amqpURL, "amqp", os.Getenv("AMQP_URL"), "RabbitMQ URL")
	flag.StringVar(&o.store, "store", os.Getenv("POSTGRES_URL"), `PostgreSQL URL or "sqlite"; each run gets a new database`)
	flag.StringVar(&o.work, "work", "payout", "payout, idle or soak; or, for the variant endpoint, hot, timeouts or publish")
	flag.IntVar(&o.cases, "cases", 10000, "cases, of three events each; for other work, messages")
	flag.IntVar(&o.warmup, "warmup", 500, "cases handled before the clock starts")
	flag.IntVar(&o.instances, "instances", 1, "competing copies of the endpoint")
	flag.IntVar(&o.rate, "rate", 0, "publish this many events a second and report latency; 0 drains a full queue")
	flag.DurationVar(&o.duration, "duration", 5*time.Second, "how long to idle or soak, or until the timeouts are due")
	flag.BoolVar(&o.adjacent, "adjacent", false, "keep a case's events next to each other, so that they contend")
	flag.BoolVar(&o.quorum, "quorum", false, "make the input queue a quorum queue; the peers accept only a classic one")
	flag.BoolVar(&o.sqlqueue, "sqlqueue", false, "carry messages through the store, not RabbitMQ")
	flag.Float64Var(&o.duplicates, "duplicates", 0, "share of events published twice under one message id")
	flag.Float64Var(&o.incomplete, "incomplete", 0, "share of cases that lack an event and must time out")
	flag.Float64Var(&o.slow, "slow", 0, "share of events that take the variant endpoint 5 s; their cases are not timed")
	flag.Float64Var(&o.failing, "failing", 0, "share of events that always fail in the variant endpoint; their cases are not timed")
	flag.IntVar(&o.prefill, "prefill", 0, "start with this many live instances in PostgreSQL, from a template database that is kept for the next run")
	flag.DurationVar(&o.delay, "delay", 0, "add this to each of the endpoint's round trips to PostgreSQL")
	flag.StringVar(&o.rows, "rows", "", "a `table` that must end with one row for each message")
	flag.StringVar(&o.profile, "profile", "", "have the variant endpoint write a CPU profile of the timed part to `prefix`.PID.prof")
	flag.DurationVar(&o.sagaTimeout, "timeout", time.Hour, "the saga's timeout")
	flag.DurationVar(&o.settle, "settle", 300*time.Millisecond, "how long to watch for extra results after the last one")
	flag.DurationVar(&o.killEvery, "kill-every", 0, "kill -9 and restart one instance this often")
	flag.IntVar(&o.kills, "kills", 100, "stop killing after this many")
	flag.StringVar(&o.fault, "fault", "", "shell command run once, when a fifth of the cases have ended")
	flag.DurationVar(&o.limit, "limit", 3*time.Minute, "give up after this long, beyond -duration")
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the event order")
	flag.Parse()
	if flag.NArg() == 0 || o.amqpURL == "" && !o.sqlqueue || o.store == "" || works[o.work] == nil || min(o.cases, o.instances) < 1 {
		fmt.Fprintln(os.Stderr, "usage: payoutload [flags] -- ENDPOINT [ITS FLAGS]")
		flag.PrintDefaults()
		os.Exit(2)
	}
	if o.sqlqueue && o.rate > 0 {
		fmt.Fprintln(os.Stderr, "-rate needs RabbitMQ, as -sqlqueue publishes in batches")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, o, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}
