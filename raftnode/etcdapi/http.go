package etcdapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// httpTimeout is how long a client has to send a request, and to take each part of an answer.
	httpTimeout = 30 * time.Second
	writeBytes  = 64 << 10
	// httpIdleTimeout is how long a connection is kept between requests.
	httpIdleTimeout = 5 * time.Minute
)

// httpServer serves HTTP/1.1. Unlike a [grpcServer], it also runs while the node cannot serve.
type httpServer struct {
	inner *http.Server
	inbox *inbox
	// running counts the goroutine that accepts, and each connection's.
	running sync.WaitGroup
}

// startHTTP starts the HTTP server. Once ctx has ended, no request waits for the node to serve.
func (s *server) startHTTP(ctx context.Context) *httpServer {
	mux := http.NewServeMux()
	s.handleProbes(mux)
	gateway := s.newGateway(ctx)
	mux.Handle("/v3/", gateway)
	mux.Handle("/v3beta/", gateway)

	h := &httpServer{inbox: newInbox()}
	h.inner = &http.Server{
		Handler: mux, ReadTimeout: httpTimeout, IdleTimeout: httpIdleTimeout, MaxHeaderBytes: 64 << 10,
		ErrorLog:  slog.NewLogLogger(s.front.Logger.Handler(), slog.LevelWarn),
		ConnState: h.track,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, httpConnKey{}, conn)
		},
	}
	h.running.Go(func() { _ = h.inner.Serve(h.inbox) }) // An inbox fails only when it is closed.
	return h
}

func (h *httpServer) track(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		h.running.Add(1)
	} else if c, ok := conn.(*httpConn); ok && state == http.StateClosed {
		c.relay.close()
		h.running.Done()
	}
}

// drain takes no more requests, and waits a little for those under way.
func (h *httpServer) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	_ = h.inner.Shutdown(ctx) // Closing the port ends those that remain.
}

// wait returns once every connection has been closed, and its request has ended.
func (h *httpServer) wait() { h.running.Wait() }

// httpConn is a connection that speaks HTTP/1.1.
type httpConn struct {
	clientConn
	// relay belongs to the goroutine that serves the connection's requests, which come one at a time.
	relay *relay
}

type httpConnKey struct{}

// httpConnOf returns the connection on which a request arrived.
func httpConnOf(ctx context.Context) *httpConn {
	c, _ := ctx.Value(httpConnKey{}).(*httpConn)
	return c
}

// Write fails if the client stops reading, so that its answer is freed. A limit on the whole answer would
// end every watch.
func (c *httpConn) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, writeBytes) {
		_ = c.SetWriteDeadline(time.Now().Add(httpTimeout))
		n, err := c.Conn.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
