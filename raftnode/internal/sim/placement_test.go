package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/versions"
)

const (
	// secondHoldDown is how long a preferred member must be healthy before it gets leadership again,
	// less an allowance for fast clocks.
	secondHoldDown = 10 * timeout * 98 / 100
	noFlapping     = "leadership does not flap"
)

func (h *host) zone() string { return []string{"east", "west", "far"}[h.index%3] }

// protocolIsLatest waits for a leader, and reports whether the cluster is at the latest protocol. Until
// then a node would hold back a command that needs it.
func (c *caller) protocolIsLatest() bool {
	for ; c.w.raft.lastElected == nil || c.w.leader() == nil; c.sleep(timeout / 50) {
		if c.finishing() {
			return false
		}
	}
	gate, _ := c.w.leader().process.services[rsm.Core].(*versions.Gate)
	return gate.Applied().GetProtocol() == wire.Protocol
}

// preferLeader sets the policy's rules for the leader, and keeps its others.
func (c *caller) preferLeader() {
	w := c.w
	if !c.protocolIsLatest() {
		return
	}
	hosts := shuffled(c.dice, w.hosts[:max(w.settings.Founders, 3)])
	members := pick(c.dice, "", hosts[0].name, strings.ToUpper(hosts[0].name+", "+hosts[1].name))
	zones, lastResort := pick(c.dice, "", "east", "West,far"), pick(c.dice, "", hosts[2].name, hosts[2].name)
	w.operator.prefers = true
	c.report(c.prefer(members, zones, lastResort), "prefer %q, then the zones %q, and lastly %q", members, zones, lastResort)
}

func (c *caller) prefer(members, zones, lastResort string) error {
	_, err := c.members().UpdatePolicy(c.ctx, func(p *membership.Policy) {
		p.LeaderMembers, p.LeaderZones, p.LastResort = members, zones, lastResort
	})
	return err
}

// checkPlacement checks, in some of the stories that have preferred a leader and repaired every host,
// that leadership moves to a newly preferred follower and stays there. If it is then taken away, it
// must return, and no sooner than the hold-down allows. A network that loses messages is left out,
// since no member need stay healthy in it.
func (c *caller) checkPlacement() {
	w := c.w
	roster, settled := w.settled()
	if !w.operator.prefers || !settled || w.settings.Loss > 0 || w.settings.QueueLength > 0 || w.impaired() || !c.oneIn(2) {
		return
	}
	first, voters := w.raft.lastElected, w.raft.config(w.raft.commit()).Voters
	wanted := w.anyHost(c.dice, func(h *host) bool {
		return h != first && h.replica() != nil && slices.Contains(voters, h.replica().seat)
	})
	// The list differs from any that a story sets, so the hold-down starts from the first.
	if wanted == nil || c.prefer(wanted.member+",", "", "") != nil {
		return
	}
	// A request that was long on its way may yet change the members or the policy.
	policies := w.members.policies
	overtaken := func() bool {
		return w.members.version() != roster.Version || w.members.policies != policies || len(w.members.roster.Running(rsm.Health{})) > 0
	}
	leads := func() bool { return overtaken() || w.leader() != nil && w.leader().host == wanted }
	term := w.raft.lastTerm
	c.await("the preferred leader", writeBound, leads)
	if overtaken() || w.raft.lastTerm != term+1 {
		return
	}
	if c.sleep(2 * timeout); !overtaken() && w.raft.lastTerm != term+1 {
		w.violate(noFlapping, "%v, which is preferred, lost leadership with no fault", wanted)
	}
	w.count(leaderPlaced)

	began := w.now
	if c.oneIn(2) && c.members().Transfer(c.ctx, first.member) == nil {
		c.await("the preferred leader's return", 2*writeBound, func() bool { return w.raft.lastTerm > term+2 && leads() || overtaken() })
		if took := w.now - began; !overtaken() && took < secondHoldDown {
			w.violate(noFlapping, "%v leads again after only %v", wanted, took.Round(time.Millisecond))
		}
	}
}
