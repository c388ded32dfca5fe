// Package memnet is a network in memory, with the faults of a real one. It
// blocks only on channels and timers, so it works on testing/synctest's fake time.
//
// A connection behaves as TCP does. While a link is cut nothing is lost: bytes
// wait, and dials hang. A host whose process has ended refuses connections and
// has closed its own; a host that has lost power is silent, until it is back
// and resets them.
package memnet

import (
	"context"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// Network joins hosts, which are known by name, at addresses that can change.
// The zero value is ready.
type Network struct {
	// mu guards the network and everything in it. Changed is notified when a
	// link or a host comes or goes.
	mu      sync.Mutex
	changed rsm.Signal

	owners    map[string]string // The host at each IP address.
	endpoints map[string]*Endpoint
	links     map[route]link
}

// route is one direction between two hosts.
type route struct{ from, to string }

type link struct {
	cut   bool
	delay time.Duration
}

// baseDelay is the one-way delay of a link that was given none. With none at
// all, a busy loop of calls would keep fake time from ever moving.
const baseDelay = 500 * time.Microsecond

// Endpoint is one process's use of the network, on one host.
type Endpoint struct {
	net      *Network
	host, ip string

	listener *listener
	conns    map[*conn]struct{}
	// ended means that the process is gone, and dark that its host is too.
	// Once the host is back, it has forgotten what it had yet to deliver.
	ended, dark, forgotten bool
}

// Attach starts a process on a host, at an IP address that the host keeps until
// it is attached at another. It ends the host's last process.
func (n *Network) Attach(host, ip string) *Endpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.endpoints == nil {
		n.owners, n.endpoints = map[string]string{}, map[string]*Endpoint{}
	}
	if last := n.endpoints[host]; last != nil {
		// At another address, the host is not there to reset what it left open.
		last.dark, last.forgotten = last.dark && last.ip != ip, last.dark
		last.end()
		if n.owners[last.ip] == host {
			delete(n.owners, last.ip)
		}
	}
	e := &Endpoint{net: n, host: host, ip: ip, conns: map[*conn]struct{}{}}
	n.owners[ip], n.endpoints[host] = host, e
	n.changed.Notify()
	return e
}

// Cut stops the traffic from one host to another, or lets it flow again.
func (n *Network) Cut(from, to string, cut bool) {
	n.editLink(route{from, to}, func(l *link) { l.cut = cut })
}

// Delay sets the extra time that bytes take from one host to another.
func (n *Network) Delay(from, to string, delay time.Duration) {
	n.editLink(route{from, to}, func(l *link) { l.delay = delay })
}

func (n *Network) editLink(r route, edit func(*link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links == nil {
		n.links = map[route]link{}
	}
	l := n.links[r]
	edit(&l)
	n.links[r] = l
	n.changed.Notify()
}

// Reset breaks every connection of a host, and loses what they had not delivered.
func (n *Network) Reset(host string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if e := n.endpoints[host]; e != nil {
		for c := range e.conns {
			c.reset, c.peer.reset = true, true
		}
	}
	n.changed.Notify()
}

// Heal ends every cut and delay.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links = nil
	n.changed.Notify()
}

// carries reports whether bytes get from one process to another now.
func (n *Network) carries(from, to *Endpoint) bool {
	return !from.dark && !to.dark && !n.links[route{from.host, to.host}].cut
}

func (n *Network) delay(from, to *Endpoint) time.Duration {
	return baseDelay + n.links[route{from.host, to.host}].delay
}

// Kill ends the process as SIGKILL would: its host closes what it had open.
func (e *Endpoint) Kill() { e.finish(false) }

// PowerOff ends the process and silences its host.
func (e *Endpoint) PowerOff() { e.finish(true) }

func (e *Endpoint) finish(dark bool) {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	e.dark = e.dark || dark
	e.end()
	e.net.changed.Notify()
}

func (e *Endpoint) end() {
	e.ended = true
	for c := range e.conns {
		c.close()
	}
}

// Dial connects to the listener at an IP address and port.
func (e *Endpoint) Dial(ctx context.Context, address string) (net.Conn, error) {
	ip, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	fail := func(err error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: addr(address), Err: err}
	}
	n := e.net
	for travelled := false; ; {
		changed := n.changed.Changed()
		n.mu.Lock()
		target := n.endpoints[n.owners[ip]]
		if net.ParseIP(ip).IsLoopback() {
			target = e
		}
		var arrival <-chan time.Time
		switch {
		case e.ended:
			n.mu.Unlock()
			return fail(net.ErrClosed)
		case target == nil || !n.carries(e, target) || !n.carries(target, e):
		case !travelled:
			arrival = time.After(n.delay(e, target) + n.delay(target, e))
		default:
			conn := target.accept(e, address, port)
			n.mu.Unlock()
			if conn == nil {
				return fail(syscall.ECONNREFUSED)
			}
			return conn, nil
		}
		n.mu.Unlock()

		select {
		case <-arrival:
			travelled = true
		case <-changed:
		case <-ctx.Done():
			return fail(ctx.Err())
		}
	}
}

// accept queues a connection at e's listener and returns the caller's end, or nil.
func (e *Endpoint) accept(caller *Endpoint, address, port string) *conn {
	l := e.listener
	if e.ended || l == nil || l.closed || l.port != port {
		return nil
	}
	near, far := newPair(caller, e, addr(net.JoinHostPort(caller.ip, "49152")), addr(address))
	l.backlog = append(l.backlog, far)
	l.changed.Notify()
	return near
}

// Listen returns the process's one listener.
func (e *Endpoint) Listen(port string) net.Listener {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	e.listener = &listener{endpoint: e, port: port}
	return e.listener
}

type listener struct {
	endpoint *Endpoint
	port     string
	backlog  []*conn
	closed   bool
	changed  rsm.Signal
}

func (l *listener) Accept() (net.Conn, error) {
	mu := &l.endpoint.net.mu
	mu.Lock()
	defer mu.Unlock()
	for len(l.backlog) == 0 {
		if l.closed {
			return nil, net.ErrClosed
		}
		changed := l.changed.Changed()
		mu.Unlock()
		<-changed
		mu.Lock()
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.endpoint.net.mu.Lock()
	defer l.endpoint.net.mu.Unlock()
	for _, c := range l.backlog {
		c.close()
	}
	l.closed, l.backlog = true, nil
	l.changed.Notify()
	return nil
}

func (l *listener) Addr() net.Addr { return addr(net.JoinHostPort(l.endpoint.ip, l.port)) }

type addr string

func (addr) Network() string  { return "tcp" }
func (a addr) String() string { return string(a) }
