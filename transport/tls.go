package transport

import (
	"bufio"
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
	"google.golang.org/grpc/peer"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport/auth"
	"github.com/quorate/quorate/transport/internal/mtls"
)

// errMismatch marks a failure to agree on TLS, whose words are worth showing.
var errMismatch = rsm.NewError("tls", "the two ends do not agree on TLS")

// tlsAlert is a fatal "unexpected message". A server with TLS answers plaintext
// with it, so that the caller can say what is wrong.
const tlsAlert = "\x15\x03\x03\x00\x02\x02\x0a"

// secure makes the handshake on a socket that was dialled at address.
func (n Network) secure(ctx context.Context, socket net.Conn, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn, err := (*mtls.Credentials)(n.TLS).Client(context.WithoutCancel(ctx), socket, host)
	if err == nil {
		// In TLS 1.3 a refusal comes after the handshake, in place of the
		// server's first words. Those are due before any call in any case.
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
	switch {
	case broken:
		return rsm.Errorf(rsm.ErrInterrupted, "connection to %s: it was closed during the TLS handshake", address)
	case alert != nil:
		err = fmt.Errorf("it refuses our certificate (%w)", alert)
	case errors.As(err, new(tls.RecordHeaderError)):
		err = errors.New("it does not speak TLS; give certificates to both ends, or to neither")
	}
	return rsm.Errorf(errMismatch, "connection to %s: %w", address, err)
}

// interruption reports whether a handshake's connection just broke, or else returns
// the alert with which the other end broke it off, if it did.
func interruption(err error) (broken bool, alert error) {
	op, isOp := errors.AsType[*net.OpError](err)
	if isOp && op.Op == "remote error" {
		return false, op.Err
	}
	return errors.As(err, new(net.Error)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF), nil
}

// plainConn is a dialled socket without TLS, which notices a server that has it.
type plainConn struct {
	net.Conn
	begun    bool
	wantsTLS atomic.Bool
}

func (c *plainConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.begun && n > 0 {
		// HTTP/2 starts with a length, whose first byte is zero.
		if c.begun = true; p[0] == tlsAlert[0] {
			c.wantsTLS.Store(true)
			return 0, errMismatch
		}
	}
	return n, err
}

// WatchTLS reloads credentials when their files change, until ctx ends. It logs each change, and
// each new warning. For nil credentials it returns at once.
func WatchTLS(ctx context.Context, own *auth.Credentials, log *slog.Logger) {
	(*mtls.Credentials)(own).Watch(ctx, log)
}

// AcceptTLS makes the server's side of a handshake, and returns the caller's identity. Only the
// socket's deadline bounds it.
func AcceptTLS(own *auth.Credentials, socket net.Conn) (net.Conn, auth.Identity, error) {
	conn, caller, err := (*mtls.Credentials)(own).Server(context.Background(), socket)
	return conn, auth.Identity{Name: caller.Name, Role: auth.Role(caller.Role), Certificate: caller.Certificate}, err
}

// serverTLS is gRPC's hook for a server's handshake.
type serverTLS struct {
	credentials.TransportCredentials // For the methods that do not matter to a server.
	own                              *auth.Credentials
	refusals                         *refusalLog
}

// verified is how a handler learns who called.
type verified struct{ caller auth.Identity }

func (verified) AuthType() string { return "tls" }

// callerOf returns who is on a handler's connection, or zero without TLS.
func callerOf(ctx context.Context) auth.Identity {
	if p, ok := peer.FromContext(ctx); ok {
		if v, ok := p.AuthInfo.(verified); ok {
			return v.caller
		}
	}
	return auth.Identity{}
}

func (s serverTLS) ServerHandshake(socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// gRPC has set a deadline, and closing the listener closes the socket.
	conn, caller, err := AcceptTLS(s.own, socket)
	if err == nil {
		return conn, verified{caller}, nil
	}
	broken, alert := interruption(err)
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch header, _ := errors.AsType[tls.RecordHeaderError](err); {
	case broken: // A port check, or a caller that found another server first.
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
