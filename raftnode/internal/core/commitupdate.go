package core

import (
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// commitUpdateDelay is the longest that a leader waits to tell a follower of a commit.
const commitUpdateDelay = 2 * time.Millisecond

// commitUpdates delays the empty appends with which Raft tells each follower of each commit.
// They and their responses are half of a write's messages, and under load the next entry carries
// the commit index anyway. To Raft this is only a network that delays or loses a message.
//
// The commit index is sent at once to a follower with a pending proposal or read. It is sent at
// once to all followers if the log was idle, or the entry has a command of the leader's services.
type commitUpdates struct {
	followers map[rsm.Seat]*followerCommit
	// urgent is the last entry whose commit all followers are told of at once.
	urgent       uint64
	lastProposed time.Time
	// releaseAt is when the held messages are sent. It is zero if there can be none.
	releaseAt time.Time
}

// followerCommit is one follower's part of [commitUpdates].
type followerCommit struct {
	// awaited is the last entry that it waits for, and sent is the last commit index sent to it.
	awaited, sent uint64
	held          *pb.Message
}

func newCommitUpdates() commitUpdates {
	return commitUpdates{followers: map[rsm.Seat]*followerCommit{}}
}

func (u *commitUpdates) of(seat rsm.Seat) *followerCommit {
	if u.followers[seat] == nil {
		u.followers[seat] = &followerCommit{}
	}
	return u.followers[seat]
}

// proposed notes a new entry, and who waits for it.
func (u *commitUpdates) proposed(index uint64, batches []batch, now time.Time) {
	if now.Sub(u.lastProposed) > commitUpdateDelay {
		u.urgent = index
	}
	if len(batches) > 0 { // An empty entry is no sign of load.
		u.lastProposed = now
	}
	for _, b := range batches {
		if b.urgent {
			u.urgent = index
		} else if b.from != 0 {
			u.of(b.from).awaited = index
		}
	}
}

// await notes that a follower waits for an entry, and returns the message held for it, if any.
func (u *commitUpdates) await(seat rsm.Seat, index uint64) *pb.Message {
	f := u.of(seat)
	f.awaited = max(f.awaited, index)
	return f.release()
}

// hold reports whether it has kept m for later. LastIndex is the end of the leader's log.
func (u *commitUpdates) hold(m *pb.Message, lastIndex uint64, now time.Time) bool {
	if m.GetType() != pb.MsgApp {
		return false
	}
	f := u.of(rsm.Seat(m.GetTo()))
	if !isCommitUpdate(m, lastIndex) || u.urgent == 0 || f.sent < max(f.awaited, u.urgent) {
		f.held, f.sent = nil, m.GetCommit()
		return false
	}
	if f.held = m; u.releaseAt.IsZero() {
		u.releaseAt = now.Add(commitUpdateDelay)
	}
	return true
}

// releaseAll returns the message held for each follower, or nil.
func (u *commitUpdates) releaseAll() (held []*pb.Message) {
	u.releaseAt = time.Time{}
	for _, seat := range slices.Sorted(maps.Keys(u.followers)) {
		held = append(held, u.followers[seat].release())
	}
	return held
}

func (f *followerCommit) release() *pb.Message {
	m := f.held
	if m != nil {
		f.held, f.sent = nil, m.GetCommit()
	}
	return m
}
