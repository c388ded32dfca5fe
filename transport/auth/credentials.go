package auth

import (
	"crypto/tls"
	"time"

	"github.com/quorate/quorate/transport/internal/mtls"
)

// Credentials are a certificate, its key, and the CAs that its holder trusts. They are safe for
// concurrent use, and nodes and clients may share them.
//
// They can change while in use. New connections then present the new certificate. An open
// connection lasts until the certificate at its other end expires, or that certificate's CA is no
// longer trusted.
type Credentials mtls.Credentials

// Load returns the credentials in a directory: the trusted CAs in ca.crt, the certificate and any
// intermediates in tls.crt, and its key in tls.key, all PEM. That is how cert-manager and
// "quorate certs" write them.
//
// A node or client that uses the credentials reloads the files within about two seconds of a
// change. If the new files are unusable, it keeps the old credentials and logs a warning.
func Load(dir string) (*Credentials, error) {
	c, err := mtls.Load(dir)
	return (*Credentials)(c), err
}

// FromConfig returns credentials made from the caller's own TLS configuration.
//
// The certificate is the first of Certificates, or whatever GetCertificate and
// GetClientCertificate return. Servers are verified against RootCAs and callers against ClientCAs.
// If one pool is nil, the other is used for both; the system's roots are never used. ServerName,
// if set, must be in every server's certificate. VerifyPeerCertificate and VerifyConnection run
// after these checks. ClientAuth and InsecureSkipVerify cannot turn the checks off. The default
// MinVersion is TLS 1.3.
func FromConfig(config *tls.Config) (*Credentials, error) {
	c := new(Credentials)
	if err := c.Update(config); err != nil {
		return nil, err
	}
	return c, nil
}

// Update switches to another configuration, such as one with other CAs. It interprets config as
// [FromConfig] does. A certificate with the role [Peer] can be replaced only by another with that
// role. After an error, the old configuration stays in use.
func (c *Credentials) Update(config *tls.Config) error { return (*mtls.Credentials)(c).Update(config) }

// Identity returns the identity in the certificate that is in use. It is zero for nil credentials.
// If the certificate comes from a callback, it is zero until the first connection.
func (c *Credentials) Identity() Identity {
	own := (*mtls.Credentials)(c).Own()
	return Identity{own.Name, Role(own.Role), own.Certificate}
}

// Expiry returns when the certificate in use expires. For a peer, it is the earliest expiry in the
// certificate's chain. It is zero when [Credentials.Identity] is.
func (c *Credentials) Expiry() time.Time { return (*mtls.Credentials)(c).Own().Expiry }

// Warning says why the files on disk are not in use, or that the certificate is in the last tenth
// of its lifetime. Otherwise, and for nil credentials, it is empty.
func (c *Credentials) Warning() string { return (*mtls.Credentials)(c).Warning() }
