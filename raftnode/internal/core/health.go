package core

import (
	"maps"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
)

// follower is what a leader knows of another seat, beyond what Raft tracks.
type follower struct {
	// heard is when the follower last responded to this leader's append or heartbeat. Other
	// messages do not count, because a seat that can send but not receive is not replicating the
	// log.
	heard time.Time
	// known is when this leader first knew of the seat.
	known time.Time
	// disconnected says that a connection to the follower has failed since its last response.
	disconnected bool
	// These are from the follower's last progress report.
	applied                              uint64
	diskStalled, cannotForward, stopping bool
	reached                              []uint64

	// stored is the last entry that the follower has acknowledged to this leader. StoredBefore and
	// storedUnknown are as in [rsm.Progress].
	stored, storedBefore uint64
	storedUnknown        bool
	// awaited is since when the follower has lacked entries and acknowledged none. It is zero while
	// the follower has the whole log.
	awaited time.Time
	// blank says that this leader has added the seat, and sent it nothing yet.
	blank bool
	// snapshotFailed says that Raft has yet to be told of a snapshot's failure.
	snapshotFailed bool
	// undelivered says that a connection or a snapshot has failed since the follower last stored
	// anything new, or had the whole log.
	undelivered bool
	sent        sentAppends
	timed       timedEntry
	// spareUntil is the time before which the follower gets a heartbeat for reads only if a quorum needs it.
	spareUntil time.Time
}

// inherit estimates how much of the log each seat has, given the last leader's view of the seats.
func (l *leader) inherit(last map[rsm.Seat]rsm.Progress) {
	for _, seat := range l.config.Seats() {
		f := l.follower(seat)
		f.storedBefore, f.storedUnknown = l.commit, true
		if p, ok := last[seat]; ok {
			f.storedBefore, f.storedUnknown = min(max(p.Match, p.StoredBefore), l.commit), p.StoredUnknown
		}
	}
}

// responded takes note of a follower's response to an append or a heartbeat.
func (l *leader) responded(from rsm.Seat, m *pb.Message) {
	f := l.follower(from)
	f.heard, f.disconnected = l.now, false
	if m.GetType() == pb.MsgHeartbeatResp {
		l.noteConfirmation(from, m)
	}
	if m.GetType() == pb.MsgAppResp && !m.GetReject() && m.GetIndex() > f.stored {
		// The first acknowledgement may only answer a probe, and so does not show that entries arrive.
		f.undelivered = f.undelivered && f.stored == 0
		f.stored, f.storedBefore, f.storedUnknown = m.GetIndex(), 0, false
		l.stopTiming(from, m.GetIndex())
	}
}

func (l *leader) follower(seat rsm.Seat) *follower {
	if l.followers[seat] == nil {
		l.followers[seat] = &follower{known: l.now, awaited: l.now}
	}
	return l.followers[seat]
}

// unreached returns [rsm.Progress.Unreached] for a follower, given the health of all seats.
func (l *leader) unreached(seat rsm.Seat, health rsm.Health) (n int) {
	for _, other := range l.config.Voters {
		if other != seat && other != l.Seat && health.Seats[other].Answering && !slices.Contains(l.follower(seat).reached, uint64(other)) {
			n++
		}
	}
	return n
}

// logHistory has how far the log had come at each tick of the last election timeout.
type logHistory struct {
	marks [TicksPerTimeout]logMark
	next  int
}

type logMark struct {
	commit, lastIndex uint64
	// requested counts the requests that this node had made of its own log.
	requested uint64
}

func (h *logHistory) record(mark logMark) {
	h.marks[h.next] = mark
	h.next = (h.next + 1) % len(h.marks)
}

// oldest returns the mark of an election timeout ago.
func (h *logHistory) oldest() logMark { return h.marks[h.next] }

// observe returns the health of one seat.
func (l *leader) observe(seat rsm.Seat, tracked tracker.Progress) rsm.Progress {
	// A seat is measured against what was appended, and not only what was committed. If a majority
	// of the disks hang, nothing commits.
	due := l.history.oldest()
	stored := tracked.Match >= min(due.lastIndex, l.lastIndex)
	if seat == l.Seat {
		// A write with no entries can hang too, and adds nothing to Match.
		stored = stored && l.writer.done >= due.requested && !l.writer.stalledFor(TicksPerTimeout)
		return rsm.Progress{Answering: true, CaughtUp: stored, DiskStalled: l.writer.stalledFor(TicksPerTimeout), Match: tracked.Match, Applied: l.applied.Index}
	}
	f := l.follower(seat)
	p := rsm.Progress{Stopping: f.stopping, Match: tracked.Match, StoredBefore: f.storedBefore, StoredUnknown: f.storedUnknown, Applied: f.applied, Silence: l.now.Sub(f.known)}
	if !f.awaited.IsZero() {
		p.Unacknowledged = l.now.Sub(f.awaited)
	}
	if !f.heard.IsZero() {
		p.Silence = l.now.Sub(f.heard)
		p.Answering = !f.disconnected && p.Silence < l.ElectionTimeout
	}
	p.DiskStalled = p.Answering && f.diskStalled
	p.CaughtUp = tracked.State == tracker.StateReplicate && stored && !f.diskStalled && min(p.Match, p.Applied) >= max(due.commit, 1)
	return p
}

// publishHealth publishes the leader's view of every seat's health and progress. It does so at each
// tick, and between ticks if something has changed that one of the services' tasks may be waiting
// for. The followers are sent that view at each tick, and when a seat becomes healthy or unhealthy.
func (l *leader) publishHealth(tick bool) {
	report, progressed := tick || l.healthStale, false
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, tracked tracker.Progress) {
		seat := rsm.Seat(id)
		was, is := l.health.Seats[seat], l.observe(seat, tracked)
		report = report || was.Answering != is.Answering || was.CaughtUp != is.CaughtUp
		progressed = progressed || l.tasks.watches(was.Match, is.Match) || was.Applied != is.Applied && seat != l.Seat
	})
	if !report && !progressed {
		return
	}

	health := rsm.Health{Leader: l.Seat, Commit: l.commit, RoundTrip: l.roundTrip, Seats: map[rsm.Seat]rsm.Progress{}}
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, tracked tracker.Progress) {
		health.Seats[rsm.Seat(id)] = l.observe(rsm.Seat(id), tracked)
	})
	for _, seat := range l.config.Voters {
		if p := health.Seats[seat]; p.Answering && seat != l.Seat {
			p.Unreached = l.unreached(seat, health)
			health.Seats[seat] = p
		}
	}
	maps.DeleteFunc(l.followers, func(seat rsm.Seat, _ *follower) bool { _, tracked := health.Seats[seat]; return !tracked })
	l.health, l.healthStale, l.reportDue, l.out.Health = health, false, l.reportDue || report, &health
	if l.tasks.period != 0 {
		l.assign(UpdateHealth{health})
	}
}
