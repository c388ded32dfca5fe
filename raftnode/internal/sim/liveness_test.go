package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// These bound how long a sound, connected majority may take, from when it became one.
const (
	writeBound = 15 * timeout
	// changeBound is for a change of members, and for whatever else may have to wait for one.
	changeBound = 40 * timeout
	// expiryBound counts from the first write that succeeds, and includes the longest TTL.
	expiryBound = 15 * timeout
)

// conclude checks liveness, once the story's steps are over. It repairs a majority of the voters and
// the links between them, or else every host. All other faults stay as they are, for good.
func (w *world) conclude(c *caller) {
	w.ending, w.waiting = true, nil
	// No real network loses one kind of message for good, but some lose every large packet.
	w.lasting = slices.DeleteFunc(w.lasting, func(f *fault) bool {
		return f.Messages != "" && f.Messages != appendTraffic && f.Messages != snapshotTraffic
	})
	c.sticky, c.retries, c.For = false, 0, 0
	if !w.settings.FaultsStay || w.raft.lastElected == nil {
		w.repair(w.hosts...)
	}
	c.await("writes", writeBound, c.keepTrying(func(c *caller) error { return c.write("last", []byte(c.name)) }))
	c.await("expiry", expiryBound, func() bool { return w.model.live == 0 })
	if slices.ContainsFunc(w.hosts, func(h *host) bool { return !h.sound }) {
		if len(w.lasting) > 0 {
			w.count(faultsStayed)
		}
		c.keepOnlySoundHosts()
	} else {
		c.awaitGoal()
	}
	c.checkMembers()
	w.ended = true
}

func (w *world) repair(hosts ...*host) {
	w.note("repair", "%v", hosts)
	for _, h := range hosts {
		h.sound = true
	}
	w.reconcile()
}

// repairQuorum repairs as few hosts as make a quorum of config. It reports whether it had to
// repair any. If lost disks leave no quorum, it ends the run.
func (c *caller) repairQuorum(config rsm.Configuration) (repaired bool) {
	w := c.w
	sound := func(seat rsm.Seat) bool { return w.members.intact(seat) && w.members.seats[seat].host.sound }
	for _, half := range [][]rsm.Seat{config.Voters, config.Outgoing} {
		if len(half) == 0 || isMajority(half, sound) {
			continue
		}
		for _, seat := range shuffled(c.dice, half) {
			if h := w.members.seats[seat].host; !isMajority(half, sound) && w.members.intact(seat) && !h.sound {
				// A twin may hold the newer seat of the same member.
				w.repair(w.hostsThat(func(other *host) bool { return other.member == h.member })...)
				repaired = true
			}
		}
		if !isMajority(half, sound) {
			w.count(quorumLost)
			w.ended = true
			c.block()
		}
	}
	return repaired
}

// await waits until a condition holds. The bound starts again whenever more hosts have to be
// repaired, because a change of voters has left the sound ones without a quorum.
func (c *caller) await(what string, bound time.Duration, holds func() bool) {
	w := c.w
	for began, pause := w.now, 5*ms; ; pause = min(2*pause, timeout/10) {
		if c.repairQuorum(w.raft.config(w.raft.commit())) {
			began = w.now
		}
		if holds() {
			return
		}
		if w.now-began > bound {
			if !c.repairOlderQuorums() {
				w.violate("liveness of "+what, "%v have passed in vain%s", bound, w.describeHosts())
			}
			began = w.now
		}
		c.sleep(pause)
	}
}

// repairOlderQuorums repairs a quorum of the configuration that each sound voter uses. Raft takes
// up a configuration when it applies it, so a voter that is behind may still need the votes of an older one.
func (c *caller) repairOlderQuorums() (repaired bool) {
	w := c.w
	latest := w.raft.config(w.raft.commit())
	for _, h := range w.hosts {
		if r := h.replica(); r != nil && h.sound && latest.Votes(r.seat) && r.status.Leader == 0 {
			repaired = c.repairQuorum(r.witness.config) || repaired
		}
	}
	return repaired
}

// keepTrying returns a condition that holds once an attempt has succeeded. While it is polled, it
// starts an attempt every so often, through a sound host that knows a leader.
func (c *caller) keepTrying(attempt func(*caller) error) func() bool {
	succeeded, next := false, c.w.now
	return func() bool {
		h := c.w.anyHost(c.dice, func(h *host) bool { return h.sound && h.replica() != nil && h.replica().status.Leader != 0 })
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

// keepOnlySoundHosts asks for the sound hosts to be the only members, and waits until they are. It
// asks again if a request that was still on its way has changed the goal since.
func (c *caller) keepOnlySoundHosts() {
	var names []string
	for _, h := range c.w.hosts {
		if h.sound && !slices.Contains(names, h.member) {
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
		c.await("a change to the sound members", changeBound, func() bool {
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

// checkMembers checks that each member serves a write and a read, has answered every call, and
// has the model's state. A sound host that is no member must know that.
func (c *caller) checkMembers() {
	w := c.w
	for _, h := range w.hosts {
		if !h.sound || h.replica() == nil {
			continue
		}
		c.await("every call on a member", changeBound, func() bool {
			r := h.replica()
			return r == nil || len(r.calls)+len(r.readers) == 0 && r.status.Leader != 0 && r.directory.state.applied.Index > 0
		})
	}
	if h := w.anyHost(c.dice, func(h *host) bool { return h.sound && h.replica() != nil }); h != nil {
		served := false
		c.fork(func(c *caller) {
			c.server, c.sticky = h, true
			_ = c.write("last", nil)
			_, _ = c.read("last")
			served = true
		})
		c.await("a write and a read on a member", writeBound, func() bool { return served })
	}
	for _, h := range w.hosts {
		if r := h.replica(); r != nil {
			w.model.audit(r)
		}
	}
}

func (w *world) describeHosts() string {
	var b strings.Builder
	for _, h := range w.hostsThat(func(h *host) bool { return h.deployed }) {
		fmt.Fprintf(&b, "\n  %v (sound: %t): ", h, h.sound)
		switch p, r := h.process, h.replica(); {
		case r != nil:
			fmt.Fprintf(&b, "seat %d, term %d, leader %d, applied %d of %d, %d calls waiting, %+v",
				r.seat, r.status.Term, r.status.Leader, r.directory.state.applied.Index, r.status.Commit, len(r.calls)+len(r.readers), r.witness.config)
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
