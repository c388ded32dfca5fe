package raftnode

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// beginEpoch finishes a restore or a recovery, which could not run the user's
// machine. It comes before the node looks at any roster.
func (n *Node) beginEpoch(ctx context.Context) error {
	id := n.store.Identity()
	if !id.EpochPending {
		return nil
	}
	r, err := n.loadReplica(rsm.Seat(id.Seat))
	if err != nil {
		return err
	}
	if err := r.BeginEpoch(ctx, uint64(max(time.Now().UnixMicro(), 0)), rsm.Membership, n.enroller.StartOver); err != nil {
		return err
	}
	return n.enroller.EpochBegun()
}
