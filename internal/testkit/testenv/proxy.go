package testenv

import (
	"net"
	"net/url"
	"sync"
	"testing"
)

// A Proxy is a network that can fail, between a test and one of its servers.
type Proxy struct {
	// URL is the server's URL, leading through the proxy.
	URL string

	target  string
	workers sync.WaitGroup

	mu      sync.Mutex // guards the fields below
	changed *sync.Cond
	state   proxyState
	conns   map[net.Conn]bool
}

type proxyState int

const (
	flowing proxyState = iota
	stalled
	cut
)

// StartProxy forwards to the host and port of serverURL until the test ends.
func StartProxy(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	address, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{target: address.Host, conns: map[net.Conn]bool{}}
	p.changed = sync.NewCond(&p.mu)
	address.Host = listener.Addr().String()
	p.URL = address.String()
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.workers.Wait()
	})
	return p
}

// Cut closes all connections, and new ones too until Resume.
func (p *Proxy) Cut() { p.set(cut) }

// Stall keeps connections open, and accepts new ones, but passes no bytes until Resume.
func (p *Proxy) Stall() { p.set(stalled) }

// Resume ends a cut or a stall.
func (p *Proxy) Resume() { p.set(flowing) }

func (p *Proxy) set(state proxyState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
	if state == cut {
		for conn := range p.conns {
			_ = conn.Close()
		}
		clear(p.conns)
	}
	p.changed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	refused := p.state == cut
	p.conns[client], p.conns[server] = true, true
	p.mu.Unlock()
	if !refused {
		p.workers.Go(func() { p.pipe(client, server) })
		p.pipe(server, client)
	}
}

func (p *Proxy) pipe(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for p.state == stalled && p.conns[from] {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
