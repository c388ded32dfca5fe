package transport

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport/auth"
	"github.com/quorate/quorate/transport/internal/mtls"
)

// errTLSMismatch marks a TLS failure that is caused by configuration. Unlike a broken connection,
// it is reported to the user in full.
var errTLSMismatch = rsm.NewError("tls", "the two ends do not agree on TLS")

// errNoTLS means that a server answered a TLS handshake with something other than TLS.
var errNoTLS = errors.New("it does not speak TLS; give certificates to both ends or to neither, " +
	"and to move a running cluster to TLS, first restart every node with MixedTLS (--mixed-tls)")

// tlsHandshake is the first byte that a TLS client sends. HTTP/2 starts with a letter.
const tlsHandshake = 0x16

// tlsAlert is the TLS record for the fatal alert "unexpected message". A server with TLS sends it
// in reply to plaintext, so that the caller can tell its user that a certificate is needed.
const tlsAlert = "\x15\x03\x03\x00\x02\x02\x0a"

// secure does the client's side of the TLS handshake on a socket that is connected to address.
func (n Network) secure(ctx context.Context, socket net.Conn, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn, _, err := (*mtls.Credentials)(n.TLS).Handshake(context.WithoutCancel(ctx), socket, mtls.ServerSide, host)
	if err == nil {
		// In TLS 1.3 the client learns that its certificate was refused only on its first read. An
		// HTTP/2 server sends its settings without being asked, so this read does not wait for a
		// call.
		peeked := peekedConn{conn, bufio.NewReaderSize(conn, 16)}
		_, err = peeked.reader.Peek(1)
		conn = peeked
	}
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = socket.Close()
		return nil, explainHandshake(address, err)
	}
	return conn, nil
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func explainHandshake(address string, err error) error {
	broken, alert := interruption(err)
	switch header, _ := errors.AsType[tls.RecordHeaderError](err); {
	case broken:
		return rsm.Errorf(rsm.ErrInterrupted, "connection to %s: it was closed during the TLS handshake", address)
	case alert != nil:
		err = fmt.Errorf("it refuses our certificate (%w)", alert)
	case header.Conn != nil: // It is set only for the first record.
		err = errNoTLS
	}
	return rsm.Errorf(errTLSMismatch, "connection to %s: %w", address, err)
}

// interruption classifies a handshake's error. It reports whether the connection merely broke, and
// returns the alert that the other end sent, if any.
func interruption(err error) (broken bool, alert error) {
	op, isOp := errors.AsType[*net.OpError](err)
	if isOp && op.Op == "remote error" {
		return false, op.Err
	}
	return errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF), nil
}

// plainConn is a dialled socket without TLS. It detects a server that requires TLS.
type plainConn struct {
	net.Conn
	begun    bool
	wantsTLS atomic.Bool
	// assumed is read before anything that the server sends.
	assumed string
	// untilAck counts down the writes that may begin with gRPC's acknowledgement of assumed.
	untilAck int
}

const (
	// defaultSettings is an HTTP/2 SETTINGS frame that changes nothing, and settingsAck acknowledges one.
	defaultSettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	settingsAck     = "\x00\x00\x00\x04\x01\x00\x00\x00\x00"
	// openingWrites is how many writes gRPC makes first: the preface, its own settings, and the acknowledgement.
	openingWrites = 3
)

// newPlainConn wraps a socket. HTTP/2 lets a client send requests before the server's settings have
// arrived, but gRPC waits a round trip for them. With eager it is given the defaults at once, and
// takes the server's as an update.
func newPlainConn(socket net.Conn, eager bool) *plainConn {
	c := &plainConn{Conn: socket}
	if eager {
		c.assumed, c.untilAck = defaultSettings, openingWrites
	}
	return c
}

func (c *plainConn) Read(p []byte) (int, error) {
	if n := copy(p, c.assumed); n > 0 {
		c.assumed = c.assumed[n:]
		return n, nil
	}
	n, err := c.Conn.Read(p)
	if !c.begun && n > 0 {
		// A first byte that starts a TLS alert shows that the server requires TLS. An HTTP/2 reply
		// would start with a frame length, whose first byte is zero.
		if c.begun = true; p[0] == tlsAlert[0] {
			c.wantsTLS.Store(true)
			return 0, errTLSMismatch
		}
	}
	return n, err
}

// Write leaves out the acknowledgement of the settings that the server did not send. A gRPC server would
// ignore it, but an HTTP/2 proxy closes the connection. gRPC's writes do not overlap.
func (c *plainConn) Write(p []byte) (int, error) {
	if c.untilAck == 0 {
		return c.Conn.Write(p)
	}
	c.untilAck--
	rest, isAck := bytes.CutPrefix(p, []byte(settingsAck))
	if isAck {
		c.untilAck = 0
	}
	if len(rest) == 0 {
		return len(p), nil
	}
	n, err := c.Conn.Write(rest)
	return len(p) - len(rest) + n, err
}

// WatchTLS reloads credentials when their files change, until ctx ends. It logs each change, and
// each new warning. For nil credentials it returns at once.
func WatchTLS(ctx context.Context, own *auth.Credentials, log *slog.Logger) {
	(*mtls.Credentials)(own).Watch(ctx, log)
}

// AcceptTLS makes the server's side of a handshake, and returns the caller's identity. Only the
// socket's deadline bounds it. Protocols, if any, replace h2 as those that it offers by ALPN.
func AcceptTLS(own *auth.Credentials, socket net.Conn, protocols ...string) (net.Conn, auth.Identity, error) {
	conn, caller, err := (*mtls.Credentials)(own).Handshake(context.Background(), socket, mtls.ClientSide, "", protocols...)
	return conn, auth.Identity{Name: caller.Name, Role: auth.Role(caller.Role), Certificate: caller.Certificate}, err
}

// serverTLS is gRPC's hook for a server's handshake.
type serverTLS struct {
	credentials.TransportCredentials // Supplies the methods that a server does not use.
	authorizer
	protocols []string // As in AcceptTLS.
}

func (s serverTLS) ServerHandshake(socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// gRPC has set a deadline, and closing the listener closes the socket.
	if s.Plaintext != nil {
		peeked := peekedConn{socket, bufio.NewReaderSize(socket, 16)}
		first, err := peeked.reader.Peek(1)
		if err != nil {
			return nil, nil, err
		}
		if socket = peeked; first[0] != tlsHandshake {
			return insecure.NewCredentials().ServerHandshake(socket)
		}
	}
	conn, caller, err := AcceptTLS(s.TLS, socket, s.protocols...)
	if err == nil {
		state, _ := socket.RemoteAddr().(*connState)
		state.caller = caller
		return conn, credentials.TLSInfo{}, nil
	}
	broken, alert := interruption(err)
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch header, _ := errors.AsType[tls.RecordHeaderError](err); {
	case broken: // This is not logged: it is usually a port check, or a client that chose another server.
		return nil, nil, err
	case alert != nil:
		err = fmt.Errorf("it refuses this node's certificate (%w)", alert)
	case isUnverified:
		err = fmt.Errorf("the certificate of %q: %w", unverified.UnverifiedCertificates[0].Subject.CommonName, unverified.Err)
	case header.Conn != nil:
		err = errors.New("it does not speak TLS")
		_, _ = io.WriteString(socket, tlsAlert)
	}
	s.refusals.note("a TLS handshake failed", socket.RemoteAddr(), err)
	// Closing with data unread would reset the connection, and lose the alert.
	_ = socket.SetReadDeadline(time.Now().Add(time.Second))
	_, _ = io.CopyN(io.Discard, socket, 64<<10)
	return nil, nil, err
}
