package logmeta

import "go.etcd.io/raft/v3/raftpb"

// HardState is Raft's hard state, as a value.
type HardState struct{ Term, Vote, Commit uint64 }

// FromProto converts Raft's own type, in which nil is empty.
func FromProto(hs *raftpb.HardState) HardState {
	return HardState{hs.GetTerm(), hs.GetVote(), hs.GetCommit()}
}

// Proto is the inverse of [FromProto].
func (h HardState) Proto() *raftpb.HardState {
	return &raftpb.HardState{Term: &h.Term, Vote: &h.Vote, Commit: &h.Commit}
}

// ToStore returns what to write for h, beside a log whose last entry has the given index and term.
// Stored is the hard state that is on the disk. Raft's commit index can be past the end of the log,
// and the stored one must cover only entries that are in the log and known to be committed.
func (h HardState) ToStore(stored HardState, last, lastTerm uint64) HardState {
	if h.Commit > last {
		// If the last entry has the current term, the log matches the leader's, so all of it
		// is committed. Otherwise its uncommitted entries may be about to be overwritten, so
		// keep the stored commit index.
		if h.Commit = last; lastTerm != h.Term {
			h.Commit = min(stored.Commit, last)
		}
	}
	return h
}

// Recover adjusts a stored hard state so that Raft accepts it, given the state's last applied
// entry and the log's last index. After a crash the state may be ahead of the hard state.
func (h HardState) Recover(applied, appliedTerm, last uint64) HardState {
	h.Commit = min(max(h.Commit, applied), last)
	if h.Term < appliedTerm {
		h.Term, h.Vote = appliedTerm, 0 // The vote was for the older term.
	}
	return h
}
