// Package memnet is an in-memory network that can inject the faults of a real one. It blocks only
// on channels and timers, so it works on testing/synctest's fake time.
//
// A connection behaves as TCP does. While a link is cut, no data is lost: bytes wait, and dials
// hang. When a process ends, its host closes its connections and refuses new ones. A host that has
// lost power sends nothing, and resets its old connections when it comes back.
package memnet

import (
	"cmp"
	"context"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// Network connects hosts. A host has a fixed name, and an IP address that can change. The zero
// value is ready.
type Network struct {
	// mu protects the network and all its endpoints and connections. changed is notified when a
	// link or a host changes.
	mu      sync.Mutex
	changed rsm.Signal

	owners    map[string]string // The host at each IP address.
	endpoints map[string]*Endpoint
	cuts      map[route]bool
	delays    map[route]time.Duration
	defects   map[route]Defects
}

// Defects are faults that leave the traffic from one host to another partly working.
type Defects struct {
	// BytesPerSecond, if not zero, limits each connection.
	BytesPerSecond int
	// DropsLarge stops a connection at its first write of over [mtu] bytes, as a path with a small MTU does.
	DropsLarge bool
	// DropsOutgoing stops the connections that the first host opens, as a firewall does. Those that the
	// other host opens work.
	DropsOutgoing bool
}

const mtu = 1400

// route is one direction between two hosts.
type route struct{ from, to string }

// baseDelay is added to every link's one-way delay. Without it, a busy loop of calls would keep
// fake time from ever advancing.
const baseDelay = 500 * time.Microsecond

// Endpoint is one process's use of the network, on one host.
type Endpoint struct {
	net      *Network
	host, ip string

	listener *listener
	conns    map[*conn]struct{}
	// ended means that the process has ended, and poweredOff that its host is down too. rebooted
	// means that the host has come back since, and has lost the data that it had not delivered.
	ended, poweredOff, rebooted bool
	// held has the writes since the process was paused.
	paused bool
	held   []heldWrite
}

// edit changes the network under its mutex, and wakes everything that waits on it.
func (n *Network) edit(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.endpoints == nil {
		n.owners, n.endpoints = map[string]string{}, map[string]*Endpoint{}
		n.heal()
	}
	change()
	n.changed.Notify()
}

// Attach starts a process on a host, and ends the host's previous process. The host keeps the IP
// address until it is attached at another.
func (n *Network) Attach(host, ip string) *Endpoint {
	e := &Endpoint{net: n, host: host, ip: ip, conns: map[*conn]struct{}{}}
	n.edit(func() {
		if last := n.endpoints[host]; last != nil {
			// A host that comes back at another address cannot reset its old connections.
			last.poweredOff, last.rebooted = last.poweredOff && last.ip != ip, last.poweredOff
			last.end(false)
			if n.owners[last.ip] == host {
				delete(n.owners, last.ip)
			}
		}
		n.owners[ip], n.endpoints[host] = host, e
	})
	return e
}

// Cut stops the traffic from one host to another, or lets it flow again.
func (n *Network) Cut(from, to string, cut bool) {
	n.edit(func() { n.cuts[route{from, to}] = cut })
}

// Delay sets the extra time that bytes take from one host to another.
func (n *Network) Delay(from, to string, delay time.Duration) {
	n.edit(func() { n.delays[route{from, to}] = delay })
}

// Reset breaks every connection of a host, and drops the data that they had not delivered.
func (n *Network) Reset(host string) {
	n.edit(func() {
		for c := range cmp.Or(n.endpoints[host], &Endpoint{}).conns {
			c.reset, c.peer.reset = true, true
		}
	})
}

// Impair sets the defects of the traffic from one host to another.
func (n *Network) Impair(from, to string, d Defects) {
	n.edit(func() { n.defects[route{from, to}] = d })
}

// Heal ends every cut, delay and defect.
func (n *Network) Heal() { n.edit(n.heal) }

func (n *Network) heal() {
	n.cuts, n.delays, n.defects = map[route]bool{}, map[route]time.Duration{}, map[route]Defects{}
}

func (n *Network) defectsOf(from, to *Endpoint) Defects { return n.defects[route{from.host, to.host}] }

// carries reports whether the network currently delivers bytes from one process to another.
func (n *Network) carries(from, to *Endpoint) bool {
	return !from.poweredOff && !to.poweredOff && !n.cuts[route{from.host, to.host}]
}

func (n *Network) delay(from, to *Endpoint) time.Duration {
	return baseDelay + n.delays[route{from.host, to.host}]
}

// Kill ends the process as SIGKILL would: its host closes what it had open.
func (e *Endpoint) Kill() { e.net.edit(func() { e.end(false) }) }

// PowerOff ends the process and silences its host.
func (e *Endpoint) PowerOff() { e.net.edit(func() { e.end(true) }) }

func (e *Endpoint) end(powerOff bool) {
	e.ended, e.poweredOff = true, e.poweredOff || powerOff
	e.unpause(false)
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
	failure := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Addr: addr(address), Err: err} }
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for travelled := false; ctx.Err() == nil; {
		target := n.endpoints[n.owners[ip]]
		if net.ParseIP(ip).IsLoopback() {
			target = e
		}
		switch {
		case e.ended:
			return nil, failure(net.ErrClosed)
		case e.paused || target == nil || !n.carries(e, target) || !n.carries(target, e) || n.defectsOf(e, target).DropsOutgoing:
			n.wait(ctx.Done(), time.Time{})
		case !travelled:
			travelled = n.wait(ctx.Done(), time.Now().Add(n.delay(e, target)+n.delay(target, e)))
		case target.ended || target.listener == nil || target.listener.port != port:
			return nil, failure(syscall.ECONNREFUSED)
		default:
			near, far := newPair(e, target, addr(net.JoinHostPort(e.ip, "49152")), addr(address))
			target.listener.backlog <- far
			return near, nil
		}
	}
	return nil, failure(ctx.Err())
}

// wait releases the network's mutex until the network changes, wake is closed, or the deadline
// passes. It reports whether the deadline passed. A zero deadline never does.
func (n *Network) wait(wake <-chan struct{}, deadline time.Time) (timedOut bool) {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	changed := n.changed.Changed()
	n.mu.Unlock()
	defer n.mu.Lock()
	select {
	case <-wake:
	case <-changed:
	case <-timeout:
		return true
	}
	return false
}

// Listen returns a listener. A process can have only one open at a time.
func (e *Endpoint) Listen(port string) net.Listener {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	e.listener = &listener{e, port, make(chan *conn, backlogSize)}
	return e.listener
}

// backlogSize is how many connections can wait to be accepted. A dial beyond that blocks the whole
// network until the next Accept, which therefore must not need the network's mutex.
const backlogSize = 1 << 12

type listener struct {
	endpoint *Endpoint
	port     string
	backlog  chan *conn
}

func (l *listener) Accept() (net.Conn, error) {
	if c, ok := <-l.backlog; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.endpoint.net.mu.Lock()
	defer l.endpoint.net.mu.Unlock()
	if l.endpoint.listener == l {
		l.endpoint.listener = nil
		close(l.backlog)
		for c := range l.backlog {
			c.close()
		}
	}
	return nil
}

func (l *listener) Addr() net.Addr { return addr(net.JoinHostPort(l.endpoint.ip, l.port)) }

type addr string

func (addr) Network() string  { return "tcp" }
func (a addr) String() string { return string(a) }
