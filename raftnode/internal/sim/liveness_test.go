package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// These bound how long a repaired, connected majority may take, from when it became one.
const (
	writeBound = 15 * timeout
	// usualWriteBound may be exceeded now and then, since split votes can follow one another.
	usualWriteBound = 5 * timeout
	// changeBound is for a change of members, and for whatever else may have to wait for one.
	changeBound = 40 * timeout
	// expiryBound counts from the first write that succeeds, and includes the longest TTL.
	expiryBound = 15 * timeout
)

// conclude checks liveness, once the story's steps are over. It repairs a majority of the voters and
// the links between them, or else every host. All other faults stay as they are, for good.
func (w *world) conclude(c *caller) {
	w.ending, w.result.missed, w.waiting = true, w.waiting, nil
	w.lasting = slices.DeleteFunc(w.lasting, func(f *fault) bool { return !f.canStay() })
	c.sticky, c.retries, c.For, c.final = false, 0, 0, true
	if !w.settings.FaultsStay || w.raft.lastElected == nil {
		w.repair(w.hosts...)
	}
	if c.await("writes", writeBound, c.keepTrying(func(c *caller) error { return c.write("last", []byte(c.name)) })) > usualWriteBound {
		w.count(slowRecovery)
	}
	// A renewal with no deadline is repeated for as long as snapshots hide its outcome from a slow node.
	renewedStill := w.now + expiryBound - timeout
	c.await("expiry", expiryBound, func() bool { return w.model.live == 0 || w.now > renewedStill && !w.model.anyLeaseDue() })
	if slices.ContainsFunc(w.hosts, func(h *host) bool { return !h.repaired }) {
		if w.impaired() {
			w.count(faultsStayed)
		}
		c.keepOnlyRepairedHosts()
	} else {
		c.awaitGoal()
	}
	c.checkMembers()
	c.checkLeasesAndLock()
	c.checkTrimming()
	c.checkPlacement()
	w.ended = true
}

// impaired reports whether the faults in force affect any deployed host, or any route between two.
func (w *world) impaired() bool {
	deployed := w.hostsThat(func(h *host) bool { return h.deployed })
	return slices.ContainsFunc(deployed, func(h *host) bool {
		return h.impairments != impairments{} || slices.ContainsFunc(deployed, func(to *host) bool { return *w.network.route(h, to) != route{} })
	})
}

// canStay reports whether a fault may last for good. No real network keeps losing or delaying
// one kind of message on a stream, though snapshots have a connection of their own. The fault model
// in docs/reliability.md leaves out a long delay that never ends.
func (f *fault) canStay() bool {
	return (f.Messages == "" || f.Messages == snapshotTraffic) && (f.Do != "delay" || f.By <= timeout/5)
}

func (w *world) repair(hosts ...*host) {
	w.note("repair", "%v", hosts)
	for _, h := range hosts {
		h.repaired = true
		if r := h.replica(); r != nil {
			for _, p := range r.mesh.peers {
				w.drained = max(w.drained, p.control.sentBy, p.data.sentBy)
			}
		}
	}
	w.reconcile()
}

// repairQuorum repairs as few hosts as make a quorum of config. It reports whether it had to
// repair any. If lost disks leave no quorum, it ends the run.
func (c *caller) repairQuorum(config rsm.Configuration) (repaired bool) {
	w := c.w
	usable := func(seat rsm.Seat) bool { return w.members.intact(seat) && w.members.seats[seat].host.repaired }
	for _, half := range [][]rsm.Seat{config.Voters, config.Outgoing} {
		if len(half) == 0 || isMajority(half, usable) {
			continue
		}
		for _, seat := range shuffled(c.dice, half) {
			if h := w.members.seats[seat].host; !isMajority(half, usable) && w.members.intact(seat) && !h.repaired {
				// A twin may hold the newer seat of the same member.
				w.repair(w.hostsThat(func(other *host) bool { return other.member == h.member })...)
				repaired = true
			}
		}
		if !isMajority(half, usable) {
			w.count(quorumLost)
			w.ended = true
			c.block()
		}
	}
	return repaired
}

// await waits until a condition holds, and returns how much of the bound it used. The bound starts again whenever more hosts have to be
// repaired, because a change of voters has left the repaired ones without a quorum, and whenever an
// operator has had to act.
func (c *caller) await(what string, bound time.Duration, holds func() bool) time.Duration {
	w := c.w
	for began, pause := w.now, 5*ms; ; pause = min(2*pause, timeout/10) {
		if c.repairQuorum(w.raft.config(w.raft.commit())) {
			began = w.now
		}
		if holds() {
			return w.now - max(began, w.drained)
		}
		if w.now-began > 3*timeout && c.attend() {
			began = w.now
		}
		if w.now-max(began, w.drained) > bound {
			if !c.repairOlderQuorums() && !c.repairLeaderWithNoSuccessor() {
				w.violate("liveness of "+what, "%v have passed in vain%s", bound, w.describeHosts())
			}
			began = w.now
		}
		c.sleep(pause)
	}
}

// repairOlderQuorums repairs a quorum of the configuration that each repaired voter uses. Raft takes
// up a configuration when it applies it, so a voter that is behind may still need the votes of an older one.
func (c *caller) repairOlderQuorums() (repaired bool) {
	w := c.w
	latest := w.raft.config(w.raft.commit())
	for _, h := range w.hosts {
		if r := h.replica(); r != nil && h.repaired && latest.Votes(r.seat) && (r.status.Leader == 0 || r.status.Leader == r.seat) && !w.canLearnCommit(r) {
			repaired = c.repairQuorum(r.record.config) || repaired
		}
	}
	return repaired
}

// canLearnCommit reports whether a repaired host knows of a later commit, of an entry that r has.
func (w *world) canLearnCommit(r *replica) bool {
	return slices.ContainsFunc(w.hosts, func(h *host) bool {
		o := h.replica()
		return h.repaired && o != nil && o.status.Commit > r.status.Commit && r.record.config.Votes(o.seat) &&
			r.directory.synced.covers(core.EntryID{Index: o.status.Commit, Term: w.raft.committed[o.status.Commit]})
	})
}

// repairLeaderWithNoSuccessor repairs the leader if every voter that it finds healthy is to leave. It then
// has nobody to hand over to, so a member that reaches everyone but the leader cannot catch up.
func (c *caller) repairLeaderWithNoSuccessor() (repaired bool) {
	roster, _ := c.w.settled()
	if roster == nil || c.w.raft.lastElected.repaired {
		return false
	}
	for _, m := range roster.Members {
		if m.Role == membership.Voter && m.Healthy && slices.ContainsFunc(roster.Goal, func(t membership.Target) bool { return t.Name == m.Name && t.Role == m.Role }) {
			return false
		}
	}
	c.w.repair(c.w.raft.lastElected)
	return true
}

// keepTrying returns a condition that holds once an attempt has succeeded. While it is polled, it
// starts an attempt every so often, through a repaired host that knows a leader. If any hosts are
// given, it uses only those.
func (c *caller) keepTrying(attempt func(*caller) error, through ...*host) func() bool {
	succeeded, next := false, c.w.now
	return func() bool {
		h := c.w.anyHost(c.dice, func(h *host) bool {
			return h.repaired && h.replica() != nil && h.replica().status.Leader != 0 && (through == nil || slices.Contains(through, h))
		})
		if !succeeded && h != nil && c.w.now >= next {
			next = c.w.now + timeout/2
			c.fork(func(c *caller) {
				c.server, c.sticky, c.retries = h, true, 0
				succeeded = attempt(c) == nil || succeeded
			})
		}
		return succeeded
	}
}

// switchPolicyOff keeps the policy from changing the goal any further.
func (c *caller) switchPolicyOff() {
	if c.w.operator.setPolicy {
		c.await("a change of policy", writeBound, c.keepTrying(func(c *caller) error { return c.members().SetPolicy(c.ctx, membership.Policy{}) }))
	}
}

// keepOnlyRepairedHosts asks for the repaired hosts, and perhaps a new one, to be the only members, and
// waits until they are. It asks again if a request that was still on its way has changed the goal since.
func (c *caller) keepOnlyRepairedHosts() {
	if spare := c.w.hosts[len(c.w.hosts)-2]; !spare.deployed && c.oneIn(3) {
		spare.deployed = true
		c.w.repair(spare)
	}
	var names []string
	for _, h := range c.w.hosts {
		if h.repaired && !slices.Contains(names, h.member) {
			names = append(names, h.member)
		}
	}
	slices.Sort(names)
	for done := false; !done; {
		c.switchPolicyOff()
		key := c.w.operator.nextKey()
		c.await("a request for members", writeBound, c.keepTrying(func(c *caller) error {
			_, err := c.members().Set(c.ctx, names, nil, key)
			c.report(err, "set %v", names)
			return err
		}))
		c.await("a change to the repaired members", changeBound, func() bool {
			roster, settled := c.w.settled()
			asked := roster == nil || slices.EqualFunc(slices.DeleteFunc(roster.Goal, func(t membership.Target) bool { return t.Role == 0 }), names,
				func(t membership.Target, name string) bool {
					return strings.EqualFold(t.Name, name) && t.Role == membership.Voter
				})
			done = asked && settled
			return done || !asked
		})
	}
}

// awaitGoal waits until the roster is whatever was last asked for.
func (c *caller) awaitGoal() {
	c.switchPolicyOff()
	c.await("operations", changeBound, func() bool {
		_, settled := c.w.settled()
		return settled
	})
}

// leader returns the replica that was elected last, if it still leads.
func (w *world) leader() *replica {
	if r := w.raft.lastElected.replica(); r != nil && r.status.Leader == r.seat {
		return r
	}
	return nil
}

// settled returns the leader's roster, or nil. It reports whether no operation is running, and every
// member is healthy, has its role, and is listed at its address.
func (w *world) settled() (_ *membership.Roster, settled bool) {
	r := w.leader()
	if r == nil || r.directory.state.applied.Index < w.raft.commit() {
		return nil, false
	}
	running := r.process.roster().Running(r.process.health)
	for _, op := range running {
		if op.WaitingFor == "" {
			w.violate("an operation says what it is waiting for", "%v reports %+v", r.host, op)
		}
	}
	roster, err := r.listServers()
	w.must(err)
	return &roster, len(running) == 0 && !roster.Joint && slices.EqualFunc(roster.Members, roster.Goal, func(m membership.Member, want membership.Target) bool {
		return m.Name == want.Name && m.Role == want.Role && m.Healthy && !m.ChangingDisk &&
			slices.ContainsFunc(w.hosts, func(h *host) bool { return h.address == m.Address && h.member == strings.ToLower(m.Name) })
	})
}

// checkMembers checks that each repaired member serves a write and a read, answers every call that it
// has taken, and has the model's state. A repaired host that is no member must come to know that.
func (c *caller) checkMembers() {
	var waiting []func() bool
	for _, h := range c.w.hostsThat(func(h *host) bool { return h.repaired && h.replica() != nil }) {
		served := c.keepTrying(func(c *caller) error {
			_, err := c.read("last")
			return cmp.Or(err, c.write("last", nil))
		}, h)
		waiting = append(waiting, func() bool {
			r := h.replica()
			return r == nil || served() && len(r.calls)+len(r.readers) == 0
		})
	}
	c.await("every call on a member", changeBound, func() bool {
		waiting = slices.DeleteFunc(waiting, func(done func() bool) bool { return done() })
		return len(waiting) == 0
	})
	for _, h := range c.w.hosts {
		if r := h.replica(); r != nil {
			c.w.model.audit(r)
		}
	}
}

// checkLeasesAndLock checks, in a story that has used them, that a cluster which has recovered ends
// a lease promptly, and passes its lock from one waiter to the next.
func (c *caller) checkLeasesAndLock() {
	w := c.w
	if len(w.model.leases) == 0 {
		return
	}
	if held, err := c.grant(); err == nil {
		l, term := w.model.leases[held.ID-1], w.raft.lastTerm
		c.await("expiry", expiryBound, func() bool { return l.ended != 0 })
		if late := w.commands.positions[l.ended-1].time.Sub(l.deadline); late > promptly && term == w.raft.lastTerm && w.settings.quick() {
			w.violate("a lease ends promptly", "lease %v ends %v after its deadline", held.ID, late)
		}
	}
	if len(w.lock.holders) > 0 {
		c.By = writeBound
		held, term := len(w.lock.holders), w.raft.lastTerm
		c.fork((*caller).takeTurn)
		c.fork((*caller).takeTurn)
		// A request that was long on its way may yet remove the host that one of them uses.
		version := w.members.version()
		c.await("a lock", writeBound, func() bool {
			return len(w.lock.holders) >= held+2 || term != w.raft.lastTerm || version != w.members.version()
		})
	}
}

// promptly is how late a lease may end, if nothing else is slow.
const promptly = 100 * ms

// quick reports whether the network, the disks and the processes usually take no more than a millisecond.
func (s settings) quick() bool {
	return max(s.Network.Usual, s.Disk.Usual, s.Applier.Usual, s.Scheduler.Usual) <= ms && !s.SlowCommands
}

func (w *world) describeHosts() string {
	var b strings.Builder
	for _, h := range w.hostsThat(func(h *host) bool { return h.deployed }) {
		fmt.Fprintf(&b, "\n  %v (repaired: %t): ", h, h.repaired)
		switch p, r := h.process, h.replica(); {
		case r != nil:
			fmt.Fprintf(&b, "seat %d, term %d, leader %d, applied %d of %d, %d calls waiting, %+v",
				r.seat, r.status.Term, r.status.Leader, r.directory.state.applied.Index, r.status.Commit, len(r.calls)+len(r.readers), r.record.config)
			if r.status.Leader == r.seat {
				for _, op := range p.roster().Running(p.health) {
					fmt.Fprintf(&b, "\n    %s waits for %s", op.Request, op.WaitingFor)
				}
			}
		case p != nil && p.enroller != nil:
			b.WriteString("waiting for " + p.enroller.fsm.Report().Waiting)
		default:
			b.WriteString("down")
		}
	}
	return b.String()
}
