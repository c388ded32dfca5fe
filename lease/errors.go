package lease

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The limits. An error for going past one also matches raftnode.ErrLimit.
const (
	MinTTL         = 100 * time.Millisecond // The shortest TTL.
	MaxTTL         = 366 * 24 * time.Hour   // The longest TTL.
	MaxAttachments = 10_000                 // How many references one lease can hold.
	MaxLeases      = 50_000_000             // How many leases a cluster can hold, overdue ones included.
)

var (
	// ErrNotFound means that a lease was never granted, has ended, or is too
	// late to be renewed or attached to. The message says which.
	ErrNotFound = rsm.NewError("lease-not-found", "no such lease")

	// ErrTTLOutOfRange means that a TTL is below [MinTTL] or above [MaxTTL].
	ErrTTLOutOfRange = rsm.NewError("lease-ttl", "the TTL is out of range")

	// ErrTooManyAttachments means that a lease holds [MaxAttachments] already.
	ErrTooManyAttachments = rsm.NewError("lease-attachments", "the lease has too many attachments")

	// ErrPartial means that a call about many leases succeeded for some of
	// them and not for all. Each [Outcome] says which.
	ErrPartial = rsm.NewError("lease-partial", "done only in part")
)

// limitErrorf returns an error that matches both kind and [rsm.ErrLimit].
func limitErrorf(kind error, format string, args ...any) error {
	return rsm.Mark(rsm.Errorf(kind, format, args...), rsm.ErrLimit)
}

func ttlInRange(ttl time.Duration) bool { return MinTTL <= ttl && ttl <= MaxTTL }

func ttlError(ttl string) error {
	return limitErrorf(ErrTTLOutOfRange, "a TTL of %s is out of range: choose one from 100ms to 366 days", ttl)
}

// statusError returns why nothing was done with a lease, or nil if it was.
func statusError(status wire.LeaseStatus) error {
	switch status {
	case wire.LeaseStatus_LEASE_STATUS_OK:
		return nil
	case wire.LeaseStatus_LEASE_STATUS_UNKNOWN:
		return rsm.Errorf(ErrNotFound, "the lease is unknown: this cluster never granted it")
	case wire.LeaseStatus_LEASE_STATUS_ENDED:
		return rsm.Errorf(ErrNotFound, "the lease has ended: it expired or was revoked; grant a new one")
	case wire.LeaseStatus_LEASE_STATUS_OVERDUE:
		return rsm.Errorf(ErrNotFound, "the lease has ended: its TTL ran out; grant a new one")
	default:
		return fmt.Errorf("the cluster answered %v, which this build does not expect", status)
	}
}
