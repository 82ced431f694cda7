package rabbitmq

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// answerTimeout is how long the broker may keep silent about a request or a publish before the
	// connection is given up.
	answerTimeout = 30 * time.Second
	closeTimeout  = 3 * time.Second
)

var errNoAnswer = fmt.Errorf("the broker did not answer within %v", answerTimeout)

// A connection is never revived. The client's own recovery is off, as it would let an old delivery
// tag acknowledge a new message.
type connection struct {
	client *amqp.Connection
	socket *socket
	user   string
	alarm  atomic.Pointer[string] // why the broker has stopped reading, or nil
}

func newConnection(client *amqp.Connection, socket *socket, user string) *connection {
	c := &connection{client: client, socket: socket, user: user}
	changes := client.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for change := range changes {
			if change.Active {
				c.alarm.Store(&change.Reason)
			} else {
				c.alarm.Store(nil)
			}
		}
	}()
	return c
}

// blocked returns an error while the broker blocks this connection.
func (c *connection) blocked() error {
	if reason := c.alarm.Load(); reason != nil {
		return fmt.Errorf("the broker is blocking publishers: %s", *reason)
	}
	return nil
}

// await gives a context to requests of the client, which take none. If it ends first, the requests
// go on unwatched, so that other users of the connection are not harmed.
func (c *connection) await(ctx context.Context, requests func() error) error {
	done := make(chan error, 1)
	go func() {
		watchdog := time.AfterFunc(answerTimeout, c.socket.abort)
		err := requests()
		if !watchdog.Stop() {
			err = errNoAnswer
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// close says goodbye if the broker listens, and hangs up in any case.
func (c *connection) close() {
	if c.blocked() == nil {
		watchdog := time.AfterFunc(closeTimeout, c.socket.abort)
		defer watchdog.Stop()
		_ = c.client.Close()
	}
	_ = c.socket.Close()
}

// A link is a shared connection that is dialled whenever it is needed and not there.
type link struct {
	cluster  *cluster
	purpose  string
	turn     chan struct{} // a lock on conn that can be waited for with a context
	conn     *connection
	channels atomic.Int64 // how many have been opened, for tests
}

func newLink(cluster *cluster, purpose string) *link {
	return &link{cluster: cluster, purpose: purpose, turn: make(chan struct{}, 1)}
}

func (l *link) connection(ctx context.Context) (*connection, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.conn != nil && !l.conn.client.IsClosed() {
		return l.conn, nil
	}
	var err error
	l.conn, err = l.cluster.dial(ctx, l.purpose)
	return l.conn, err
}

// close is called after the cluster has stopped dialling.
func (l *link) close() {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	if l.conn != nil {
		l.conn.close()
		l.conn = nil
	}
}
