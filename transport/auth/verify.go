package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// side is the part that a certificate's holder plays on a connection.
type side int

const (
	calling side = iota
	serving
)

// verify decides whether the holder of chain, leaf first, may play a part, and
// returns its paths to a trusted CA. Its errors are shown as what a node waits
// for, so they do not tell the time.
func verify(chain []*x509.Certificate, config *tls.Config, part side) ([][]*x509.Certificate, error) {
	if len(chain) == 0 {
		return nil, errors.New("there is no certificate")
	}
	leaf, usage := chain[0], "client auth"
	options := x509.VerifyOptions{
		Roots: config.ClientCAs, Intermediates: poolOf(chain[1:]), CurrentTime: now(config),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if part == serving {
		usage, options.KeyUsages[0] = "server auth", x509.ExtKeyUsageServerAuth
		options.Roots, options.DNSName = config.RootCAs, config.ServerName
	}
	if err := checkDates(leaf, options.CurrentTime); err != nil {
		return nil, err
	}
	identity, err := identify(leaf)
	if err != nil {
		return nil, err
	}
	if part == serving && identity.Role != Peer {
		return nil, notAPeer(identity)
	}

	chains, err := leaf.Verify(options)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return nil, fmt.Errorf("the certificate of %q is signed by %q, which is not among the trusted CAs", identity.Name, leaf.Issuer.CommonName)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return nil, fmt.Errorf("the certificate of %q lacks the usage %q", identity.Name, usage)
	case isInvalid && invalid.Reason == x509.Expired:
		return nil, fmt.Errorf("a CA above the certificate of %q has expired, or is not valid yet", identity.Name)
	}
	return chains, err
}

func notAPeer(i Identity) error {
	return fmt.Errorf("the certificate of %q has the role %s, and a server needs the role %s", i.Name, i.Role, Peer)
}

func checkDates(c *x509.Certificate, now time.Time) error {
	switch {
	case now.After(c.NotAfter):
		return fmt.Errorf("the certificate of %q expired at %s", nameOf(c), date(c.NotAfter))
	case now.Before(c.NotBefore):
		return fmt.Errorf("the certificate of %q is not valid until %s; check the clocks", nameOf(c), date(c.NotBefore))
	}
	return nil
}

// expiryOf returns when the last of the chains stops being valid.
func expiryOf(chains [][]*x509.Certificate) (last time.Time) {
	for _, chain := range chains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(last) {
			last = first.NotAfter
		}
	}
	return last
}

func now(config *tls.Config) time.Time {
	if config.Time != nil {
		return config.Time()
	}
	return time.Now()
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }
