package transport

import (
	"net"
	"sync/atomic"
)

// A connection is judged by the bytes that get through it. Its messages may take any time over a
// narrow link, and a sign of life in one direction says nothing of the other.

// meteredConn is a dialled socket that counts its bytes.
type meteredConn struct {
	net.Conn
	read, written atomic.Uint64
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(uint64(n))
	return n, err
}

// Write counts the bytes first, since it may block for good.
func (c *meteredConn) Write(p []byte) (int, error) {
	c.written.Add(uint64(len(p)))
	return c.Conn.Write(p)
}

// Received returns how many bytes have arrived on the connection.
func (c *Conn) Received() uint64 { return c.meter.read.Load() }
