package protocol

import (
	"cmp"
	"math"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Policy has the fields of membership.Policy, which documents them. Each converts to the other.
type Policy struct {
	Open                                   bool
	Voters                                 int
	DeadAfter, RemoveAfter                 time.Duration
	LeaderMembers, LeaderZones, LastResort string
}

// maxListBytes limits each of a policy's lists.
const maxListBytes = 4 << 10

// Check refuses a policy that is past a limit or contradicts itself.
func (p Policy) Check() error {
	switch {
	case p.Voters > MaxVoters:
		return rsm.Errorf(rsm.ErrLimit, "the policy asks for %d voters, and the limit is %d", p.Voters, MaxVoters)
	case p.Voters < 0 || p.DeadAfter < 0 || p.RemoveAfter < 0:
		return rsm.Errorf(rsm.ErrInvalid, "the policy's numbers cannot be negative; zero switches a rule off")
	case p.RemoveAfter != 0 && p.RemoveAfter < p.DeadAfter:
		return rsm.Errorf(rsm.ErrInvalid, "the policy would remove a member after %v, before it counts as dead at %v; "+
			"make RemoveAfter at least as long as DeadAfter", p.RemoveAfter, p.DeadAfter)
	}
	return cmp.Or(
		CheckText("the list of preferred members", p.LeaderMembers, maxListBytes),
		CheckText("the list of preferred zones", p.LeaderZones, maxListBytes),
		CheckText("the list of last resorts", p.LastResort, maxListBytes),
	)
}

// Encode returns the policy as it is sent and stored.
func (p Policy) Encode() *wire.MembershipPolicy {
	return &wire.MembershipPolicy{
		Open: p.Open, Voters: uint32(p.Voters), DeadAfter: int64(p.DeadAfter), RemoveAfter: int64(p.RemoveAfter),
		LeaderMembers: p.LeaderMembers, LeaderZones: p.LeaderZones, LastResort: p.LastResort,
	}
}

// DecodePolicy is the inverse of [Policy.Encode].
func DecodePolicy(w *wire.MembershipPolicy) Policy {
	return Policy{
		Open: w.GetOpen(), Voters: int(min(w.GetVoters(), math.MaxInt32)),
		DeadAfter: time.Duration(w.GetDeadAfter()), RemoveAfter: time.Duration(w.GetRemoveAfter()),
		LeaderMembers: w.GetLeaderMembers(), LeaderZones: w.GetLeaderZones(), LastResort: w.GetLastResort(),
	}
}

// ErrPolicyChanged rejects a compare-and-swap of the policy that lost a race.
var ErrPolicyChanged = rsm.NewError("membership.policy-changed", "the policy has changed since it was read")
