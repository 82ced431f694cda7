package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readBufferSize = 64 << 10
	// maxIdleBuffer is the largest write buffer that is kept for reuse.
	maxIdleBuffer = 1 << 20
)

// A socket mends three habits of the AMQP client. That client's writes ignore contexts, so here they
// go to a buffer and never block; callers bound the buffer by waiting for the broker's answers. It
// flushes each publish and ack, so here a batch leaves in one write. And it reads without limit, so
// here reading can be paused.
type socket struct {
	net.Conn
	reader      *bufio.Reader
	readTimeout atomic.Int64 // the span of the last read deadline
	writerDone  chan struct{}

	mu       sync.Mutex // guards the fields below
	writable sync.Cond
	readable sync.Cond
	unsent   []byte
	due      bool // unsent should go out now
	batches  int  // calls of batch under way
	paused   bool
	closed   bool
}

func newSocket(conn net.Conn) *socket {
	s := &socket{Conn: conn, reader: bufio.NewReaderSize(conn, readBufferSize), writerDone: make(chan struct{})}
	s.writable.L, s.readable.L = &s.mu, &s.mu
	go s.writeLoop()
	return s
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, net.ErrClosed
	}
	s.unsent = append(s.unsent, p...)
	if s.batches == 0 {
		s.flush()
	}
	return len(p), nil
}

// batch sends all that write writes together. It must not wait for an answer.
func (s *socket) batch(write func() error) error {
	s.mu.Lock()
	s.batches++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.batches--
		s.flush()
	}()
	return write()
}

func (s *socket) flush() {
	if len(s.unsent) > 0 {
		s.due = true
		s.writable.Signal()
	}
}

func (s *socket) writeLoop() {
	defer close(s.writerDone)
	var buffer []byte
	for {
		s.mu.Lock()
		for !s.due && !s.closed {
			s.writable.Wait()
		}
		buffer, s.unsent, s.due = s.unsent, buffer[:0], false
		closed := s.closed
		s.mu.Unlock()
		if closed {
			return
		}
		if _, err := s.Conn.Write(buffer); err != nil {
			s.abort()
			return
		}
		if cap(buffer) > maxIdleBuffer {
			buffer = nil
		}
	}
}

func (s *socket) Read(p []byte) (int, error) {
	s.mu.Lock()
	wasPaused := s.paused
	for s.paused && !s.closed {
		s.readable.Wait()
	}
	s.mu.Unlock()
	if timeout := time.Duration(s.readTimeout.Load()); wasPaused && timeout > 0 {
		// The silence was ours, and must not count as missed heartbeats.
		if err := s.Conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
			return 0, err
		}
	}
	return s.reader.Read(p)
}

func (s *socket) SetReadDeadline(deadline time.Time) error {
	s.readTimeout.Store(int64(time.Until(deadline)))
	return s.Conn.SetReadDeadline(deadline)
}

func (s *socket) pauseReading(paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused = paused
	s.readable.Signal()
}

// abort drops the connection, which ends every call that waits on it.
func (s *socket) abort() {
	s.mu.Lock()
	s.closed = true
	s.writable.Signal()
	s.readable.Signal()
	s.mu.Unlock()
	_ = s.Conn.Close() // fails only if it is closed already
}

func (s *socket) Close() error {
	s.abort()
	<-s.writerDone
	return nil
}
