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

// fewestVoters is the fewest voters that the policy leaves when it removes a silent voter, if
// Policy.Voters is zero.
const fewestVoters = 3

// advise returns the request that the membership policy calls for now, or nil. The caller must set
// the request's Key. A member's silence is ignored while it is shorter than grace, because a new
// leader has not yet heard from every member.
func (s *state) advise(h rsm.Health, grace time.Duration) *wire.MembershipRequest {
	if s.policy == (protocol.Policy{}) || s.joint() || !s.configuration().Quorum(answering(h)) {
		return nil
	}
	onlyPolicyRuns := !slices.ContainsFunc(s.running, func(op *operation) bool { return !op.byPolicy && !s.onlyAddsLearner(op) })
	if onlyPolicyRuns {
		if r := s.reassignment(h, grace); r != nil {
			return r
		}
	}
	for _, m := range s.members {
		if !m.wanted() || !m.silentFor(s.policy.RemoveAfter, h, grace) || s.askedFor(m) {
			continue
		}
		otherVoters := count(s.members, func(o *member) bool { return o != m && o.votes() && o.goal.role == voter })
		if !m.votes() && m.goal.role == learner || onlyPolicyRuns && otherVoters >= cmp.Or(s.policy.Voters, fewestVoters) {
			return &wire.MembershipRequest{
				Kind: wire.MembershipRequest_REMOVE, Members: []*wire.MembershipRef{m.ref()},
				Reason: fmt.Sprintf("silent for more than %v", s.policy.RemoveAfter),
			}
		}
	}
	return nil
}

// onlyAddsLearner reports whether op adds a learner that has yet to arrive. No change of voters can
// conflict with that, and it runs for as long as the newcomer stays away.
func (s *state) onlyAddsLearner(op *operation) bool {
	return op.kind == wire.MembershipRequest_ADD_LEARNER && !slices.ContainsFunc(op.wants, func(w want) bool {
		return w.role != learner || s.member(w.key).arrived(learner)
	})
}

// askedFor reports whether m is the subject of a running operation that a caller started, as
// opposed to the policy.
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

// eligible is a member that the policy may pick as a voter.
type eligible struct {
	*member
	zone                 string
	dead, healthy, leads bool
	// priority is the member's priority as the leader. StandIn says that the policy gave it its vote,
	// while the other voters are the callers' choice.
	priority rsm.Priority
	standIn  bool
}

// reassignment returns the request that changes the goal's voters to those that the policy picks,
// or nil if they are the same. It picks from scratch each time, so a learner that dies before its
// promotion is replaced by another.
func (s *state) reassignment(h rsm.Health, grace time.Duration) *wire.MembershipRequest {
	if s.policy.Voters == 0 && s.policy.DeadAfter == 0 {
		return nil
	}
	var pool []*member
	var able []eligible
	voting, priorities := 0, s.priorities()
	for _, m := range s.members {
		// The policy does not reverse a change of vote that a caller asked for.
		if !m.wanted() || !m.seated() || m.votes() != (m.goal.role == voter) && !m.goal.byPolicy {
			continue
		}
		pool = append(pool, m)
		st := m.current()
		c := eligible{member: m, dead: m.silentFor(s.policy.DeadAfter, h, grace), healthy: healthy(h)(st.id), leads: st.id == h.Leader}
		if s.policy.Voters != 0 {
			c.zone = st.zone
		} else {
			c.standIn = m.votes() && m.goal.byPolicy
		}
		if c.priority = priorities[st.id]; s.policy.Voters == 0 && !m.votes() && !m.goal.byPolicy {
			c.priority = rsm.LastResort // A caller made it a learner, and the preference does not reverse that.
		}
		if m.votes() {
			voting++
		}
		if m.votes() || c.healthy && st.proven || m.goal.role == voter && !m.silentFor(grace, h, grace) {
			able = append(able, c)
		}
	}
	chosen := pickVoters(able, cmp.Or(s.policy.Voters, voting))

	r := &wire.MembershipRequest{Kind: wire.MembershipRequest_REASSIGN, Reason: "to keep the voters as the policy asks"}
	differs := false
	for _, m := range pool {
		wanted, picked := m.goal.role == voter, slices.Contains(chosen, m)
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

// pickVoters picks up to n voters, one at a time. It prefers members that are not dead, then the
// zone with the fewest picks, then whichever member needs the least change. The first pick goes by
// priority before that, so that the member which should lead has a vote.
func pickVoters(able []eligible, n int) (chosen []*member) {
	inZone, rank := map[string]int{}, map[bool]int{true: 0, false: 1}
	cost := func(c eligible) []int {
		if len(chosen) > 0 {
			c.priority = 0
		}
		return []int{
			rank[!c.dead], -int(c.priority), inZone[c.zone], rank[c.goal.role == voter], rank[c.votes()], rank[c.healthy], rank[!c.standIn], rank[c.leads],
		}
	}
	for len(chosen) < n && len(able) > 0 {
		best := slices.MinFunc(able, func(a, b eligible) int { return slices.Compare(cost(a), cost(b)) })
		chosen = append(chosen, best.member)
		inZone[best.zone]++
		able = slices.DeleteFunc(able, func(c eligible) bool { return c == best })
	}
	return chosen
}
