// Package leaseproto has what a lease.Manager and the replicated lease service share: the
// limits, the errors, and the client that carries requests from one to the other.
package leaseproto

import (
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Package lease publishes and documents these limits.
const (
	MinTTL = 100 * time.Millisecond
	MaxTTL = 366 * 24 * time.Hour
)

// MaxPerRequest is how many leases one command or query may name. It bounds the time
// for which one command occupies the applier.
const MaxPerRequest = 1024

// RenewalsPerTTL is how many times a session renews its lease in each TTL. Three leaves two thirds
// of the TTL for a renewal to succeed.
const RenewalsPerTTL = 3

// Package lease publishes and documents these errors.
var (
	ErrNotFound      = rsm.NewError("lease-not-found", "no such lease")
	ErrTTLOutOfRange = rsm.NewError("lease-ttl", "the TTL is out of range")
)

// ErrBadAnswer means that a server's answer is malformed.
var ErrBadAnswer = errors.New("the cluster's answer does not fit the request")

// ToMillis converts a TTL to its form on the wire. It rounds up, so that no lease is
// shorter than was asked.
func ToMillis(ttl time.Duration) uint64 {
	return uint64((ttl + time.Millisecond - 1) / time.Millisecond)
}

// FromMillis is the inverse of [ToMillis].
func FromMillis(millis uint64) time.Duration { return time.Duration(millis) * time.Millisecond }

// CheckTTL returns an error if ttl is out of range.
func CheckTTL(ttl time.Duration) error {
	if ttl < MinTTL || ttl > MaxTTL {
		return TTLError(ttl.String())
	}
	return nil
}

// TTLError returns the error for a TTL that is out of range.
func TTLError(ttl string) error {
	return rsm.Mark(rsm.Errorf(ErrTTLOutOfRange, "a TTL of %s is out of range: choose one from 100ms to 366 days", ttl), rsm.ErrLimit)
}

// StatusError returns why a request had no effect on a lease, or nil for the status OK.
func StatusError(status wire.LeaseStatus) error {
	switch status {
	case wire.LeaseStatus_LEASE_STATUS_OK:
		return nil
	case wire.LeaseStatus_LEASE_STATUS_UNKNOWN:
		return rsm.Errorf(ErrNotFound, "the lease is unknown: this cluster never granted it")
	case wire.LeaseStatus_LEASE_STATUS_ENDED:
		return rsm.Errorf(ErrNotFound, "the lease has ended: it expired or was revoked; grant a new one")
	case wire.LeaseStatus_LEASE_STATUS_OVERDUE:
		return rsm.Errorf(ErrNotFound, "the lease has ended: its TTL ran out; grant a new one")
	case wire.LeaseStatus_LEASE_STATUS_TAKEN:
		return ErrAliasTaken
	default:
		return fmt.Errorf("the cluster answered %v, which this build does not expect", status)
	}
}

// OutcomeAt returns nil if a command took effect on the lease at the given index of its result,
// and otherwise an error that says why not.
func OutcomeAt(result Answer, at int) error {
	if err := StatusError(result.GetStatuses()[at]); err != nil {
		return rsm.NotApplied(err)
	}
	return nil
}
