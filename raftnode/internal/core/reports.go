package core

import (
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// leaderReport is what the present leader has last reported to this node, or zero.
type leaderReport struct {
	health        rsm.Health
	commitStalled bool
}

// progressReport returns a frame with this replica's progress, its latest digest, and what it knows
// of its disk and its links. If this node leads, the frame also has the health of every seat.
func (c *Core) progressReport() *wire.Frame {
	report := &wire.Pulse{
		Term: c.term, Applied: c.applied.Index, AppliedTerm: c.applied.Term, Commit: c.commit, Digests: c.divergence.latest(),
		DiskStalled: c.writer.stalledFor(TicksPerTimeout), Stopping: c.transfers.resigned,
	}
	if c.leader != nil {
		report.Seats, report.CommitStalled = encodeObservations(c.leader.health), c.commitStalled()
	} else {
		report.Reached, report.SteppedDown = c.pings.reached(), c.ledTerm == c.term && c.term != 0
		report.CannotForward = c.cannotForward()
	}
	return &wire.Frame{Kind: &wire.Frame_Pulse{Pulse: report}}
}

func (c *Core) receiveProgress(from rsm.Seat, report *wire.Pulse) {
	switch {
	case c.leader != nil:
		f := c.leader.follower(from)
		f.applied, f.reached, f.stopping = report.GetApplied(), report.GetReached(), report.GetStopping()
		f.diskStalled, f.cannotForward = report.GetDiskStalled(), report.GetCannotForward() && report.GetTerm() == c.term
	case c.leaderSeat == 0:
		c.learnCommit(from, EntryID{report.GetApplied(), report.GetAppliedTerm()})
		c.handleReady()
	case from != c.leaderSeat || report.GetTerm() != c.term:
	case report.GetSteppedDown():
		c.leaderGone()
	case len(report.GetSeats()) > 0:
		c.lag.heard(report.GetCommit())
		c.out.Health = decodeObservations(from, report)
		c.report = leaderReport{*c.out.Health, report.GetCommitStalled()}
		c.lastSeats = c.report.health.Seats
	}
}

// health returns the present leader's latest view of the seats.
func (c *Core) health() rsm.Health {
	if c.leader != nil {
		return c.leader.health
	}
	return c.report.health
}

func (c *Core) commitStalled() bool {
	return c.report.commitStalled || c.leader != nil && c.leader.uncommittedTicks() >= stalledTicks
}

// cannotForward reports whether this node's commands are not reaching the leader. They may be lost on
// the way, or held back until the node has caught up, by entries that do not arrive.
func (c *Core) cannotForward() bool {
	return c.forwarder.undelivered() || len(c.outbox.queued) > 0 && c.lastIndex < c.lag.latest && c.lag.stalled(false)
}

// unheard reports whether this node hears a leader that its own messages or commands do not reach.
func (c *Core) unheard() bool {
	return c.report.health.Seats[c.Seat].Silence >= stalledTicks*c.heartbeat() || c.leaderSeat != 0 && c.forwarder.undelivered()
}

func encodeObservations(health rsm.Health) (observations []*wire.Observation) {
	for _, seat := range slices.Sorted(maps.Keys(health.Seats)) {
		p := health.Seats[seat]
		observations = append(observations, &wire.Observation{
			Seat: uint64(seat), Answering: p.Answering, CaughtUp: p.CaughtUp, DiskStalled: p.DiskStalled, Stopping: p.Stopping, Unreached: uint32(p.Unreached),
			Match: p.Match, StoredBefore: p.StoredBefore, StoredUnknown: p.StoredUnknown, Applied: p.Applied, Silence: int64(p.Silence),
		})
	}
	return observations
}

func decodeObservations(leader rsm.Seat, report *wire.Pulse) *rsm.Health {
	health := &rsm.Health{Leader: leader, Commit: report.GetCommit(), Seats: map[rsm.Seat]rsm.Progress{}}
	for _, o := range report.GetSeats() {
		health.Seats[rsm.Seat(o.GetSeat())] = rsm.Progress{
			Answering: o.GetAnswering(), CaughtUp: o.GetCaughtUp(), DiskStalled: o.GetDiskStalled(), Stopping: o.GetStopping(), Unreached: int(o.GetUnreached()),
			Match: o.GetMatch(), StoredBefore: o.GetStoredBefore(), StoredUnknown: o.GetStoredUnknown(),
			Applied: o.GetApplied(), Silence: time.Duration(o.GetSilence()),
		}
	}
	return health
}
