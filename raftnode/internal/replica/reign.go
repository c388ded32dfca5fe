package replica

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxUncommitted is how many entries a leader has in flight. Commands that come
// meanwhile gather for the next, so batches grow with the load and a lone
// command waits for nothing.
const maxUncommitted = 2

// reign is what the loop keeps while it leads in one term.
type reign struct {
	term    uint64
	began   time.Time
	intake  intake
	peers   map[rsm.Seat]*peer
	notices notices

	// These are set once every earlier term has been applied. Until then the
	// last stamp is not known, and nothing is proposed.
	clock *clock
	stop  context.CancelCauseFunc // Ends the services' Lead. A suspension clears it.

	uncommitted []stamped
	// changing is the index of the last change of configuration proposed.
	changing uint64

	// health is what was last published; stale asks for a new one.
	health rsm.Health
	stale  bool
	mark   uint64

	handover handover
	stall    stall
}

type stamped struct {
	index uint64
	stamp rsm.Time
}

func newReign(term uint64) *reign {
	return &reign{
		term: term, began: time.Now(), stale: true,
		intake: intake{taken: map[uint64]uint64{}}, peers: map[rsm.Seat]*peer{}, notices: notices{seats: map[rsm.Seat]*noticee{}},
	}
}

// reigns reports whether this node leads in term.
func (l *loop) reigns(term uint64) bool { return l.reign != nil && l.reign.term == term }

// abdicate ends the reign, if there is one. The proposers of what is left in
// the intake send it again once they have applied a later term.
func (l *loop) abdicate() {
	if l.reign == nil {
		return
	}
	if l.reign.stop != nil {
		l.reign.stop(rsm.ErrDeposed)
	}
	for _, p := range l.reign.peers {
		if p.stopSnapshot != nil {
			p.stopSnapshot()
		}
	}
	l.reign = nil
}

// govern does the leader's part of each turn of the loop.
func (l *loop) govern(ctx context.Context) {
	reign, now := l.reign, time.Now()
	l.reviewHealth(now, false)
	if l.handingOver(now) || l.inDoubt() {
		return
	}
	if reign.clock == nil {
		if l.applied.term != reign.term {
			return
		}
		reign.clock = newClock(l.appliedTime, now, l.r.config.ElectionTimeout)
	}
	if reign.stop == nil {
		reign.stop = l.r.beginTerm(ctx, reign.term, reign.clock)
	}
	for len(reign.uncommitted) > 0 && reign.uncommitted[0].index <= l.commit {
		reign.clock.commit(reign.uncommitted[0].stamp, now)
		reign.uncommitted = reign.uncommitted[1:]
	}
	l.pack(now)
}

// pack proposes one entry from the intake, if there is room for it. The loop
// flushes before it comes here again, so the guard's last index is exact.
func (l *loop) pack(now time.Time) {
	reign := l.reign
	if len(reign.intake.packets) == 0 || len(reign.uncommitted) >= maxUncommitted {
		return
	}
	// Raft would silently turn a second change into an empty entry.
	if reign.intake.packets[0].target != nil && l.raft.BasicStatus().Applied < reign.changing {
		return
	}
	packets := reign.intake.next()
	bundles, target := make([]*wire.Bundle, len(packets)), packets[0].target
	for i, p := range packets {
		bundles[i] = p.bundle
	}
	next := stamped{l.guard.lastIndex + 1, reign.clock.stamp(now)}
	data, err := proto.Marshal(&wire.Entry{Time: int64(next.stamp), Bundles: bundles})
	if err != nil {
		l.fail(err)
		return
	}

	if target == nil {
		err = l.raft.Propose(data)
	} else {
		change, refusal := changeBetween(l.config, *target)
		if refusal != nil {
			l.r.outbox.settle(outcome{serial: bundles[0].GetCommands()[0].GetSerial(), err: rsm.NotApplied(
				rsm.Errorf(rsm.ErrInvalid, "change the configuration from %+v to %+v: %w", l.config, *target, refusal))})
			rsm.Poke(l.r.wake)
			return
		}
		change.Context, reign.changing = data, next.index
		err = l.raft.ProposeConfChange(change)
	}
	// Raft drops a proposal only on a node that does not lead, or is handing
	// over. To lose one here would leave its proposer waiting for good.
	if err != nil {
		l.fail(err)
	}
	reign.uncommitted = append(reign.uncommitted, next)
	reign.notices.propose(next.index, packets, now)
}

func (l *loop) tickReign() {
	l.reviewHealth(time.Now(), true)
	l.tickStall()
}
