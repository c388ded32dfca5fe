package auth

import (
	"crypto/x509"
	"fmt"

	"github.com/quorate/quorate/transport/internal/mtls"
)

// Role says what a certificate's holder may do in the cluster. Each role below may do all that the
// one before it may.
type Role string

// The roles.
const (
	// Client uses keys, leases and the user's state machine, reads the roster, and may run an
	// observer.
	Client Role = mtls.Client
	// Operator also changes membership and takes backups.
	Operator Role = mtls.Operator
	// Peer is a server. It is trusted with the log itself.
	Peer Role = mtls.Peer
)

// Unit returns the organizational unit (OU) that gives a certificate the role.
func (r Role) Unit() string { return mtls.UnitPrefix + string(r) }

// Identity describes the holder of a certificate.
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
