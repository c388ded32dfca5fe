package replica

import (
	"context"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
)

// Retention says how much applied log is kept for followers that fall behind.
type Retention struct {
	// The log is cut back to these once it exceeds twice either.
	Entries int
	Bytes   int64
	// MaxBytes bounds what a leader keeps beyond that, for a seat that is
	// answering and still needs it. Without that allowance a snapshot that
	// takes long to send would always be followed by another.
	MaxBytes int64
}

var defaultRetention = Retention{Entries: 20_000, Bytes: 32 << 20, MaxBytes: 1 << 30}

// trim asks the trimmer to cut the log, if that is worth doing. Cuts are rare
// and large, since each one slows the reads that follow it.
func (l *loop) trim() {
	log, keep := l.r.log, l.r.config.Retention
	first, err := log.FirstIndex()
	if err != nil || log.Tail(2*keep.Entries, 2*keep.Bytes) <= first {
		return
	}
	wanted := log.Tail(keep.Entries, keep.Bytes) - 1
	allowed := max(l.neededAfter(wanted), log.Tail(math.MaxInt, keep.MaxBytes)-1)
	// Raft reads whatever it has not been told is applied.
	cut := min(wanted, allowed, l.raft.BasicStatus().Applied)
	if cut >= first+(wanted-first)/2 {
		select {
		case l.r.trims <- cut:
		default: // The last cut is still being made.
		}
	}
}

// neededAfter returns the highest index, up to limit, after which no seat that
// is answering needs the log.
func (l *loop) neededAfter(limit uint64) uint64 {
	if l.reign == nil {
		return limit
	}
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		switch {
		case p.State == tracker.StateSnapshot:
			limit = min(limit, p.PendingSnapshot)
		case !l.reign.health.Seats[rsm.Seat(id)].Answering:
		case p.State == tracker.StateProbe:
			limit = min(limit, p.Next-1)
		default:
			limit = min(limit, p.Match)
		}
	})
	return limit
}

func (r *Replica) runTrimmer(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case index := <-r.trims:
			if err := r.config.Store.Truncate(ctx, index); err != nil && ctx.Err() == nil {
				return err
			}
		}
	}
}
