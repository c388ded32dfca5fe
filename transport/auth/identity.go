package auth

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
)

// Role is what a certificate's holder is to the cluster. Each role may do all
// that the one before it may.
type Role string

// The roles.
const (
	// Client uses keys, leases and the machine, reads the roster, and may run
	// an observer.
	Client Role = "client"
	// Operator also changes membership and takes backups.
	Operator Role = "operator"
	// Peer is a server. It is trusted with the log itself.
	Peer Role = "peer"
)

var ranks = []Role{Client, Operator, Peer}

// Unit returns the organizational unit (OU) that gives a certificate the role.
func (r Role) Unit() string { return "quorate-" + string(r) }

// Identity is what a certificate says of its holder.
type Identity struct {
	// Name is the subject's common name, or failing that the certificate's
	// first URI, DNS name or e-mail address, or its serial number.
	Name string
	Role Role
	// Certificate must not be changed.
	Certificate *x509.Certificate
}

// String returns the name and the role, as in "alice (operator)".
func (i Identity) String() string {
	if i.Certificate == nil {
		return "a caller with no certificate"
	}
	return fmt.Sprintf("%s (%s)", i.Name, i.Role)
}

func identify(c *x509.Certificate) (Identity, error) {
	roles := slices.DeleteFunc(slices.Clone(ranks), func(r Role) bool {
		return !slices.ContainsFunc(c.Subject.OrganizationalUnit, func(unit string) bool { return strings.EqualFold(unit, r.Unit()) })
	})
	if len(roles) != 1 {
		return Identity{}, fmt.Errorf("the certificate of %q has %d roles; its subject needs exactly one of OU=%s, OU=%s and OU=%s",
			nameOf(c), len(roles), Peer.Unit(), Operator.Unit(), Client.Unit())
	}
	return Identity{Name: nameOf(c), Role: roles[0], Certificate: c}, nil
}

func nameOf(c *x509.Certificate) string {
	switch {
	case c.Subject.CommonName != "":
		return c.Subject.CommonName
	case len(c.URIs) > 0:
		return c.URIs[0].String()
	case len(c.DNSNames) > 0:
		return c.DNSNames[0]
	case len(c.EmailAddresses) > 0:
		return c.EmailAddresses[0]
	}
	return fmt.Sprintf("serial %x", c.SerialNumber)
}
