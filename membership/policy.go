package membership

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Policy lets the cluster look after its own membership. It is only another
// caller of operations, and leaves the voters alone while anyone else's
// operation runs. The zero Policy does nothing.
type Policy struct {
	// Open admits any node that can connect, as a learner. It never brings
	// back a disk that was removed.
	Open bool
	// Voters, if not zero, is how many members have a vote, spread over
	// zones as evenly as can be. The rest stand by as learners.
	Voters int
	// DeadAfter, if not zero, is how long a voter may be silent before a
	// healthy learner takes its vote.
	DeadAfter time.Duration
	// RemoveAfter, if not zero, is how long a member may be silent before it
	// is removed. A voter is removed only if that leaves Voters of them, or
	// three if Voters is zero.
	RemoveAfter time.Duration
}

// fewestVoters is how far the removal of the dead may shrink a cluster whose
// policy does not say how many voters it should have.
const fewestVoters = 3

func (p Policy) check() error {
	switch {
	case p.Voters > maxVoters:
		return rsm.Errorf(rsm.ErrLimit, "the policy asks for %d voters, and the limit is %d", p.Voters, maxVoters)
	case p.Voters < 0 || p.DeadAfter < 0 || p.RemoveAfter < 0:
		return rsm.Errorf(rsm.ErrInvalid, "the policy's figures cannot be negative; zero switches a rule off")
	case p.RemoveAfter != 0 && p.RemoveAfter < p.DeadAfter:
		return rsm.Errorf(rsm.ErrInvalid, "the policy would remove a member after %v, before it counts as dead at %v; "+
			"make the first the longer", p.RemoveAfter, p.DeadAfter)
	}
	return nil
}

func (p Policy) encode() *wire.MembershipPolicy {
	return &wire.MembershipPolicy{
		Open: p.Open, Voters: uint32(p.Voters), DeadAfter: int64(p.DeadAfter), RemoveAfter: int64(p.RemoveAfter),
	}
}

func decodePolicy(w *wire.MembershipPolicy) Policy {
	return Policy{
		Open: w.GetOpen(), Voters: int(min(w.GetVoters(), math.MaxInt32)),
		DeadAfter: time.Duration(w.GetDeadAfter()), RemoveAfter: time.Duration(w.GetRemoveAfter()),
	}
}

// advise returns the request that the policy makes now, without its key, or
// nil. No silence shorter than grace means anything: a new leader has yet to
// hear from everyone.
func (s *state) advise(h rsm.Health, grace time.Duration) *wire.MembershipRequest {
	if s.policy == (Policy{}) || s.joint() || !quorate(s.configuration(), answering(h)) {
		return nil
	}
	undisturbed := !slices.ContainsFunc(s.running, func(op *operation) bool { return !op.byPolicy })
	if undisturbed {
		if r := s.reassignment(h, grace); r != nil {
			return r
		}
	}
	for _, m := range s.members {
		if !m.wanted() || !m.silentFor(s.policy.RemoveAfter, h, grace) || s.askedFor(m) {
			continue
		}
		lasting := s.count(func(o *member) bool { return o != m && o.votes() && o.goal.role == Voter })
		if !m.votes() && m.goal.role == Learner || undisturbed && lasting >= cmp.Or(s.policy.Voters, fewestVoters) {
			return &wire.MembershipRequest{
				Kind: kindRemove, Members: []*wire.MembershipRef{m.ref()},
				Reason: fmt.Sprintf("silent for more than %v", s.policy.RemoveAfter),
			}
		}
	}
	return nil
}

// askedFor reports whether an operation other than the policy's concerns m.
func (s *state) askedFor(m *member) bool {
	return slices.ContainsFunc(s.running, func(op *operation) bool { return !op.byPolicy && op.concerns(m.key) })
}

// silentFor reports whether limit is set, and none of m's seats has been heard
// from for that long.
func (m *member) silentFor(limit time.Duration, h rsm.Health, grace time.Duration) bool {
	return limit != 0 && m.seated() && !slices.ContainsFunc(m.seats, func(st seat) bool {
		p := h.Seats[st.id]
		return p.Answering || p.Silence < max(limit, grace)
	})
}

// contender is a member whose vote is the policy's to give or take.
type contender struct {
	*member
	zone                 string
	dead, healthy, leads bool
}

// reassignment returns the request that makes the goal's voters the ones that
// the policy would pick, or nil. It picks afresh each time, so a standby that
// dies on its way to a vote is simply passed over.
func (s *state) reassignment(h rsm.Health, grace time.Duration) *wire.MembershipRequest {
	if s.policy.Voters == 0 && s.policy.DeadAfter == 0 {
		return nil
	}
	var pool []*member
	var able []contender
	voting := 0
	for _, m := range s.members {
		// A change that someone else asked for is not the policy's to reverse.
		if !m.wanted() || !m.seated() || m.votes() != (m.goal.role == Voter) && !m.goal.byPolicy {
			continue
		}
		pool = append(pool, m)
		st := m.current()
		c := contender{member: m, dead: m.silentFor(s.policy.DeadAfter, h, grace), healthy: healthy(h)(st.id), leads: st.id == h.Leader}
		if s.policy.Voters != 0 {
			c.zone = st.zone
		}
		if m.votes() {
			voting++
		}
		if m.votes() || c.healthy && st.proven || m.goal.role == Voter && !m.silentFor(grace, h, grace) {
			able = append(able, c)
		}
	}
	elected := elect(able, cmp.Or(s.policy.Voters, voting))

	r := &wire.MembershipRequest{Kind: kindReassign, Reason: "to keep the voters as the policy asks"}
	differs := false
	for _, m := range pool {
		wanted, picked := m.goal.role == Voter, slices.Contains(elected, m)
		differs = differs || wanted != picked
		switch {
		case picked && (!wanted || !m.votes()):
			r.Members = append(r.Members, m.ref())
		case !picked && (wanted || m.votes()):
			r.Learners = append(r.Learners, m.ref())
		}
	}
	if !differs {
		return nil
	}
	return r
}

// elect picks up to n voters, one at a time: the living before the dead, then
// from the emptiest zone, then whoever makes for the least change.
func elect(able []contender, n int) []*member {
	var elected []*member
	inZone := map[string]int{}
	for len(elected) < n && len(able) > 0 {
		best := slices.MinFunc(able, func(a, b contender) int {
			return cmp.Or(
				prefer(!a.dead, !b.dead),
				cmp.Compare(inZone[a.zone], inZone[b.zone]),
				prefer(a.goal.role == Voter, b.goal.role == Voter),
				prefer(a.votes(), b.votes()),
				prefer(a.healthy, b.healthy),
				prefer(a.leads, b.leads),
			)
		})
		elected = append(elected, best.member)
		inZone[best.zone]++
		able = slices.DeleteFunc(able, func(c contender) bool { return c == best })
	}
	return elected
}

// prefer orders true before false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
