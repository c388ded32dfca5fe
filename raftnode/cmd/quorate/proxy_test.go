//go:build unix

package main

import (
	"bytes"
	"net"
	"sync"
	"testing"
)

// handshakeBytes is how much of a connection is searched for the address of the node that
// dialled it.
const handshakeBytes = 4 << 10

// link is the connections that one node dials to another. A node sends Raft's messages only on
// connections that it has dialled.
type link struct{ from, to string }

// proxies puts a TCP proxy in front of each node, so that a test can partition them without root.
//
// A node advertises its proxy's address, and its seeds are proxies too, so no node learns where
// another listens. Every connection comes from loopback, so the proxy recognizes the node that
// dialled by the advertised address in its handshake. A client sends no such address, and is never
// cut off.
//
// A link that is cut holds its bytes, and delivers them late if the connection is still open when
// it heals. TCP does the same.
type proxies struct {
	t *testing.T
	// advertised and listening hold, by node name, the proxy's address and the node's own.
	advertised, listening map[string]string
	// listeners belongs to the test's goroutine.
	listeners map[string]net.Listener
	running   sync.WaitGroup

	mu     sync.Mutex // Guards severed.
	healed *sync.Cond
	// severed is the set of links that are cut.
	severed map[link]bool
}

// newProxies chooses an address for each node to listen on. No proxy is open yet. The nodes and
// clients must be started afterwards, so that the test's cleanup stops them first.
func newProxies(t *testing.T, advertised map[string]string) *proxies {
	p := &proxies{t: t, advertised: advertised, listening: map[string]string{}, listeners: map[string]net.Listener{}, severed: map[link]bool{}}
	p.healed = sync.NewCond(&p.mu)
	for name := range advertised {
		p.listening[name] = freeAddress(t)
	}
	t.Cleanup(func() {
		for name := range p.listeners {
			p.refuse(name)
		}
		p.heal()
		p.running.Wait()
	})
	return p
}

// open makes a node's proxy accept connections.
func (p *proxies) open(name string) {
	p.t.Helper()
	listener, err := net.Listen("tcp", p.advertised[name])
	if err != nil {
		p.t.Fatal(err)
	}
	p.listeners[name] = listener
	p.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.relay(caller, name) })
		}
	})
}

// refuse makes a node's proxy refuse new connections, as the port of a process that has ended
// does. Followers rely on that to campaign at once.
func (p *proxies) refuse(name string) {
	_ = p.listeners[name].Close()
	delete(p.listeners, name)
}

func (p *proxies) cut(links ...link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range links {
		p.severed[l] = true
	}
}

func (p *proxies) heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.severed)
	p.healed.Broadcast()
}

// relay copies bytes both ways between a caller and a node, until either closes its connection.
func (p *proxies) relay(caller net.Conn, to string) {
	defer caller.Close()
	node, err := net.Dial("tcp", p.listening[to])
	if err != nil {
		return
	}
	var (
		route     = link{to: to} // Guarded by p.mu.
		handshake []byte
		replies   sync.WaitGroup
	)
	replies.Go(func() { p.pump(caller, node, &route, func([]byte) {}) })
	p.pump(node, caller, &route, func(data []byte) {
		if route.from != "" || len(handshake) >= handshakeBytes {
			return
		}
		handshake = append(handshake, data...)
		for name, address := range p.advertised {
			if name != to && bytes.Contains(handshake, []byte(address)) {
				route.from = name
			}
		}
	})
	replies.Wait()
}

// pump copies one direction of a connection, and then closes dst. It calls inspect with p.mu held,
// before it forwards the data. While the route is cut, it forwards neither data nor the end of the
// connection.
func (p *proxies) pump(dst, src net.Conn, route *link, inspect func(data []byte)) {
	defer dst.Close()
	data := make([]byte, 32<<10)
	for {
		n, readErr := src.Read(data)
		p.mu.Lock()
		inspect(data[:n])
		for p.severed[*route] {
			p.healed.Wait()
		}
		p.mu.Unlock()
		if _, err := dst.Write(data[:n]); err != nil || readErr != nil {
			return
		}
	}
}
