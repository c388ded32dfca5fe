package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Side is the end of a connection at which a certificate is presented.
type Side int

// The two sides.
const (
	ClientSide Side = iota
	ServerSide
)

// verify checks that chain, leaf first, is acceptable from the given side. It returns the leaf's
// identity and its paths to a trusted CA. A node shows these errors in its status and logs each
// change, so they must not include the current time.
func verify(chain []*x509.Certificate, config *tls.Config, from Side) (Identity, [][]*x509.Certificate, error) {
	if len(chain) == 0 {
		return Identity{}, nil, errors.New("there is no certificate")
	}
	leaf, usage := chain[0], "client auth"
	options := x509.VerifyOptions{
		Roots: config.ClientCAs, Intermediates: poolOf(chain[1:]), CurrentTime: config.Time(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	identity, err := identify(leaf, options.CurrentTime)
	if err != nil {
		return Identity{}, nil, err
	}
	if from == ServerSide {
		if identity.Role != Peer {
			return Identity{}, nil, notAPeer(identity)
		}
		usage, options.KeyUsages[0] = "server auth", x509.ExtKeyUsageServerAuth
		options.Roots, options.DNSName = config.RootCAs, config.ServerName
	}

	chains, err := leaf.Verify(options)
	switch invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err); {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		err = fmt.Errorf("the certificate of %q is signed by %q, which is not among the trusted CAs", identity.Name, leaf.Issuer.CommonName)
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		err = fmt.Errorf("the certificate of %q lacks the usage %q", identity.Name, usage)
	case isInvalid && invalid.Reason == x509.Expired:
		err = fmt.Errorf("a CA above the certificate of %q has expired, or is not valid yet", identity.Name)
	}
	return identity, chains, err
}

func notAPeer(i Identity) error {
	return fmt.Errorf("the certificate of %q has the role %s, and a server needs the role %s", i.Name, i.Role, Peer)
}

// expiryOf returns the time after which none of the chains is valid.
func expiryOf(chains [][]*x509.Certificate) (last time.Time) {
	for _, chain := range chains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(last) {
			last = first.NotAfter
		}
	}
	return last
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }
