package lease

import (
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
)

// The limits. An error for going past one also matches raftnode.ErrLimit.
const (
	MinTTL         = leaseproto.MinTTL // The shortest TTL: 100 ms.
	MaxTTL         = leaseproto.MaxTTL // The longest TTL: 366 days.
	MaxAttachments = 10_000            // How many keys and other references can be attached to one lease.
	MaxLeases      = 50_000_000        // How many leases a cluster can hold, overdue ones included.
)

var (
	// ErrNotFound means that a lease was never granted, has ended, or is overdue, and
	// so cannot be renewed or attached to. The message says which.
	ErrNotFound = leaseproto.ErrNotFound

	// ErrTTLOutOfRange means that a TTL is below [MinTTL] or above [MaxTTL].
	ErrTTLOutOfRange = leaseproto.ErrTTLOutOfRange

	// ErrTooManyAttachments means that a lease holds [MaxAttachments] already.
	ErrTooManyAttachments = rsm.NewError("lease-attachments", "the lease has too many attachments")

	// ErrPartial means that a call about many leases succeeded for some of
	// them and not for all. Each [Outcome] says which.
	ErrPartial = rsm.NewError("lease-partial", "done only in part")
)
