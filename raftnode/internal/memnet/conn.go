package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// window is how many unread bytes one direction holds before Write waits. With
// a link's delay, it sets the link's bandwidth.
const window = 256 << 10

// conn is one end of a connection. The network's mutex protects it.
type conn struct {
	endpoint      *Endpoint
	peer          *conn
	local, remote addr
	// caller is the end that dialled.
	caller *conn

	// inbound holds what the peer has sent, and buffered its size.
	inbound  []segment
	buffered int
	closed   bool
	reset    bool
	// sentBy is when this end will have sent all that it has written, on a narrow link.
	sentBy time.Time

	readDeadline, writeDeadline time.Time
	// changed is notified when inbound, closed or a deadline changes.
	changed rsm.Signal
}

// segment is the data of one write. A segment with nil data marks the end of the stream.
type segment struct {
	data    []byte
	arrives time.Time
}

func newPair(caller, callee *Endpoint, from, to addr) (near, far *conn) {
	near = &conn{endpoint: caller, local: from, remote: to}
	far = &conn{endpoint: callee, local: to, remote: from, peer: near}
	near.peer, near.caller, far.caller = far, near, near
	caller.conns[near], callee.conns[far] = struct{}{}, struct{}{}
	return near, far
}

// send puts data on its way to the peer.
func (c *conn) send(data []byte) {
	if e := c.endpoint; e.paused {
		e.held = append(e.held, heldWrite{c, data})
		return
	}
	n, p := c.endpoint.net, c.peer
	if now := time.Now(); c.sentBy.Before(now) {
		c.sentBy = now
	}
	if rate := n.defectsOf(c.endpoint, p.endpoint).BytesPerSecond; rate > 0 {
		c.sentBy = c.sentBy.Add(time.Duration(len(data)) * time.Second / time.Duration(rate))
	}
	p.inbound = append(p.inbound, segment{data, c.sentBy.Add(n.delay(c.endpoint, p.endpoint))})
	p.buffered += len(data)
	p.changed.Notify()
}

// blocked reports whether a fault holds up the next segment for this end, which must have one.
func (c *conn) blocked() bool {
	n, from := c.endpoint.net, c.peer.endpoint
	return !n.carries(from, c.endpoint) || n.defectsOf(c.caller.endpoint, c.caller.peer.endpoint).DropsOutgoing ||
		len(c.inbound[0].data) > mtu && n.defectsOf(from, c.endpoint).DropsLarge
}

// wait releases the network's mutex until this end or the network changes, or the deadline passes.
func (c *conn) wait(deadline time.Time) { c.endpoint.net.wait(c.changed.Changed(), deadline) }

// earlier returns the earlier of t and a deadline, which is zero if there is none.
func earlier(t, deadline time.Time) time.Time {
	if !deadline.IsZero() && deadline.Before(t) {
		return deadline
	}
	return t
}

func expired(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (c *conn) Read(p []byte) (int, error) {
	n := c.endpoint.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.endpoint.paused && !expired(c.readDeadline):
			c.wait(c.readDeadline)
		case c.reset:
			return 0, syscall.ECONNRESET
		case expired(c.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case len(c.inbound) == 0 || c.blocked():
			c.wait(c.readDeadline)
		case c.peer.endpoint.rebooted:
			return 0, syscall.ECONNRESET
		case !expired(c.inbound[0].arrives):
			c.wait(earlier(c.inbound[0].arrives, c.readDeadline))
		case c.inbound[0].data == nil:
			return 0, io.EOF
		default:
			return c.take(p), nil
		}
	}
}

// take moves what has arrived into p.
func (c *conn) take(p []byte) (n int) {
	for n < len(p) && len(c.inbound) > 0 && c.inbound[0].data != nil && expired(c.inbound[0].arrives) && !c.blocked() {
		head := &c.inbound[0]
		copied := copy(p[n:], head.data)
		if n, head.data = n+copied, head.data[copied:]; len(head.data) == 0 {
			c.inbound = c.inbound[1:]
		}
	}
	if c.buffered >= window {
		c.peer.changed.Notify()
	}
	c.buffered -= n
	return n
}

func (c *conn) Write(p []byte) (int, error) {
	n := c.endpoint.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.reset:
			return 0, syscall.ECONNRESET
		case expired(c.writeDeadline):
			return 0, os.ErrDeadlineExceeded
		case len(p) == 0:
			return 0, nil
		case c.peer.buffered < window:
			c.send(bytes.Clone(p))
			return len(p), nil
		case c.peer.closed && !c.peer.endpoint.paused && n.carries(c.peer.endpoint, c.endpoint):
			return 0, syscall.ECONNRESET
		default:
			c.wait(c.writeDeadline)
		}
	}
}

func (c *conn) Close() error {
	c.endpoint.net.mu.Lock()
	defer c.endpoint.net.mu.Unlock()
	c.close()
	return nil
}

func (c *conn) close() {
	if !c.closed {
		c.closed = true
		delete(c.endpoint.conns, c)
		c.send(nil)
		c.changed.Notify()
	}
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error      { return c.set(t, &c.readDeadline, &c.writeDeadline) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.set(t, &c.readDeadline) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.set(t, &c.writeDeadline) }

func (c *conn) set(t time.Time, deadlines ...*time.Time) error {
	c.endpoint.net.mu.Lock()
	defer c.endpoint.net.mu.Unlock()
	for _, deadline := range deadlines {
		*deadline = t
	}
	c.changed.Notify()
	return nil
}
