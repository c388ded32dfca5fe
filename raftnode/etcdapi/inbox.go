package etcdapi

import (
	"net"
	"sync"
)

// inbox is a [net.Listener] for connections that were accepted elsewhere.
type inbox struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newInbox() *inbox { return &inbox{conns: make(chan net.Conn), closed: make(chan struct{})} }

// deliver waits until conn is accepted. It reports false if the inbox is closed first.
func (b *inbox) deliver(conn net.Conn) bool {
	select {
	case b.conns <- conn:
		return true
	case <-b.closed:
		return false
	}
}

func (b *inbox) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *inbox) Close() error {
	b.once.Do(func() { close(b.closed) })
	return nil
}

func (*inbox) Addr() net.Addr { return &net.UnixAddr{Name: "inbox", Net: "memory"} }
