package etcdapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/front"
	"github.com/quorate/quorate/transport"
)

// Serve answers etcd's clients on listener, which it closes. It returns nil once ctx has ended or the node
// has stopped, and an error if the listener fails. As for the node's own port, a listener that is not on
// loopback is refused unless the node has TLS or Config.Insecure.
//
// While the node is not a member, or is shutting down, Serve closes its clients' connections, so that they
// use their other endpoints.
func Serve(ctx context.Context, node *raftnode.Node, listener net.Listener) error {
	s := &server{node: node, front: front.Of(node)}
	port, err := s.front.Open(listener)
	if err != nil {
		_ = listener.Close()
		return fmt.Errorf("serve etcd's API: %w", err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var running sync.WaitGroup
	running.Go(func() {
		s.serveGRPC(ctx)
		_ = port.Close()
	})
	running.Go(func() {
		select {
		case <-node.Done():
			stop(nil)
		case <-ctx.Done():
		}
	})
	for {
		socket, err := port.Accept()
		if temporary, ok := errors.AsType[net.Error](err); ok && temporary.Temporary() && rsm.Sleep(ctx, acceptPause) { //nolint:staticcheck // For Accept it still means a shortage.
			continue
		} else if err != nil {
			if ctx.Err() != nil {
				err = nil
			} else {
				err = fmt.Errorf("serve etcd's API: accept on %s: %w", listener.Addr(), err)
			}
			stop(nil)
			running.Wait()
			return err
		}
		running.Go(func() { s.admit(ctx, port, socket) })
	}
}

// acceptPause is the wait after an accept has failed for a shortage.
const acceptPause = 50 * time.Millisecond

// server is the state of one call of [Serve].
type server struct {
	node  *raftnode.Node
	front front.Node

	// grpc is nil while the node cannot serve. Changed is notified when it is set.
	grpc    atomic.Pointer[grpcServer]
	changed rsm.Signal
}

// requestTimeout bounds each call that is not a stream, as in etcd.
func (s *server) requestTimeout() time.Duration { return 5*time.Second + 2*s.front.ElectionTimeout }

// admit authenticates a new connection, and passes it on.
func (s *server) admit(ctx context.Context, port *transport.Port, socket net.Conn) {
	// A client that offers both is not gRPC's.
	conn, caller, err := port.Admit(socket, "etcd client", "http/1.1", "h2")
	if err != nil {
		return
	}
	s.handToGRPC(ctx, clientConn{conn, newClient(caller, socket.RemoteAddr())})
}

// handToGRPC gives a connection to the gRPC server. If there is none within the time of one request, it
// closes the connection.
func (s *server) handToGRPC(ctx context.Context, conn clientConn) {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	for {
		changed := s.changed.Changed()
		if g := s.grpc.Load(); g != nil && g.inbox.deliver(conn) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			_ = conn.Close()
			return
		}
	}
}

// serveGRPC runs a gRPC server for each period in which the node can serve, until ctx ends.
func (s *server) serveGRPC(ctx context.Context) {
	for s.await(ctx, func(c front.Condition) bool { return c.Serving }) {
		if s.beginRevisions(ctx) != nil {
			rsm.Sleep(ctx, s.front.ElectionTimeout/10)
			continue
		}
		g := s.startGRPC()
		s.grpc.Store(g)
		s.changed.Notify()
		s.await(ctx, func(c front.Condition) bool { return !c.Serving })
		s.grpc.Store(nil)
		g.stop()
	}
}

// await waits until the node's condition is as wanted. It reports false if ctx has ended.
func (s *server) await(ctx context.Context, wanted func(front.Condition) bool) bool {
	for ctx.Err() == nil {
		changed := s.front.Changed()
		if wanted(s.front.Condition()) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
