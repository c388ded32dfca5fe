package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/peer"
)

// trackingListener closes its connections along with itself. gRPC's Stop would
// otherwise wait for one that was accepted and has not yet said anything.
type trackingListener struct {
	net.Listener
	mu   sync.Mutex
	open map[*trackedConn]struct{} // Nil once closed.
}

type trackedConn struct {
	net.Conn
	listener *trackingListener
	streams  *streams
}

// streams accounts for those that are open on one connection.
type streams struct {
	watches, follows atomic.Int64
	answers          *semaphore.Weighted // For the bytes of answers on their way out.
}

func newStreams() *streams { return &streams{answers: semaphore.NewWeighted(answerLoad)} }

// connAddr is how a handler finds its connection: gRPC shows it only the address.
type connAddr struct {
	net.Addr
	conn *trackedConn
}

func (c *trackedConn) RemoteAddr() net.Addr { return connAddr{c.Conn.RemoteAddr(), c} }

// streamsOn returns the counts of a handler's connection.
func streamsOn(ctx context.Context) *streams {
	if p, ok := peer.FromContext(ctx); ok {
		if addr, ok := p.Addr.(connAddr); ok {
			return addr.conn.streams
		}
	}
	return newStreams()
}

func (l *trackingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	tracked := &trackedConn{Conn: conn, listener: l, streams: newStreams()}
	l.open[tracked] = struct{}{}
	return tracked, nil
}

func (l *trackingListener) Close() error {
	// The port goes first, so that a peer which dials again is refused.
	err := l.Listener.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Conn.Close()
	}
	l.open = nil
	return err
}

func (c *trackedConn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
