package raftnode

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

// beginEpoch finishes a restore or a recovery, which could not run the user's
// machine. The node does not run Raft before it.
func (n *Node) beginEpoch(ctx context.Context) error {
	id := n.store.Identity()
	if !id.EpochPending {
		return nil
	}
	r, err := n.loadReplica(rsm.Seat(id.Seat))
	if err != nil {
		return err
	}
	if err := r.Replay(ctx); err != nil {
		return err
	}
	if err := n.enroller.Run(ctx, fsm.AwaitEpoch{}).Err; err != nil {
		return err
	}
	startOver := func(tx *rsm.Tx) error { return n.membership.StartOver(tx, n.enroller.Claim(), time.Now().Unix()) }
	if err := r.BeginEpoch(ctx, uint64(max(time.Now().UnixMicro(), 0)), rsm.Membership, startOver); err != nil {
		return err
	}
	return n.enroller.Run(ctx, fsm.CompleteEpoch{}).Err
}
