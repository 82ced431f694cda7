package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/sendable"
)

const defaultDialTimeout = 10 * time.Second

// A node is one broker's address. Only hostPort may appear in an error.
type node struct {
	url      string
	uri      amqp.URI
	hostPort string
}

// parseNode never passes on a parser's error, as those quote the URL.
func parseNode(text string) (*node, error) {
	text = strings.TrimSpace(text)
	parsed, parseErr := url.Parse(text)
	uri, uriErr := amqp.ParseURI(text)
	// A bare #, / or ? in a password ends the host early, and the user's name would be dialled.
	if parseErr != nil || uriErr != nil || parsed.Hostname() == "" ||
		strings.Contains(text, "#") || strings.Contains(parsed.EscapedPath()+parsed.RawQuery, "@") {
		return nil, errors.New("must have the form amqp[s]://user:password@host:port/vhost, " +
			"with any of # / ? @ % and space in the user, password or vhost percent-encoded")
	}
	for _, mechanism := range uri.AuthMechanism {
		if !strings.EqualFold(mechanism, "plain") && !strings.EqualFold(mechanism, "external") {
			return nil, errors.New("must have the auth_mechanism plain or external")
		}
	}
	return &node{url: text, uri: uri, hostPort: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}, nil
}

// A cluster dials its nodes in turn, starting with the one after the last that failed.
type cluster struct {
	nodes       []*node
	tls         *tls.Config
	preferred   atomic.Int64
	open        context.Context
	stopDialing context.CancelFunc
}

func newCluster(config Config) (*cluster, error) {
	c := &cluster{tls: config.TLS.Clone()}
	for i, text := range append([]string{config.URL}, config.Failover...) {
		field := "Config.URL"
		if i > 0 {
			field = fmt.Sprintf("Config.Failover[%d]", i-1)
		}
		n, err := parseNode(text)
		if err != nil {
			return nil, fmt.Errorf("%s %w", field, err)
		}
		if config.TLS != nil && n.uri.Scheme != "amqps" {
			return nil, fmt.Errorf("%s must start with amqps://, as Config.TLS is set", field)
		}
		c.nodes = append(c.nodes, n)
	}
	c.open, c.stopDialing = context.WithCancel(context.Background())
	return c, nil
}

// dial returns a refusal only if every node refuses.
func (c *cluster) dial(ctx context.Context, purpose string) (*connection, error) {
	var outages, refusals []error
	first := int(c.preferred.Load())
	for i := range c.nodes {
		if c.open.Err() != nil {
			return nil, errClosed
		}
		if err := ctx.Err(); err != nil {
			return nil, errors.Join(append(outages, err)...)
		}
		index := (first + i) % len(c.nodes)
		conn, err := c.dialNode(ctx, c.nodes[index], purpose)
		if err == nil {
			return conn, nil
		}
		c.preferred.Store(int64(index + 1))
		if err = fmt.Errorf("connect to %s: %w", c.nodes[index].hostPort, err); isRefused(err) {
			refusals = append(refusals, err)
		} else {
			outages = append(outages, err)
		}
	}
	if len(outages) > 0 {
		return nil, errors.Join(outages...)
	}
	return nil, errors.Join(refusals...)
}

func (c *cluster) dialNode(ctx context.Context, n *node, purpose string) (*connection, error) {
	timeout := cmp.Or(time.Duration(n.uri.ConnectionTimeout)*time.Millisecond, defaultDialTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", n.hostPort)
	if err != nil {
		return nil, err
	}
	socket := newSocket(tcp)
	keep := context.AfterFunc(ctx, socket.abort)
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(filepath.Base(os.Args[0]) + ": sagabus " + purpose)
	client, err := amqp.DialConfig(n.url, amqp.Config{
		Dial:            func(string, string) (net.Conn, error) { return socket, nil },
		TLSClientConfig: c.tls.Clone(), // the client writes into it
		Properties:      properties,
		SASL:            n.logins(properties),
	})
	switch {
	case !keep():
		err = ctx.Err()
	case err == nil:
		return newConnection(client, socket, n.uri.Username), nil
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrVhost):
		err = errors.New("the connection was lost while logging in") // the client only guesses at a cause
	case isRefused(classify(err)), errors.Is(err, amqp.ErrSASL), errors.As(err, new(*tls.CertificateVerificationError)):
		err = sendable.Refuse("%s", err.Error()) // without its code, which would pass for the answer to a request
	}
	_ = socket.Close()
	return nil, err
}

func (n *node) logins(properties amqp.Table) []amqp.Authentication {
	var logins []amqp.Authentication
	for _, mechanism := range n.uri.AuthMechanism {
		if strings.EqualFold(mechanism, "external") {
			logins = append(logins, &login{&amqp.ExternalAuth{}, properties})
		}
	}
	return append(logins, &login{n.uri.PlainAuth(), properties})
}

// A login asks the broker to say so when the credentials are wrong; otherwise it just hangs up, which
// looks like an outage. The client overwrites the capabilities that it is given, and Response is the
// only hook between that and their sending.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func (l *login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
