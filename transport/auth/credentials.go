package auth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Credentials are a certificate, its key, and the CAs that its holder trusts.
// They are safe for concurrent use, and nodes and clients may share them.
//
// They can change while in use. New connections then show the new certificate.
// An open connection lasts until the certificate at its other end expires, or
// its CA is no longer trusted.
type Credentials struct {
	// config is replaced whole, and never changed. Both of its pools are set.
	config atomic.Pointer[tls.Config]
	own    atomic.Pointer[holder]
	// directory is nil unless the credentials came from [Load].
	directory *directory
}

// holder is what is known of one's own certificate.
type holder struct {
	Identity
	expiry time.Time
}

// FromConfig returns credentials made from the caller's own TLS configuration.
//
// The certificate is the first of Certificates, or whatever GetCertificate and
// GetClientCertificate return. Servers are verified against RootCAs and callers
// against ClientCAs. If one pool is nil the other serves for both; the system's
// roots are never used. ServerName, if set, must be in every server's
// certificate. VerifyPeerCertificate and VerifyConnection run after these
// checks. ClientAuth and InsecureSkipVerify cannot turn them off. The default
// MinVersion is TLS 1.3.
func FromConfig(config *tls.Config) (*Credentials, error) {
	c := new(Credentials)
	if err := c.Update(config); err != nil {
		return nil, err
	}
	return c, nil
}

// Update puts another configuration in use, such as one with other CAs. It is read
// as by [FromConfig]. A peer's certificate is replaced only by a peer's. After
// an error, the old configuration stays.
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
	config.NextProtos = []string{"h2"}
	config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = true, true
	if len(config.Certificates) > 0 {
		own, err := examine(&config.Certificates[0], config)
		if err != nil {
			return err
		}
		if c.holder().Role == Peer && own.Role != Peer {
			return notAPeer(own.Identity)
		}
		c.own.Store(own)
	}
	c.config.Store(config)
	return nil
}

// examine refuses a certificate of one's own that the other end would refuse.
func examine(pair *tls.Certificate, config *tls.Config) (*holder, error) {
	if pair == nil || len(pair.Certificate) == 0 {
		return nil, errors.New("the certificate is empty")
	}
	chain := make([]*x509.Certificate, len(pair.Certificate))
	for i, der := range pair.Certificate {
		var err error
		if chain[i], err = x509.ParseCertificate(der); err != nil {
			return nil, err
		}
	}
	identity, err := identify(chain[0])
	if err = cmp.Or(err, checkDates(chain[0], now(config))); err != nil {
		return nil, err
	}
	// Any other role may be signed by a CA that only the servers trust.
	if identity.Role != Peer {
		return &holder{identity, chain[0].NotAfter}, nil
	}
	if _, err := verify(chain, config, calling); err != nil {
		return nil, err
	}
	chains, err := verify(chain, config, serving)
	return &holder{identity, expiryOf(chains)}, err
}

// Identity returns what the certificate in use says. It is zero for nil
// credentials, and for a certificate from a callback until the first connection.
func (c *Credentials) Identity() Identity { return c.holder().Identity }

// Expiry returns when the certificate in use runs out, or for a peer, any CA
// above it if that is sooner. It is zero when [Credentials.Identity] is.
func (c *Credentials) Expiry() time.Time { return c.holder().expiry }

func (c *Credentials) holder() holder {
	if c != nil {
		if own := c.own.Load(); own != nil {
			return *own
		}
	}
	return holder{}
}

// Warning says why the files on disk are not in use, or that the certificate is
// in the last tenth of its life. Otherwise, and for nil credentials, it is empty.
func (c *Credentials) Warning() string {
	if c != nil && c.directory != nil {
		if fault := c.directory.fault.Load(); fault != nil {
			return "the old certificates stay in use: " + *fault
		}
	}
	own := c.holder()
	if own.Certificate == nil {
		return ""
	}
	switch left := own.expiry.Sub(now(c.config.Load())); {
	case left < 0:
		return fmt.Sprintf("the certificate expired at %s; renew it", date(own.expiry))
	case left < own.expiry.Sub(own.Certificate.NotBefore)/10:
		return fmt.Sprintf("the certificate expires at %s; renew it", date(own.expiry))
	}
	return ""
}
