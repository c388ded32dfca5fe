// Package mtls implements mutual TLS for package auth: it loads and reloads certificates, makes
// handshakes and verifies the other end. It is separate so that auth exports only what a program
// can use.
package mtls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Credentials are the implementation of auth.Credentials, which documents their behaviour.
type Credentials struct {
	// config is replaced as a whole, and never modified. Its RootCAs, ClientCAs and Time are never
	// nil.
	config atomic.Pointer[tls.Config]
	own    atomic.Pointer[Identity]
	// directory is nil unless the credentials came from [Load].
	directory *directory
}

// Update checks a configuration and puts it in use. After an error, the old one stays in use.
func (c *Credentials) Update(config *tls.Config) error {
	switch {
	case config == nil || config.RootCAs == nil && config.ClientCAs == nil:
		return errors.New("the TLS configuration trusts no CA; set RootCAs")
	case len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetClientCertificate == nil:
		return errors.New("the TLS configuration has no certificate; set Certificates")
	case config.GetConfigForClient != nil:
		return errors.New("GetConfigForClient is not supported; call Update when the TLS configuration changes")
	}
	config = config.Clone()
	config.RootCAs, config.ClientCAs = cmp.Or(config.RootCAs, config.ClientCAs), cmp.Or(config.ClientCAs, config.RootCAs)
	config.MinVersion = max(cmp.Or(config.MinVersion, tls.VersionTLS13), tls.VersionTLS12)
	if config.Time == nil {
		config.Time = time.Now
	}
	config.NextProtos = []string{"h2"}
	config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = true, true
	if len(config.Certificates) > 0 {
		own, err := checkOwn(&config.Certificates[0], config)
		if err != nil {
			return err
		}
		if c.Own().Role == Peer && own.Role != Peer {
			return notAPeer(own)
		}
		c.own.Store(&own)
	}
	c.config.Store(config)
	return nil
}

// checkOwn returns the identity in this process's own certificate, or an error if the other end
// of a connection would refuse that certificate.
func checkOwn(pair *tls.Certificate, config *tls.Config) (Identity, error) {
	chain, err := x509.ParseCertificates(slices.Concat(pair.Certificate...))
	if err != nil || len(chain) == 0 {
		return Identity{}, cmp.Or(err, errors.New("the certificate is empty"))
	}
	// Only a peer's certificate is verified against the CAs here. A client's or an operator's may
	// be signed by a CA that only the servers trust.
	own, err := identify(chain[0], config.Time())
	if own.Role != Peer {
		return own, err
	}
	_, _, asClient := verify(chain, config, ClientSide)
	_, chains, asServer := verify(chain, config, ServerSide)
	own.Expiry = expiryOf(chains)
	return own, cmp.Or(asClient, asServer)
}

// Own returns the identity in the certificate that is in use. It is zero if c is nil, or has not
// seen a certificate yet.
func (c *Credentials) Own() Identity {
	if c == nil || c.own.Load() == nil {
		return Identity{}
	}
	return *c.own.Load()
}

// Warning implements auth.Credentials.Warning.
func (c *Credentials) Warning() string {
	if c != nil && c.directory != nil {
		if problem := c.directory.problem.Load(); problem != nil {
			return "the old certificates stay in use: " + *problem
		}
	}
	own := c.Own()
	if own.Certificate == nil {
		return ""
	}
	switch left := own.Expiry.Sub(c.config.Load().Time()); {
	case left < 0:
		return fmt.Sprintf("the certificate expired at %s; renew it", date(own.Expiry))
	case left < own.Expiry.Sub(own.Certificate.NotBefore)/10:
		return fmt.Sprintf("the certificate expires at %s; renew it", date(own.Expiry))
	}
	return ""
}
