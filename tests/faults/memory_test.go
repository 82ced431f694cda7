package faults

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport"
)

const (
	mib = 1 << 20
	// mostHeap is above the bus's buffers together, and below what each test puts through it.
	mostHeap = 150 * mib
)

// watchHeap returns a function that reports the most live memory that any collection has found.
func watchHeap() func() uint64 {
	debug.SetGCPercent(50)
	var peak atomic.Uint64
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for range time.Tick(20 * time.Millisecond) {
			metrics.Read(live)
			peak.Store(max(peak.Load(), live[0].Value.Uint64()))
		}
	}()
	return peak.Load
}

func (c *child) wantBoundedHeap(most uint64) {
	t := c.site.t
	t.Helper()
	peak := c.status().PeakHeap
	t.Logf("the live heap peaked at %d MiB", peak/mib)
	if peak > most {
		t.Errorf("that is over %d MiB", most/mib)
	}
}

func (c *child) awaitHandled(n int) {
	c.site.t.Helper()
	for handled := int64(0); handled < int64(n); {
		before := handled
		c.site.until("more are handled", func() bool {
			handled = c.status().Handled
			return handled > before
		})
	}
}

// awaitFull waits until the child has stopped taking more memory.
func (c *child) awaitFull() {
	c.site.t.Helper()
	last, since := uint64(0), time.Now()
	c.site.until("the heap stops growing", func() bool {
		if peak := c.status().PeakHeap; peak != last {
			last, since = peak, time.Now()
		}
		return time.Since(since) > 2*time.Second
	})
}

// A blob goes on the wire as it is, since JSON of this size is slow under the race detector.
type blob struct{ bytes []byte }

func (blob) MessageName() string { return "blob" }

type blobCodec struct{ handler.JSON }

func (*blobCodec) Marshal(m handler.Message) ([]byte, error) { return m.(*blob).bytes, nil }

func (*blobCodec) Unmarshal(_ string, body []byte, into handler.Message) error {
	into.(*blob).bytes = slices.Clone(body)
	return nil
}

func blobs(config *handler.Config, handle func(context.Context, *handler.Scope, blob) error) []handler.Handler {
	config.Codec = new(blobCodec)
	return []handler.Handler{handler.Handle(handle)}
}

func discarding(config *handler.Config) []handler.Handler {
	return blobs(config, func(context.Context, *handler.Scope, blob) error { return nil })
}

func stuck(config *handler.Config) []handler.Handler {
	return blobs(config, func(ctx context.Context, _ *handler.Scope, m blob) error {
		say("running")
		<-ctx.Done()
		return errors.New(string(m.bytes[:1]))
	})
}

// amplifying publishes a large message for each that it gets.
func amplifying(config *handler.Config) []handler.Handler {
	config.Concurrency = 8
	return blobs(config, func(_ context.Context, s *handler.Scope, _ blob) error {
		say("running")
		s.Send(config.Queue+"_out", blob{make([]byte, mib)})
		return nil
	})
}

// sendBlobs sends n messages with the same body.
func (s *site) sendBlobs(n int, body []byte, encoding string) {
	s.t.Helper()
	for n > 0 {
		batch := make([]transport.Outgoing, min(n, 5000, 1+4*mib/len(body)))
		for i := range batch {
			batch[i] = s.encode(blob{})
			if batch[i].Body = body; encoding != "" {
				batch[i].Headers[transport.HeaderContentEncoding] = encoding
			}
		}
		s.sendRaw(batch...)
		n -= len(batch)
	}
}

// classicQueue replaces the site's queue with one that keeps no log, for tests that move many bytes.
func (s *site) classicQueue() {
	s.queue = testenv.Name(s.t)
	s.declareQueue(s.queue, nil)
}

func TestMemoryIsBoundedWithLargeMessagesOnABrokerWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	s.classicQueue()
	proxy := testenv.StartProxy(t, s.Database)
	c := s.spawn("discarding", route{proxy.URL, s.Brokers})
	c.status()
	proxy.Cut()
	s.sendBlobs(100, make([]byte, 2*mib), "")
	c.awaitFull()
	proxy.Resume()
	c.awaitHandled(100)
	c.wantBoundedHeap(mostHeap)
}

func TestMemoryIsBoundedWithSmallMessagesThatUnpackToLargeOnes(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.SQLitePath(t))
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write(make([]byte, 2*mib))
	rig.Must(t, errors.Join(err, packer.Close()))
	s.sendBlobs(300, packed.Bytes(), "gzip")
	c := s.spawn("stuck")
	c.await("running", 1)
	c.awaitFull()
	c.wantBoundedHeap(mostHeap)
}

func TestMemoryIsBoundedWhenHandlersSendMoreThanTheDatabaseTakes(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.PostgresURL(t))
	s.sendBlobs(500, []byte{0}, "")
	defer s.hold("LOCK TABLE sagabus_inbox IN EXCLUSIVE MODE")()
	c := s.spawn("amplifying")
	c.await("running", 1)
	c.awaitFull()
	c.wantBoundedHeap(mostHeap)
}

func TestMemoryIsBoundedWhileTheBrokerIsAwayAndTheOutboxFills(t *testing.T) {
	t.Parallel()
	const messages = 160
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	// The messages wait in the store for this build, so that it has work while the broker is away.
	old := s.start(route{}, handler.Config{})
	s.sendBlobs(messages, []byte{0}, "")
	s.until("they are stored", func() bool { return s.count("sagabus_parked") == messages })
	rig.Must(t, old.stop())
	s.declareQueue(s.queue+"_out", map[string]any{"x-max-length": int32(0)})

	s.clock.advance(time.Minute)
	proxy := testenv.StartProxy(t, s.Brokers[0])
	proxy.Cut()
	c := s.spawn("amplifying", route{s.Database, []string{proxy.URL}})
	c.awaitHandled(messages)
	rig.Equal(t, "messages in the outbox", s.count("sagabus_outbox"), messages)
	proxy.Resume()
	s.until("the outbox is empty", func() bool { return s.count("sagabus_outbox") == 0 })
	c.wantBoundedHeap(mostHeap)
}

func TestMemoryIsBoundedWithALargeBacklogOnABroker(t *testing.T) {
	t.Parallel()
	backlog, err := strconv.Atoi(cmp.Or(os.Getenv("SAGABUS_BACKLOG"), "20000"))
	rig.Must(t, err)
	s := newSite(t, testenv.PostgresURL(t), testenv.RabbitURL(t))
	s.sendBlobs(backlog, []byte(strings.Repeat("x", 100)), "")
	c := s.spawn("discarding")
	c.awaitHandled(backlog)
	c.wantBoundedHeap(24 * mib)
	rig.Equal(t, "messages in the inbox", s.count("sagabus_inbox"), backlog)
}
