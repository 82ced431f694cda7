package sqlqueue_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/sqlqueue"
	"github.com/sagabus/sagabus/transport/transporttest"
)

const queue = "orders"

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		shared := storetest.Open(t, address, nil)
		transporttest.Run(t, func(*testing.T) transport.Transport { return sqlqueue.New(shared) })
	})
}

// A process has a store and a transport of its own, and renews no lease unless a test asks for it.
type process struct {
	*sqlqueue.Transport
	t     testing.TB
	ctx   context.Context
	store *persistence.Store
}

func start(t testing.TB, address string, clock *storetest.Clock) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	p := &process{t: t, ctx: ctx, store: storetest.Open(t, address, clock)}
	p.Transport = sqlqueue.New(p.store)
	p.RenewEvery(time.Hour)
	p.must(p.Declare(ctx, queue, nil))
	return p
}

// eachPair runs a test with two processes on each database, and the clock that they share.
func eachPair(t *testing.T, test func(t *testing.T, one, other *process, clock *storetest.Clock)) {
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		clock := new(storetest.Clock)
		test(t, start(t, address, clock), start(t, address, clock), clock)
	})
}

func (p *process) must(errs ...error) {
	p.t.Helper()
	if err := errors.Join(errs...); err != nil {
		p.t.Fatal(err)
	}
}

func messages(ids ...string) (all []transport.Outgoing) {
	for _, id := range ids {
		all = append(all, transport.Outgoing{Queue: queue, Message: transport.Message{Headers: map[string]string{transport.HeaderID: id}}})
	}
	return all
}

func (p *process) send(ids ...string) {
	p.t.Helper()
	p.must(p.Send(p.ctx, messages(ids...))...)
}

func (p *process) consume(window int) transport.Consumer {
	p.t.Helper()
	consumer, err := p.Consume(p.ctx, queue, window)
	p.must(err)
	p.t.Cleanup(func() { p.must(consumer.Close()) })
	return consumer
}

// expect checks the ids of one Receive, where "a*" is a redelivered "a", and returns the tags.
func (p *process) expect(consumer transport.Consumer, want string) (tags []uint64) {
	p.t.Helper()
	deliveries, err := consumer.Receive(p.ctx)
	p.must(err)
	var ids []string
	for _, d := range deliveries {
		id := d.ID()
		if d.Redelivered {
			id += "*"
		}
		ids, tags = append(ids, id), append(tags, d.Tag)
	}
	if got := strings.Join(ids, " "); got != want {
		p.t.Fatalf("received %q, want %q", got, want)
	}
	return tags
}

func (p *process) count(condition string, args ...any) (rows int64) {
	p.t.Helper()
	p.must(p.store.DB().WithContext(p.ctx).Table("sagabus_queued").Where(condition, args...).Count(&rows).Error)
	return rows
}

func TestMessagesOfADeadProcessComeBackFirstWhenTheLeaseEnds(t *testing.T) {
	eachPair(t, func(t *testing.T, dead, heir *process, clock *storetest.Clock) {
		dead.send("a", "b")
		dead.expect(dead.consume(2), "a b")

		clock.Advance(store.Lease - time.Microsecond)
		heir.send("c", "d", "e")
		heir.expect(heir.consume(1), "c")
		clock.Advance(time.Microsecond)
		heir.expect(heir.consume(3), "a* b* d")
	})
}

func TestALivingConsumerKeepsItsMessages(t *testing.T) {
	eachPair(t, func(t *testing.T, slow, rival *process, clock *storetest.Clock) {
		slow.RenewEvery(time.Millisecond)
		slow.send("a")
		slow.expect(slow.consume(1), "a")
		for range 3 {
			clock.Advance(store.Lease - time.Second)
			for rival.count("due = ?", int64(store.At(clock.Now()).Add(store.Lease))) == 0 {
				continue // until it is renewed, or the context ends
			}
		}
		rival.send("b")
		rival.expect(rival.consume(2), "b")
	})
}

func TestAConsumerDoesNotReceiveWhatItStillHolds(t *testing.T) {
	eachPair(t, func(t *testing.T, one, other *process, clock *storetest.Clock) {
		one.send("a", "b")
		consumer := one.consume(3)
		one.expect(consumer, "a b")
		clock.Advance(2 * store.Lease)
		one.send("c", "d")
		one.expect(consumer, "c")
		other.expect(other.consume(4), "d")
	})
}

func TestAFormerHolderCanAcknowledgeButNotGiveBack(t *testing.T) {
	eachPair(t, func(t *testing.T, former, heir *process, clock *storetest.Clock) {
		former.send("a", "b")
		frozen := former.consume(2)
		tags := former.expect(frozen, "a b")
		clock.Advance(store.Lease)
		current := heir.consume(2)
		heir.expect(current, "a* b*")

		former.must(frozen.Ack(former.ctx, tags[:1]), frozen.Close())
		former.send("c")
		third := former.consume(3)
		former.expect(third, "c")
		heir.must(current.Close())
		former.expect(third, "b*")
	})
}

func TestProcessesShareTheWorkAndKeepOrder(t *testing.T) {
	eachPair(t, func(t *testing.T, one, other *process, _ *storetest.Clock) {
		const total = 200
		ctx, stop := context.WithCancel(one.ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		received := make(chan int, 2*total)
		for _, consumer := range []transport.Consumer{one.consume(7), other.consume(7)} {
			running.Go(func() {
				for last := -1; ctx.Err() == nil; {
					deliveries, err := consumer.Receive(ctx)
					for _, d := range deliveries {
						number, _ := strconv.Atoi(d.ID())
						if number <= last {
							t.Errorf("message %d came after %d", number, last)
						}
						last, err = number, errors.Join(err, consumer.Ack(ctx, []uint64{d.Tag}))
						received <- number
					}
					if err != nil && ctx.Err() == nil {
						t.Error(err)
						stop()
					}
				}
			})
		}
		for i := 0; i < total; i += 2 {
			[]*process{one, other}[i/2%2].send(strconv.Itoa(i), strconv.Itoa(i+1))
		}
		for seen := map[int]bool{}; len(seen) < total; {
			select {
			case number := <-received:
				if seen[number] {
					t.Fatalf("message %d came twice", number)
				}
				seen[number] = true
			case <-ctx.Done():
				t.Fatalf("only %d of %d messages came", len(seen), total)
			}
		}
	})
}

func TestOrderHoldsWhenTheClockIsSetBack(t *testing.T) {
	eachPair(t, func(t *testing.T, one, other *process, clock *storetest.Clock) {
		one.send("a")
		clock.Advance(-time.Hour)
		one.send("b")
		other.expect(other.consume(2), "a b")
	})
}

func TestAnInterruptedReceiveLosesNothingAndKeepsOrder(t *testing.T) {
	eachPair(t, func(t *testing.T, p, _ *process, _ *storetest.Clock) {
		const total = 40
		consumer := p.consume(1)
		for i := range total {
			p.send(strconv.Itoa(i))
		}
		// Ever longer deadlines end a Receive at each of its steps in turn.
		for next, patience := 0, time.Duration(0); next < total; patience += 50*time.Microsecond + patience/8 {
			ctx, cancel := context.WithTimeout(p.ctx, patience)
			got, err := consumer.Receive(ctx)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) && p.ctx.Err() == nil {
				continue
			}
			if err != nil || got[0].ID() != strconv.Itoa(next) {
				t.Fatalf("received %v and the error %v, want message %d", got, err, next)
			}
			p.must(consumer.Ack(p.ctx, []uint64{got[0].Tag}))
			next, patience = next+1, 0
		}
	})
}

func TestOneReceiveIsBoundedInBytes(t *testing.T) {
	eachPair(t, func(t *testing.T, one, other *process, _ *storetest.Clock) {
		large := messages("a", "b", "c")
		for i := range large {
			large[i].Body = make([]byte, transport.MaxBodySize/2)
		}
		one.must(one.Send(one.ctx, large)...)
		consumer := other.consume(100)
		other.expect(consumer, "a b")
		other.expect(consumer, "c")
	})
}

func TestExpiredMessagesAreDeletedWithOrWithoutAConsumer(t *testing.T) {
	eachPair(t, func(t *testing.T, p, _ *process, clock *storetest.Clock) {
		expiring := messages("a", "b", "c")
		for _, m := range expiring {
			m.Headers[transport.HeaderExpiry] = "01:00:00"
		}
		for range 3 {
			p.must(p.Send(p.ctx, expiring)...)
			clock.Advance(time.Hour + time.Microsecond)
		}
		if rows := p.count("true"); rows != 3 {
			t.Errorf("%d rows are left by the senders, want the last 3", rows)
		}
		p.send("lasting")
		p.expect(p.consume(1), "lasting")
		if rows := p.count("true"); rows != 1 {
			t.Errorf("%d rows are left by the consumer, want 1", rows)
		}
	})
}

func TestAnIdleConsumerNeedsNoWriteLock(t *testing.T) {
	p := start(t, testenv.SQLitePath(t), nil)
	consumer := p.consume(1)
	pool, err := p.store.DB().DB()
	p.must(err)
	pool.SetMaxOpenConns(1)
	p.must(p.store.DB().Exec("PRAGMA query_only = ON").Error)

	ctx, cancel := context.WithTimeout(p.ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := consumer.Receive(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("polling an empty queue on a read-only connection gave %v", err)
	}
}

func TestNamesThatAreNotTextAreRefused(t *testing.T) {
	eachPair(t, func(t *testing.T, p, _ *process, _ *storetest.Clock) {
		for _, name := range []string{"nul\x00", "latin\xe9"} {
			_, consumeErr := p.Consume(p.ctx, name, 1)
			errs := append(p.Send(p.ctx, []transport.Outgoing{{Queue: name}, {Topic: name}}),
				p.Declare(p.ctx, name, nil), p.Declare(p.ctx, queue, []string{name}), p.Unsubscribe(p.ctx, name, "topic"), consumeErr)
			if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, transport.ErrRefused) }) {
				t.Errorf("the name %q gave %v, want only refusals", name, errs)
			}
		}
	})
}

func TestAnOutageIsNoRefusalAndPasses(t *testing.T) {
	proxy, clock := testenv.StartProxy(t, testenv.PostgresURL(t)), new(storetest.Clock)
	p := start(t, proxy.URL, clock)
	p.send("a")
	consumer := p.consume(2)
	tags := p.expect(consumer, "a")

	proxy.Cut()
	_, receiveErr := consumer.Receive(p.ctx)
	for _, err := range []error{receiveErr, p.Send(p.ctx, messages("lost"))[0], consumer.Ack(p.ctx, tags), consumer.Close()} {
		if err == nil || errors.Is(err, transport.ErrRefused) {
			t.Errorf("got %v, want an outage", err)
		}
	}

	proxy.Resume()
	clock.Advance(store.Lease)
	p.send("b")
	p.expect(p.consume(2), "a* b")
}
