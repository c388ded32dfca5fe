package core

import (
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
)

// Retention says how much of the applied log is kept for followers that fall behind.
type Retention struct {
	// The log is truncated to these limits once it exceeds twice either of them.
	Entries int
	Bytes   int64
	// MaxBytes is the size to which a leader lets its log grow, past Entries and Bytes, while a
	// responding follower still needs the old entries. Without this allowance, the entries that
	// follow a slow snapshot would be gone when it arrived, and the follower would need another.
	MaxBytes int64
}

// DefaultRetention is the Retention of a real node.
var DefaultRetention = Retention{Entries: 20_000, Bytes: 32 << 20, MaxBytes: 1 << 30}

// truncationPoint returns the index up to which the log should be deleted, or zero for no
// truncation. Truncations are rare and large, because each one slows the reads that follow it. The
// argument is nil unless this node leads.
func (n *node) truncationPoint(l *leader) uint64 {
	keep := n.Retention
	first, err := n.Log.FirstIndex()
	if err != nil || n.Log.Tail(2*keep.Entries, 2*keep.Bytes) <= first {
		return 0
	}
	wanted := n.Log.Tail(keep.Entries, keep.Bytes) - 1
	// Raft may still read any entry that it has not been told is applied.
	index := min(wanted, n.raft.BasicStatus().Applied)
	if l != nil {
		index = min(index, max(l.replicatedUpTo(), n.Log.Tail(math.MaxInt, keep.MaxBytes)-1))
	}
	if index < first+(wanted-first)/2 {
		return 0
	}
	return index
}

// replicatedUpTo returns the last index that no responding follower needs any more.
func (l *leader) replicatedUpTo() uint64 {
	index := l.lastIndex
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		switch {
		case p.State == tracker.StateSnapshot:
			index = min(index, p.PendingSnapshot)
		case !l.health.Seats[rsm.Seat(id)].Answering:
		case p.State == tracker.StateProbe:
			index = min(index, p.Next-1)
		default:
			index = min(index, p.Match)
		}
	})
	return index
}
