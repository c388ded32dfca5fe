package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// step is what the leader does next: a leadership transfer, a change of learners, the entry into a
// joint configuration, or the exit from one. Any step but a transfer may also mark seats as proven.
// Some steps do nothing else.
type step struct {
	// transferTo has the voters that are suitable as the next leader.
	transferTo []rsm.Seat

	add, drop       []rsm.Seat
	promote, demote []rsm.Seat
	leave           bool
	prove           []rsm.Seat
}

func (p step) changesVoters() bool { return len(p.promote)+len(p.demote) > 0 }

func (p step) changesRoster() bool {
	return p.changesVoters() || p.leave || len(p.add)+len(p.drop) > 0
}

func (p step) idle() bool { return !p.changesRoster() && len(p.transferTo)+len(p.prove) == 0 }

// encode returns the command for a step that was planned on s.
func (p step) encode(s *state, unixTime int64) *wire.MembershipStep {
	return &wire.MembershipStep{
		Version: s.version, Revision: s.revision, UnixTime: unixTime,
		Add: convert[uint64](p.add), Drop: convert[uint64](p.drop),
		Promote: convert[uint64](p.promote), Demote: convert[uint64](p.demote),
		Leave: p.leave, Prove: convert[uint64](p.prove),
	}
}

func decodeStep(w *wire.MembershipStep) step {
	return step{
		add: convert[rsm.Seat](w.GetAdd()), drop: convert[rsm.Seat](w.GetDrop()),
		promote: convert[rsm.Seat](w.GetPromote()), demote: convert[rsm.Seat](w.GetDemote()),
		leave: w.GetLeave(), prove: convert[rsm.Seat](w.GetProve()),
	}
}

func convert[To, From ~uint64](from []From) []To {
	to := make([]To, len(from))
	for i, n := range from {
		to[i] = To(n)
	}
	return to
}

// checkCurrent rejects a step if the roster has changed since it was planned, or if the goal has
// changed for a member that it promotes, demotes or drops. Edits for other names do not matter, so
// that a stream of operations cannot starve the planner.
func (s *state) checkCurrent(w *wire.MembershipStep) error {
	if w.GetVersion() != s.version {
		return rsm.Errorf(errStale, "the step was planned on version %d of the roster, which is now at %d", w.GetVersion(), s.version)
	}
	for _, id := range slices.Concat(w.GetPromote(), w.GetDemote(), w.GetDrop()) {
		if m, _ := s.seat(rsm.Seat(id)); m == nil || m.goal.edited > w.GetRevision() {
			return rsm.Errorf(errStale, "the goal for seat %d has changed since the step was planned", id)
		}
	}
	return nil
}

// advance applies a step that was planned on this version of the roster.
func (e *edit) advance(p step, unixTime int64) {
	for _, st := range e.seats() {
		if p.changesVoters() || p.leave {
			st.outgoing = !p.leave && st.role == voter
		}
		switch {
		case slices.Contains(p.add, st.id):
			st.role, st.since = learner, e.index
		case slices.Contains(p.promote, st.id):
			st.role, st.since, st.proven = voter, e.index, false
		case slices.Contains(p.demote, st.id):
			// A demoted seat counts as proven at once, without applying this entry. Otherwise the
			// demotion of a dead voter would never be done.
			st.role, st.proven = learner, true
		case slices.Contains(p.prove, st.id):
			st.proven = true
		}
	}
	for _, id := range p.drop {
		m, _ := e.seat(id)
		e.removeSeat(m, id, unixTime)
	}
	if p.changesRoster() {
		e.version++
	}
	e.settle()
}
