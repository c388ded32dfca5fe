package mtls

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A certificate gets its role from an organizational unit in its subject: UnitPrefix followed by
// the role's name.
const (
	UnitPrefix = "quorate-"

	Client   = "client"
	Operator = "operator"
	Peer     = "peer"
)

// Identity describes the holder of a certificate, as auth.Identity does.
type Identity struct {
	Name, Role  string
	Certificate *x509.Certificate
	// Expiry is when the certificate expires. For the process's own certificate with the role
	// Peer, it is the earliest expiry in the chain.
	Expiry time.Time
}

// identify reads a certificate's identity. The certificate must have exactly one role, and be
// valid at the given time.
func identify(c *x509.Certificate, now time.Time) (Identity, error) {
	name := nameOf(c)
	roles := slices.DeleteFunc([]string{Client, Operator, Peer}, func(role string) bool {
		return !slices.ContainsFunc(c.Subject.OrganizationalUnit, func(unit string) bool { return strings.EqualFold(unit, UnitPrefix+role) })
	})
	switch {
	case now.After(c.NotAfter):
		return Identity{}, fmt.Errorf("the certificate of %q expired at %s", name, date(c.NotAfter))
	case now.Before(c.NotBefore):
		return Identity{}, fmt.Errorf("the certificate of %q is not valid until %s; check the clocks", name, date(c.NotBefore))
	case len(roles) != 1:
		return Identity{}, fmt.Errorf("the certificate of %q has %d roles; its subject needs exactly one of OU=%s, OU=%s and OU=%s",
			name, len(roles), UnitPrefix+Peer, UnitPrefix+Operator, UnitPrefix+Client)
	}
	return Identity{name, roles[0], c, c.NotAfter}, nil
}

func nameOf(c *x509.Certificate) string {
	names := []string{c.Subject.CommonName}
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	return cmp.Or(cmp.Or(slices.Concat(names, c.DNSNames, c.EmailAddresses)...), fmt.Sprintf("serial %x", c.SerialNumber))
}
