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

// Serve answers etcd's clients on listener, which it closes. It serves gRPC, the JSON gateway under /v3/, and
// /version, /health, /livez and /readyz. It returns nil once ctx has ended or the node has stopped, and an error
// if the listener fails. As for the node's own port, a listener that is not on loopback is refused unless the
// node has TLS or Config.Insecure. To be in the list of endpoints that clients discover, set [URLTag].
//
// While the node is not a member, or is shutting down, Serve closes its gRPC clients' connections, so that they
// use their other endpoints. The gateway and the health checks then answer with 503.
func Serve(ctx context.Context, node *raftnode.Node, listener net.Listener) error {
	s := &server{node: node, front: front.Of(node)}
	port, err := s.front.Open(listener)
	if err != nil {
		_ = listener.Close()
		return fmt.Errorf("serve etcd's API: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	web := s.startHTTP(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		s.serveGRPC(ctx)
		web.drain() // The gateway's calls have ended, and their answers are being written.
		_ = port.Close()
		web.wait()
	})
	running.Go(func() {
		select {
		case <-node.Done():
			stop()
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
			stop()
			running.Wait()
			return err
		}
		running.Go(func() { s.admit(ctx, port, web, socket) })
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

// admit authenticates a new connection, and passes it to the server for its protocol.
func (s *server) admit(ctx context.Context, port *transport.Port, web *httpServer, socket net.Conn) {
	// A client that offers both is not gRPC's.
	conn, caller, err := port.Admit(socket, "etcd client", "http/1.1", "h2")
	if err != nil {
		return
	}
	conn, isHTTP2, err := detectProtocol(conn)
	admitted, taken := clientConn{conn, newClient(caller, socket.RemoteAddr())}, false
	if err == nil && isHTTP2 {
		g := s.awaitGRPC(ctx)
		taken = g != nil && g.inbox.deliver(admitted)
	} else if err == nil {
		taken = web.inbox.deliver(&httpConn{clientConn: admitted})
	}
	if !taken {
		_ = conn.Close()
	}
}

// awaitGRPC returns the gRPC server, or nil if the node cannot serve. It gives a node that is starting or
// joining the time of one request.
func (s *server) awaitGRPC(ctx context.Context) *grpcServer {
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	for {
		started, changed := s.changed.Changed(), s.front.Changed()
		if g := s.grpc.Load(); g != nil || s.front.Condition().Away {
			return g
		}
		select {
		case <-started:
		case <-changed:
		case <-ctx.Done():
			return nil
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
