package etcdapi

import (
	"bytes"
	"errors"
	"io"
	"net"
	"time"
)

const (
	// openingTimeout is how long a new connection has to show its protocol.
	openingTimeout = 20 * time.Second

	// An HTTP/2 client opens with the preface and a SETTINGS frame (RFC 9113, section 3.4).
	http2Preface     = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeaderBytes = 9
	maxFrameBytes    = 16 << 10
	settingsFrame    = 4
)

// detectProtocol reports whether a connection speaks HTTP/2. It returns a connection on which what it has
// read can be read again.
func detectProtocol(conn net.Conn) (_ net.Conn, isHTTP2 bool, err error) {
	var opening bytes.Buffer
	_ = conn.SetReadDeadline(time.Now().Add(openingTimeout))
	isHTTP2, err = readOpening(io.TeeReader(conn, &opening))
	_ = conn.SetReadDeadline(time.Time{})
	return rereadConn{conn, io.MultiReader(&opening, conn)}, isHTTP2, err
}

// readOpening reads enough to tell HTTP/1 from HTTP/2, and all that an HTTP/2 client opens with. A gRPC server
// cannot begin to stop while it waits for that, so it must not get a connection that has sent only a part.
func readOpening(r io.Reader) (isHTTP2 bool, err error) {
	const method = "PRI "
	opening := make([]byte, len(http2Preface)+frameHeaderBytes)
	if _, err := io.ReadFull(r, opening[:len(method)]); err != nil || string(opening[:len(method)]) != method {
		return false, err
	}
	if _, err := io.ReadFull(r, opening[len(method):]); err != nil {
		return false, err
	}
	header, found := bytes.CutPrefix(opening, []byte(http2Preface))
	length := int64(header[0])<<16 | int64(header[1])<<8 | int64(header[2])
	if !found || header[3] != settingsFrame || length > maxFrameBytes {
		return false, errors.New("the HTTP/2 preface is malformed")
	}
	_, err = io.CopyN(io.Discard, r, length)
	return err == nil, err
}

type rereadConn struct {
	net.Conn
	reader io.Reader
}

func (c rereadConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
