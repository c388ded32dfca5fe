package kubernetes_test

import (
	"io"
	"net"
	"sync"
	"testing"
)

type routeState int

const (
	open routeState = iota
	// A refusing route closes each connection, and a silent one holds it and passes nothing on.
	refusing
	silent
)

// route carries the pods' connections to the API server.
type route struct {
	address string

	mu    sync.Mutex
	state routeState
	conns []net.Conn
}

func newRoute(t *testing.T, server string) *route {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &route{address: l.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			r.carry(conn, server, &running)
		}
	})
	t.Cleanup(func() { _ = l.Close(); r.set(refusing); running.Wait() })
	return r
}

func (r *route) carry(conn net.Conn, server string, running *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns = append(r.conns, conn); r.state == silent {
		return
	}
	if r.state == open {
		if other, err := net.Dial("tcp", server); err == nil {
			running.Go(func() { _, _ = io.Copy(other, conn); _ = other.Close() })
			running.Go(func() { _, _ = io.Copy(conn, other); _ = conn.Close() })
			return
		}
	}
	_ = conn.Close()
}

// set closes the present connections, and says what becomes of new ones.
func (r *route) set(state routeState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.state, r.conns = state, nil
}
