package mtls

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// Handshake secures a socket whose other end is on the given side, and returns that end's
// identity. If the other end is a server, host is the name that was dialled. Closing the result
// closes the socket. Protocols, if any, replace those that are offered by ALPN.
func (c *Credentials) Handshake(ctx context.Context, socket net.Conn, other Side, host string, protocols ...string) (net.Conn, Identity, error) {
	base := c.config.Load()
	if base == nil {
		return nil, Identity{}, errors.New("the credentials are empty; make them with auth.Load or auth.FromConfig")
	}
	var identity Identity
	s, config := &conn{credentials: c, socket: socket, other: other}, base.Clone()
	config.Certificates, config.VerifyPeerCertificate = nil, nil
	if protocols != nil {
		config.NextProtos = protocols
	}
	config.GetCertificate = chooser(c, base, base.GetCertificate)
	config.GetClientCertificate = chooser(c, base, base.GetClientCertificate)
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		s.chain = state.PeerCertificates
		if identity, state.VerifiedChains, err = verify(s.chain, base, other); err != nil {
			return err
		}
		s.validity.Store(&validity{base, expiryOf(state.VerifiedChains)})
		return runCallbacks(base, state)
	}
	if other == ServerSide {
		config.ServerName = cmp.Or(config.ServerName, host) // For proxies that route by it.
		config.InsecureSkipVerify = true                    // VerifyConnection verifies all but the host name.
		s.Conn = tls.Client(socket, config)
	} else {
		// Have crypto/tls verify the caller's certificate too. VerifyConnection repeats the check,
		// but crypto/tls sends the caller a more precise alert.
		config.ClientAuth = tls.RequireAndVerifyClientCert
		s.Conn = tls.Server(socket, config)
	}
	if err := s.HandshakeContext(ctx); err != nil {
		return nil, Identity{}, err
	}
	return s, identity, nil
}

// chooser returns the callback that picks the certificate to present: the one that the user's
// callback returns, if any, or else the fixed one.
func chooser[Info any](c *Credentials, config *tls.Config, get func(Info) (*tls.Certificate, error)) func(Info) (*tls.Certificate, error) {
	return func(info Info) (pair *tls.Certificate, err error) {
		if get != nil {
			pair, err = get(info)
		}
		switch {
		case err != nil:
			return nil, err
		case pair == nil && len(config.Certificates) == 0:
			return nil, errors.New("the TLS configuration gives no certificate; a node needs both GetCertificate and GetClientCertificate")
		case pair == nil:
			return &config.Certificates[0], nil
		}
		own, err := checkOwn(pair, config)
		if err == nil {
			c.own.Store(&own)
		}
		return pair, err
	}
}

// runCallbacks runs the checks that the user added to config.
func runCallbacks(config *tls.Config, state tls.ConnectionState) error {
	if config.VerifyPeerCertificate != nil {
		var raw [][]byte
		for _, c := range state.PeerCertificates {
			raw = append(raw, c.Raw)
		}
		if err := config.VerifyPeerCertificate(raw, state.VerifiedChains); err != nil {
			return err
		}
	}
	if config.VerifyConnection != nil {
		return config.VerifyConnection(state)
	}
	return nil
}

// conn is a TLS connection that carries data only while its other end would still pass a
// handshake. Connections last for months, so without this check, removing a CA would not
// disconnect the holders of its certificates.
type conn struct {
	*tls.Conn
	credentials *Credentials
	socket      net.Conn
	other       Side
	chain       []*x509.Certificate // The other end's. The handshake sets it.
	validity    atomic.Pointer[validity]
}

// validity caches a successful verification. It holds for one configuration, until the chain
// expires.
type validity struct {
	config *tls.Config
	until  time.Time
}

// recheck closes the connection if its other end is no longer trusted.
func (s *conn) recheck() error {
	config := s.credentials.config.Load()
	if v := s.validity.Load(); v.config == config && !config.Time().After(v.until) {
		return nil
	}
	_, chains, err := verify(s.chain, config, s.other)
	if err != nil {
		_ = s.Close()
		return fmt.Errorf("the other end is no longer trusted: %w", err)
	}
	s.validity.Store(&validity{config, expiryOf(chains)})
	return nil
}

func (s *conn) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err := s.recheck(); err != nil {
		return 0, err
	}
	return n, err
}

func (s *conn) Write(p []byte) (int, error) {
	if err := s.recheck(); err != nil {
		return 0, err
	}
	return s.Conn.Write(p)
}

// Close sends no close_notify alert, which could block if the other end does not read. The alert
// is not needed to detect truncation, because HTTP/2 marks the end of each message.
func (s *conn) Close() error { return s.socket.Close() }
