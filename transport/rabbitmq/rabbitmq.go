// Package rabbitmq carries messages through RabbitMQ 3.10 or later.
//
//	broker, err := rabbitmq.New(rabbitmq.Config{URL: os.Getenv("AMQP_URL")})
//	defer broker.Close()
//
// A send succeeds once the broker has confirmed it. New queues are quorum queues, and a queue that
// exists is used as it is. Exchanges and headers are those of Rebus, so Go and .NET endpoints can
// share a broker.
//
// To reach services that know nothing of either, write a topic as key@exchange: a subscription binds
// to that exchange and a publish goes to it. Their messages are read from the ordinary AMQP
// properties; see [Config.TypeOf].
package rabbitmq

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	"github.com/sagabus/sagabus/transport"
)

// Config says where the broker is and how to use it. Only URL is required.
type Config struct {
	// URL has the form amqp://user:password@host:port/vhost, or amqps:// for TLS.
	URL string
	// Failover holds the URLs of other nodes of the same cluster, tried in turn when one is away.
	Failover []string
	// TLS configures amqps:// connections. The default trusts the system's authorities.
	TLS *tls.Config

	// DirectExchange routes sends by queue name. The default is RebusDirect.
	DirectExchange string
	// TopicExchange routes publishes by topic. The default is RebusTopics.
	TopicExchange string
	// DeclareNothing leaves all queues, exchanges and bindings to the broker's operator.
	DeclareNothing bool

	// StampUser names the URL's user on each outgoing message. The broker validates the name, and
	// receivers see it as [transport.Delivery.User].
	StampUser bool

	// TypeOf names the type of a message that has no [transport.HeaderType]. If it is nil or returns
	// "", the type is the AMQP type property, or else the routing key. If it panics, the message
	// has no type. Several consumers may call it at once.
	TypeOf func(Foreign) string
}

// Foreign is a message from a sender that does not use Rebus's headers. It must not be changed.
type Foreign struct {
	transport.Message
	Exchange   string
	RoutingKey string
	// TypeProperty is the AMQP type property.
	TypeProperty string
}

// Transport is a [transport.Transport] on RabbitMQ. It keeps one connection for publishing, one for
// declaring and one for each consumer, so that a broker that blocks publishers still takes acks.
type Transport struct {
	config    Config
	cluster   *cluster
	topology  *topology
	publisher *publisher

	mu        sync.Mutex         // guards consumers
	consumers map[*consumer]bool // nil once closed
}

var (
	_ transport.Transport = (*Transport)(nil)
	_ transport.Stamper   = (*Transport)(nil)
	_ transport.Canceler  = (*consumer)(nil)
)

var errClosed = errors.New("the transport is closed")

// New checks the configuration. It connects on first use, and again after an outage.
func New(config Config) (*Transport, error) {
	config.DirectExchange = cmp.Or(config.DirectExchange, "RebusDirect")
	config.TopicExchange = cmp.Or(config.TopicExchange, "RebusTopics")
	if err := checkName(config.DirectExchange); err != nil {
		return nil, fmt.Errorf("rabbitmq: Config.DirectExchange %w", err)
	}
	if err := checkName(config.TopicExchange); err != nil {
		return nil, fmt.Errorf("rabbitmq: Config.TopicExchange %w", err)
	}
	if config.DirectExchange == config.TopicExchange {
		return nil, errors.New("rabbitmq: Config.DirectExchange and Config.TopicExchange must differ")
	}
	cluster, err := newCluster(config)
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return &Transport{
		config:    config,
		cluster:   cluster,
		topology:  newTopology(config, newLink(cluster, "declare")),
		publisher: newPublisher(config, newLink(cluster, "publish")),
		consumers: map[*consumer]bool{},
	}, nil
}

// User returns the account that is named on outgoing messages, or "" without [Config.StampUser]. If
// the URLs name different users, it is that of the node that is dialled first at present.
func (t *Transport) User() string {
	if !t.config.StampUser {
		return ""
	}
	nodes := t.cluster.nodes
	return nodes[int(t.cluster.preferred.Load())%len(nodes)].uri.Username
}

// Close closes all consumers and connections, in a few seconds at most. It may be called twice.
func (t *Transport) Close() error {
	t.mu.Lock()
	consumers := t.consumers
	t.consumers = nil
	t.mu.Unlock()

	t.cluster.stopDialing()
	var closing sync.WaitGroup
	for c := range consumers {
		closing.Go(c.close)
	}
	closing.Go(t.topology.link.close)
	closing.Go(t.publisher.link.close)
	closing.Wait()
	return nil
}
