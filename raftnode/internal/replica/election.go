package replica

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// This file holds what a replica does about having no leader, beyond Raft's own
// timeouts.

// contact tracks how long a follower has gone without its leader.
type contact struct {
	silentTicks, leaderlessTicks int
	// lost is set after an election timeout with no leader, and cutOff then
	// ends the watches, which could only wait in vain.
	lost   bool
	cutOff context.CancelCauseFunc
}

func (l *loop) tickContact() {
	c := &l.contact
	switch {
	case l.reign != nil:
	case l.leader != 0:
		// A learner never campaigns, so Raft would let it remember a dead
		// leader for good.
		if c.silentTicks++; c.silentTicks > ticksPerTimeout {
			l.forgetLeader()
		}
	case !c.lost:
		if c.leaderlessTicks++; c.leaderlessTicks >= ticksPerTimeout {
			c.lost = true
			c.cutOff(errCutOff)
		}
	}
}

// renewContact notes that there is a leader.
func (l *loop) renewContact() {
	cutOff := l.contact.cutOff
	if cutOff == nil || l.contact.lost {
		l.r.statusMu.Lock()
		l.r.inTouch, cutOff = context.WithCancelCause(l.r.serving())
		l.r.statusMu.Unlock()
	}
	l.contact = contact{cutOff: cutOff}
}

func (l *loop) forgetLeader() {
	_ = l.raft.ForgetLeader() // It cannot fail.
	l.flush(nil)
}

// requestVotes has a candidate's vote requests sent once its term, its own vote and
// its log are synced. The write that carries them must be queued already.
//
// With asynchronous storage writes, Raft sends them at once, and lets the candidate
// win on the other votes alone. After a crash that node would not know of the term,
// and could win it again with a different log.
func (l *loop) requestVotes(requests []*pb.Message) {
	if len(requests) > 0 {
		l.r.writer.jobs.push(writeJob{append: &pb.Message{Responses: requests}})
	}
}

// syncingOwnVote reports whether this node is a candidate whose vote requests have
// yet to leave. Its election timer waits meanwhile, so that a slow disk does not use
// up the time that the voters need to sync their own votes.
func (l *loop) syncingOwnVote() bool {
	return l.role == raft.StateCandidate && l.r.log.HardState().GetTerm() < l.guard.term
}

// rush is a spell of campaigning without waiting for an election timeout, when
// there is reason to think that no leader is alive. Campaigns go through
// PreVote, so a rush that is mistaken disturbs nobody.
type rush struct {
	timer *time.Timer
	until time.Time
}

// beginRush starts a rush. The voters take turns by seat, leaving out the leader
// that is gone, so that the first is usually elected before the second begins.
func (l *loop) beginRush(gone rsm.Seat) {
	timeout, turn := l.r.config.ElectionTimeout, 0
	voters := slices.DeleteFunc(seatsOf(l.config), func(seat rsm.Seat) bool { return seat == gone || !votes(l.config, seat) })
	if len(voters) > 1 {
		// Even the first waits a moment, for the others to take the same hint.
		turn = 1 + 4*max(slices.Index(voters, l.r.config.Seat), 0)
	}
	if l.rush.timer == nil {
		l.rush.timer = time.NewTimer(0)
	}
	l.rush.until = time.Now().Add(timeout)
	l.rush.timer.Reset(time.Duration(turn) * timeout / 400)
}

func (l *loop) campaign() {
	if l.leader != 0 || time.Now().After(l.rush.until) {
		return
	}
	if votes(l.config, l.r.config.Seat) && !l.syncingOwnVote() {
		_ = l.raft.Campaign() // It cannot fail.
	}
	l.rush.timer.Reset(jitter(l.r.config.ElectionTimeout / 50))
}

// yield gives an election that has begun in earnest the time to finish.
func (r *rush) yield(timeout time.Duration) {
	if time.Now().Before(r.until) {
		r.timer.Reset(jitter(timeout / 10))
	}
}

// jitter returns a duration between d and 2d.
func jitter(d time.Duration) time.Duration {
	return d + rand.N(d) //nolint:gosec // It only breaks ties.
}

// learnCommit commits up to an entry that another seat has applied, if this log
// holds the same entry.
//
// Raft alone can deadlock when only a demoted voter has heard that a joint
// configuration ended. It may not campaign; and the others, still joint, need
// its vote, which it refuses if its log is the longest. Once they know what it
// knows, they no longer need it.
//
// An empty append does the work, since Raft then checks that the entry matches.
// Its answer to the other seat is true, whoever that seat is by then.
func (l *loop) learnCommit(from rsm.Seat, committed position) {
	if committed.index <= l.commit || committed.index > l.guard.lastIndex || committed.term > l.guard.term {
		return
	}
	// The append resets the election timer, so one that is bound to fail must
	// not be made again and again.
	if term, err := l.r.log.Term(committed.index); err != nil || term != committed.term {
		return
	}
	if l.raft.BasicStatus().Lead != raft.None {
		return
	}
	l.step(&pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(from)), To: new(uint64(l.r.config.Seat)), Term: new(l.guard.term),
		Index: new(committed.index), LogTerm: new(committed.term), Commit: new(committed.index),
	})
	l.forgetLeader()
}
