package replica

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// ErrRolledBack ends a replica whose disk has forgotten entries that it once
// acknowledged. It may have forgotten a vote too, so its seat is of no more use.
//
// A follower learns of that from its leader's heartbeat, in the guard. An only
// voter has no leader but itself, and is caught by the two checks here.
var ErrRolledBack = errors.New("this directory has lost entries that it had acknowledged; it is probably an old copy")

func (l *loop) onlyVoter() bool {
	return !l.config.Joint() && slices.Equal(l.config.Voters, []rsm.Seat{l.r.config.Seat})
}

// CheckAlone is given, before Run, the furthest index that another member has
// applied. Nothing commits without an only voter, so none can be past its log,
// unless that log has made others voters.
func (r *Replica) CheckAlone(furthest uint64) error {
	l := r.loop
	if !l.onlyVoter() || furthest <= l.guard.lastIndex {
		return nil
	}
	for next := l.applied.index + 1; next <= l.guard.lastIndex; {
		entries, err := r.log.Entries(next, l.guard.lastIndex+1, maxMessageBytes)
		if err != nil || slices.ContainsFunc(entries, changesConfiguration) {
			return err
		}
		next += uint64(len(entries))
	}
	return fmt.Errorf("%w (another member has applied entry %d, and its log ends at %d)", ErrRolledBack, furthest, l.guard.lastIndex)
}

// checkRival takes a message from a leader that is not behind this node's term.
// Nobody else can be elected while this node is the only voter.
func (l *loop) checkRival(m *pb.Message) {
	if reign := l.reign; reign != nil && reign.clock != nil && reign.changing <= l.applied.index && l.onlyVoter() {
		l.fail(fmt.Errorf("%w (it knows of no other voter, and seat %d leads in term %d)", ErrRolledBack, m.GetFrom(), m.GetTerm()))
	}
}

func changesConfiguration(e *pb.Entry) bool { return e.GetType() != pb.EntryNormal }
