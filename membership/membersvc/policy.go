package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// fewestVoters is how far the removal of the dead may shrink a cluster whose
// policy does not say how many voters it should have.
const fewestVoters = 3

// advise returns the request that the policy makes now, without its key, or
// nil. No silence shorter than grace means anything: a new leader has yet to
// hear from everyone.
func (s *state) advise(h rsm.Health, grace time.Duration) *wire.MembershipRequest {
	if s.policy == (protocol.Policy{}) || s.joint() || !quorate(s.configuration(), answering(h)) {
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
		lasting := s.count(func(o *member) bool { return o != m && o.votes() && o.goal.role == voter })
		if !m.votes() && m.goal.role == learner || undisturbed && lasting >= cmp.Or(s.policy.Voters, fewestVoters) {
			return &wire.MembershipRequest{
				Kind: wire.MembershipRequest_REMOVE, Members: []*wire.MembershipRef{m.ref()},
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
		if !m.wanted() || !m.seated() || m.votes() != (m.goal.role == voter) && !m.goal.byPolicy {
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
		if m.votes() || c.healthy && st.proven || m.goal.role == voter && !m.silentFor(grace, h, grace) {
			able = append(able, c)
		}
	}
	elected := elect(able, cmp.Or(s.policy.Voters, voting))

	r := &wire.MembershipRequest{Kind: wire.MembershipRequest_REASSIGN, Reason: "to keep the voters as the policy asks"}
	differs := false
	for _, m := range pool {
		wanted, picked := m.goal.role == voter, slices.Contains(elected, m)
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
				prefer(a.goal.role == voter, b.goal.role == voter),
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
