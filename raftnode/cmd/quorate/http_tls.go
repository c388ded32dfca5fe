package main

import (
	"bufio"
	"net"
	"sync"
	"time"

	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

// tlsHandshakeRecord is the first byte that a TLS client sends. No HTTP request starts with it.
const tlsHandshakeRecord = 0x16

// dualListener accepts plaintext and mutual TLS on one port, so that probes and Prometheus
// need no certificate, and the status page can still require one.
type dualListener struct {
	net.Listener
	credentials *auth.Credentials
}

func (l dualListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	// This bounds the handshake. The HTTP server then sets deadlines of its own.
	_ = socket.SetDeadline(time.Now().Add(httpTimeout))
	return &dualConn{Conn: socket, stream: sync.OnceValues(func() (stream, error) { return l.negotiate(socket) })}, nil
}

// negotiate reads the caller's first byte, and makes a TLS handshake if that asks for one.
func (l dualListener) negotiate(socket net.Conn) (stream, error) {
	buffered := bufferedConn{socket, bufio.NewReader(socket)}
	first, err := buffered.reader.Peek(1)
	if err != nil || first[0] != tlsHandshakeRecord {
		return stream{Conn: buffered}, err
	}
	secured, caller, err := transport.AcceptTLS(l.credentials, buffered)
	return stream{secured, caller}, err
}

// stream is a connection after any TLS handshake, ready to carry HTTP. The caller field is the
// identity in the client's certificate, and is zero for a plaintext connection.
type stream struct {
	net.Conn
	caller auth.Identity
}

// dualConn is a connection that chooses between TLS and plaintext on its first read or
// write. That happens on the connection's own goroutine, so a client that sends nothing does
// not block Accept.
type dualConn struct {
	net.Conn
	stream func() (stream, error)
}

func (c *dualConn) Read(p []byte) (int, error) {
	s, err := c.stream()
	if err != nil {
		return 0, err
	}
	return s.Read(p)
}

func (c *dualConn) Write(p []byte) (int, error) {
	s, err := c.stream()
	if err != nil {
		return 0, err
	}
	return s.Write(p)
}

// mayReadMembers reports whether the caller presented a certificate whose role allows it to
// read the roster.
func (c *dualConn) mayReadMembers() bool {
	s, err := c.stream()
	return err == nil && s.caller.Role.Allows(auth.ReadMembers)
}

// bufferedConn reads a connection through a buffer that may have been peeked at.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
