package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// HealthBoard holds the latest [rsm.Health]. It may outlive a replica and serve
// the next. The zero value is ready.
type HealthBoard struct {
	mu      sync.Mutex
	health  rsm.Health
	changed rsm.Signal
}

// Latest is an [rsm.HealthSource].
func (b *HealthBoard) Latest() (rsm.Health, <-chan struct{}) {
	changed := b.changed.Changed()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.health, changed
}

func (b *HealthBoard) publish(health rsm.Health) {
	b.mu.Lock()
	b.health = health
	b.mu.Unlock()
	b.changed.Notify()
}

// peer is what a leader knows of another seat, beyond what Raft tracks.
type peer struct {
	// heard is when it last answered this leader. Only answers count: a seat
	// that can speak and not hear commits nothing.
	heard time.Time
	// broken says that a connection to it has failed since.
	broken  bool
	applied uint64

	stopSnapshot context.CancelFunc // Of the last snapshot sent to it.
}

func (p *peer) answered() { p.heard, p.broken = time.Now(), false }

func (r *reign) peer(seat rsm.Seat) *peer {
	p := r.peers[seat]
	if p == nil {
		p = &peer{}
		r.peers[seat] = p
	}
	return p
}

// commitHistory remembers the commit index of each of the last ticks.
type commitHistory struct {
	indexes [ticksPerTimeout]uint64
	next    int
}

func (h *commitHistory) record(commit uint64) {
	h.indexes[h.next] = commit
	h.next = (h.next + 1) % len(h.indexes)
}

// horizon returns the commit index of an election timeout ago.
func (h *commitHistory) horizon() uint64 { return h.indexes[h.next] }

// progress returns what the leader observes of one seat.
func (l *loop) progress(seat rsm.Seat, raftProgress tracker.Progress, now time.Time) rsm.Progress {
	if seat == l.r.config.Seat {
		return rsm.Progress{Answering: true, CaughtUp: true, Match: raftProgress.Match, Applied: l.applied.index}
	}
	p := l.reign.peer(seat)
	observed := rsm.Progress{Match: raftProgress.Match, Applied: p.applied, Silence: now.Sub(l.reign.began)}
	if !p.heard.IsZero() {
		observed.Silence = now.Sub(p.heard)
		observed.Answering = !p.broken && observed.Silence < l.r.config.ElectionTimeout
	}
	observed.CaughtUp = raftProgress.State == tracker.StateReplicate &&
		min(observed.Match, observed.Applied) >= max(l.commits.horizon(), 1)
	return observed
}

// reviewHealth publishes the leader's observations if it is time to, or if they
// have changed in a way that someone may be waiting for.
func (l *loop) reviewHealth(now time.Time, tick bool) {
	reign := l.reign
	flipped, moved := reign.stale, false
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, raftProgress tracker.Progress) {
		seat := rsm.Seat(id)
		was, is := reign.health.Seats[seat], l.progress(seat, raftProgress, now)
		flipped = flipped || was.Answering != is.Answering || was.CaughtUp != is.CaughtUp
		moved = moved || was.Match < reign.mark && is.Match >= reign.mark ||
			was.Applied != is.Applied && seat != l.r.config.Seat
	})
	if !tick && !flipped && !moved {
		return
	}

	health := rsm.Health{Leader: l.leader, Commit: l.commit, Seats: map[rsm.Seat]rsm.Progress{}}
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, raftProgress tracker.Progress) {
		health.Seats[rsm.Seat(id)] = l.progress(rsm.Seat(id), raftProgress, now)
	})
	reign.health, reign.stale = health, false
	l.r.config.Health.publish(health)
	if tick || flipped {
		l.broadcast(l.pulse())
	}
}

func (l *loop) pulse() *wire.Frame {
	pulse := &wire.Pulse{Term: l.guard.term, Applied: l.applied.index, AppliedTerm: l.applied.term, Commit: l.commit, Digests: l.divergence.latest()}
	if l.reign != nil {
		for seat, p := range l.reign.health.Seats {
			pulse.Seats = append(pulse.Seats, &wire.Observation{
				Seat: uint64(seat), Answering: p.Answering, CaughtUp: p.CaughtUp,
				Match: p.Match, Applied: p.Applied, Silence: int64(p.Silence),
			})
		}
	}
	return &wire.Frame{Kind: &wire.Frame_Pulse{Pulse: pulse}}
}

func (l *loop) sendPulse(to rsm.Seat) { l.r.peers.Send(to, l.pulse()) }

func (l *loop) hearPulse(from rsm.Seat, pulse *wire.Pulse) {
	switch {
	case l.reign != nil:
		l.reign.peer(from).applied = pulse.GetApplied()
	case l.leader == 0:
		l.learnCommit(from, position{pulse.GetApplied(), pulse.GetAppliedTerm()})
	case from == l.leader && pulse.GetTerm() == l.guard.term && len(pulse.GetSeats()) > 0:
		l.lag.hear(pulse.GetCommit())
		health := rsm.Health{Leader: from, Commit: pulse.GetCommit(), Seats: map[rsm.Seat]rsm.Progress{}}
		for _, o := range pulse.GetSeats() {
			health.Seats[rsm.Seat(o.GetSeat())] = rsm.Progress{
				Answering: o.GetAnswering(), CaughtUp: o.GetCaughtUp(),
				Match: o.GetMatch(), Applied: o.GetApplied(), Silence: time.Duration(o.GetSilence()),
			}
		}
		l.r.config.Health.publish(health)
	}
}

// welcome answers a greeting. A learner that has just started would otherwise
// wait for a heartbeat before Raft tried it again, so the leader goes on as if
// it had answered one. A learner's answer counts towards no quorum.
func (l *loop) welcome(from rsm.Seat) {
	if l.reign != nil && slices.Contains(l.config.Learners, from) && !votes(l.config, from) {
		l.step(&pb.Message{
			Type: pb.MsgHeartbeatResp.Enum(), From: new(uint64(from)), To: new(uint64(l.r.config.Seat)), Term: new(l.reign.term),
		})
	}
}
