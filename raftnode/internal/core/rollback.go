package core

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// ErrRolledBack ends a replica whose disk has lost entries that it once acknowledged. It may have
// lost a vote too, so its seat must not be used again.
//
// A follower detects the loss from its leader's heartbeat, in [messageLimits.validate]. A sole
// voter has no leader to tell it, so it relies on [Core.CheckSoleVoter] and [leader.checkRival].
var ErrRolledBack = errors.New("this directory has lost entries that it had acknowledged; it is probably an old copy")

func (n *node) soleVoter() bool {
	return !n.config.Joint() && slices.Equal(n.config.Voters, []rsm.Seat{n.Seat})
}

// CheckSoleVoter returns [ErrRolledBack] if this node is the only voter and another member has
// applied entries past the end of its log. Call it before the first step, with the highest index
// that any other member has applied. Nothing commits without the only voter, so such entries must
// have been lost here. The exception is a log with an unapplied change of configuration, which may
// have added voters.
func (c *Core) CheckSoleVoter(othersApplied uint64) error {
	if !c.soleVoter() || othersApplied <= c.lastIndex {
		return nil
	}
	for next := c.applied.Index + 1; next <= c.lastIndex; {
		entries, err := c.Log.Entries(next, c.lastIndex+1, maxMessageBytes)
		if err != nil || slices.ContainsFunc(entries, changesConfiguration) {
			return err
		}
		next += uint64(len(entries))
	}
	return fmt.Errorf("%w (another member has applied entry %d, and its log ends at %d)", ErrRolledBack, othersApplied, c.lastIndex)
}

// checkRival stops a sole voter that gets a message from another leader, of this term or a later
// one. No other node can be elected while this one is the sole voter, so this node's log must have
// lost a change of voters.
func (l *leader) checkRival(m *pb.Message) {
	if l.ready && l.lastConfChange <= l.applied.Index && l.soleVoter() {
		l.fail(fmt.Errorf("%w (it knows of no other voter, and seat %d leads in term %d)", ErrRolledBack, m.GetFrom(), m.GetTerm()))
	}
}
