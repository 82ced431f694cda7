package memqueue_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/memqueue"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/transporttest"
)

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(*testing.T) transport.Transport { return memqueue.New() })
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestIdleOnceConsumedQueuesAreAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, queues := t.Context(), memqueue.New()
		must(t, queues.Declare(ctx, "read", nil), queues.Declare(ctx, "unread", nil))
		must(t, queues.Send(ctx, []transport.Outgoing{{Queue: "read"}, {Queue: "read"}, {Queue: "unread"}})...)
		consumer, err := queues.Consume(ctx, "read", 1)
		must(t, err)
		idle := make(chan error, 1)
		go func() { idle <- queues.WaitIdle(ctx) }()

		for want := 2; want > 0; want-- {
			got, err := consumer.Receive(ctx)
			must(t, err)
			synctest.Wait()
			if queues.Pending() != want || len(idle) > 0 {
				t.Fatalf("%d pending and idle is %t, want %d and false", queues.Pending(), len(idle) > 0, want)
			}
			must(t, consumer.Ack(ctx, []uint64{got[0].Tag}))
			if consumer.Ack(ctx, []uint64{got[0].Tag}) == nil {
				t.Error("a tag was acknowledged twice")
			}
		}
		must(t, <-idle)
	})
}

func TestExpiryFollowsTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, queues, now := t.Context(), memqueue.New(), time.Now()
		queues.Now = func() time.Time { return now }
		expiring := transport.Message{Headers: map[string]string{transport.HeaderExpiry: "01:00:00"}}
		must(t, queues.Declare(ctx, "queue", nil))
		must(t, queues.Send(ctx, []transport.Outgoing{{Queue: "queue", Message: expiring}})...)
		now = now.Add(time.Hour + 1)

		consumer, err := queues.Consume(ctx, "queue", 1)
		must(t, err)
		go func() {
			if got, _ := consumer.Receive(ctx); len(got) > 0 {
				t.Error("an expired message was delivered")
			}
		}()
		must(t, queues.WaitIdle(ctx), consumer.Close())
	})
}

func TestAMessageIsDroppedPastTheDeliveryLimit(t *testing.T) {
	ctx, queues := t.Context(), memqueue.New()
	queues.DeliveryLimit = 2
	must(t, queues.Declare(ctx, "queue", nil))
	must(t, queues.Send(ctx, []transport.Outgoing{{Queue: "queue"}})...)
	for _, want := range []int{0, 0, 1} {
		consumer, err := queues.Consume(ctx, "queue", 1)
		must(t, err)
		_, err = consumer.Receive(ctx)
		must(t, err, consumer.Close())
		if queues.Dropped() != want {
			t.Fatalf("%d dropped, want %d", queues.Dropped(), want)
		}
	}
	_, err := queues.Consume(ctx, "queue", 1)
	must(t, err)
	if queues.Pending() != 0 {
		t.Error("the dropped message is still in the queue")
	}
}

func TestOnSendSeesEachAcceptedMessageOnce(t *testing.T) {
	ctx, queues := t.Context(), memqueue.New()
	var seen []string
	queues.OnSend = func(m transport.Outgoing) { seen = append(seen, m.Queue+m.Topic) }
	must(t, queues.Declare(ctx, "a", []string{"heard"}), queues.Declare(ctx, "b", []string{"heard"}))
	queues.Send(ctx, []transport.Outgoing{{Queue: "a"}, {Queue: "missing"}, {Topic: "heard"}, {Topic: "unheard"}})
	if want := []string{"a", "heard", "unheard"}; !slices.Equal(seen, want) {
		t.Errorf("saw %q, want %q", seen, want)
	}
}
