package raftnode

import (
	"context"
	"errors"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

// replaceDamaged returns once the directory is usable: immediately if it is not damaged, or
// else once its damaged data has been set aside. If there is no cluster to copy the data
// from, it returns the error that describes the damage.
func (n *Node) replaceDamaged(ctx context.Context) error {
	damage := n.store.Damage()
	if damage == nil {
		return nil
	}
	if n.store.Identity().EpochPending {
		return damage
	}
	view := rsm.NewView(n.store.State(), rsm.Membership, 0)
	if err := errors.Join(n.services.membership.Load(view), view.Err()); err != nil {
		return errors.Join(damage, err)
	}
	if err := n.enroller.Run(ctx, fsm.CheckNotAlone{}).Err; err != nil {
		return err
	}
	close(n.peerFound)
	return n.enroller.Run(ctx, fsm.ReplaceDamaged{}).Err
}

// awaitPeer is the last step of [Start] on a damaged directory: it waits until another
// member has been found. If it fails, the node has stopped.
func (n *Node) awaitPeer(ctx context.Context) error {
	select {
	case <-n.peerFound:
		return nil
	case <-n.done:
		return n.err
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), n.store.Damage(), n.Close())
	}
}
