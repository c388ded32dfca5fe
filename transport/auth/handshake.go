package auth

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

	"github.com/quorate/quorate/internal/wiring"
)

var errEmpty = errors.New("the credentials are empty; make them with auth.Load or auth.FromConfig")

// Client is for package transport. It makes the caller's half of a handshake on
// socket, which leads to host. Closing the result closes the socket.
func (c *Credentials) Client(ctx context.Context, socket net.Conn, host string, _ wiring.Pass) (net.Conn, error) {
	if c.config.Load() == nil {
		return nil, errEmpty
	}
	s, config := c.prepare(socket, serving)
	config.ServerName = cmp.Or(config.ServerName, host) // For proxies that route by it.
	config.InsecureSkipVerify = true                    // VerifyConnection does it, without the host name.
	s.Conn = tls.Client(socket, config)
	if err := s.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Server is for package transport. It makes the server's half of a handshake on
// socket, and returns who is calling. Closing the result closes the socket.
func (c *Credentials) Server(ctx context.Context, socket net.Conn, _ wiring.Pass) (net.Conn, Identity, error) {
	if c.config.Load() == nil {
		return nil, Identity{}, errEmpty
	}
	s, config := c.prepare(socket, calling)
	// VerifyConnection would do, but this tells the caller what was wrong.
	config.ClientAuth = tls.RequireAndVerifyClientCert
	s.Conn = tls.Server(socket, config)
	if err := s.HandshakeContext(ctx); err != nil {
		return nil, Identity{}, err
	}
	caller, err := identify(s.chain[0])
	return s, caller, err
}

// prepare returns a connection whose other end plays the given part, and the
// configuration for its handshake.
func (c *Credentials) prepare(socket net.Conn, other side) (*secured, *tls.Config) {
	base := c.config.Load()
	s, config := &secured{credentials: c, socket: socket, other: other}, base.Clone()
	config.Certificates, config.VerifyPeerCertificate = nil, nil
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return choose(c, base, base.GetCertificate, hello)
	}
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return choose(c, base, base.GetClientCertificate, request)
	}
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		s.chain = state.PeerCertificates
		if state.VerifiedChains, err = s.verify(base); err != nil {
			return err
		}
		return runCallbacks(base, state)
	}
	return s, config
}

// choose returns the certificate to show: the callback's, or else the fixed one.
func choose[Info any](c *Credentials, config *tls.Config, get func(Info) (*tls.Certificate, error), info Info) (*tls.Certificate, error) {
	if get != nil {
		pair, err := get(info)
		if err != nil {
			return nil, err
		}
		if pair != nil {
			own, err := examine(pair, config)
			if err == nil {
				c.own.Store(own)
			}
			return pair, err
		}
	}
	if len(config.Certificates) == 0 {
		return nil, errors.New("the TLS configuration gives no certificate; a node needs both GetCertificate and GetClientCertificate")
	}
	return &config.Certificates[0], nil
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

// secured is a connection that carries data only while its other end would
// still pass a handshake. Otherwise dropping a CA would not shut out those who
// are already in, since streams last for months.
type secured struct {
	*tls.Conn
	credentials *Credentials
	socket      net.Conn
	other       side
	chain       []*x509.Certificate // The other end's. The handshake sets it.
	verdict     atomic.Pointer[verdict]
}

// verdict says until when a chain is good under a configuration.
type verdict struct {
	config *tls.Config
	until  time.Time
}

func (s *secured) verify(config *tls.Config) ([][]*x509.Certificate, error) {
	chains, err := verify(s.chain, config, s.other)
	if err == nil {
		s.verdict.Store(&verdict{config, expiryOf(chains)})
	}
	return chains, err
}

func (s *secured) recheck() error {
	config := s.credentials.config.Load()
	if v := s.verdict.Load(); v.config == config && !now(config).After(v.until) {
		return nil
	}
	if _, err := s.verify(config); err != nil {
		_ = s.Close()
		return fmt.Errorf("the other end is no longer trusted: %w", err)
	}
	return nil
}

func (s *secured) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err := s.recheck(); err != nil {
		return 0, err
	}
	return n, err
}

func (s *secured) Write(p []byte) (int, error) {
	if err := s.recheck(); err != nil {
		return 0, err
	}
	return s.Conn.Write(p)
}

// Close does not say goodbye, which could wait on an end that does not read.
// HTTP/2 marks the end of each message itself.
func (s *secured) Close() error { return s.socket.Close() }
