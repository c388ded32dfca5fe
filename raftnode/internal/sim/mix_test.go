package sim

import (
	"cmp"
	"slices"
	"time"
)

// The kinds of step that a mix is drawn from. One that is listed several times is drawn more often.
var (
	anyFaults = []action{
		"cut the power", "cut the power", "cut the power", "kill", "kill", "shut down", "black out", "pause", "pause",
		"wipe", "wipe", "damage", "damage", "hang the disk", "hang the disk", "slow the disk", "fill the disk", "stall the applier", "stall the applier",
		"isolate", "isolate", "isolate", "split", "cut", "cut one way", "deafen", "mute", "delay", "narrow", "drop large packets", "reset",
		"drop", "drop", "hold back", "hold back", "hold back", "move", "swap addresses", "start a twin",
	}
	// deposing faults cause an election if they strike the leader, and hindering ones make a follower fall behind.
	deposing  = []action{"isolate", "isolate", "isolate", "split", "split", "deafen", "kill", "kill", "cut the power", "shut down"}
	hindering = []action{"hang the disk", "hang the disk", "slow the disk", "stall the applier", "stall the applier", "deafen", "cut", "pause", "delay", "drop", "hold back"}
	// These leave a host running, and in touch with some others.
	ofHost  = []action{"hang the disk", "hang the disk", "slow the disk", "stall the applier"}
	ofLinks = []action{"cut", "cut", "cut one way", "split", "narrow", "delay", "drop large packets"}

	anyRequests = []action{"add", "add a learner", "remove", "promote", "demote", "replace", "replace", "set", "set", "set", "cancel", "transfer", "set the policy"}
	anyWrites   = []action{"put", "put", "put", "put large", "swap", "delete", "transact", "transact", "trim", "propose", "propose", "propose bulk", "propose once", "propose once", "propose as leader", "renew"}
	anyReads    = []action{"get", "get", "get", "list", "list in pages", "read the past", "query", "watch", "watch", "watch the ledger", "watch the ledger"}
	anyLeases   = []action{"hold a lease", "hold a lease", "grant many", "lock", "lock"}
)

// mix is the kinds of step that one story is drawn from. Each list is empty in many stories.
type mix struct {
	dice
	founders int
	// Faults strike at random times, and those in triggered at one of the moments. Those in onLeader
	// strike one leader after another, and those in onFollower keep one follower behind.
	faults, triggered, onLeader, onFollower []action
	requests, writes, reads, leases         []action
	moments                                 []moment
	// redelivers has old messages arrive again just when a host is waiting for new ones.
	redelivers bool
	// favourite is the name that half of the requests are about, so that they contradict each other.
	favourite string
	// longest is how long a fault lasts at most, unless it lasts for good.
	longest time.Duration
}

func newMix(d dice, s settings) mix {
	m := mix{
		dice: d, founders: s.Founders, longest: pick(d, 100*ms, 400*ms, 400*ms, 1500*ms, 2500*ms),
		faults: some(d, anyFaults, 0, 1, 1, 3), triggered: some(d, anyFaults, 0, 1, 1, 2), onLeader: some(d, deposing, 0, 0, 1, 2), onFollower: some(d, hindering, 0, 0, 1, 1),
		requests: some(d, anyRequests, 0, 0, 1, 2, 3), writes: some(d, anyWrites, 1, 1, 2), reads: some(d, anyReads, 0, 1, 1, 2), leases: some(d, anyLeases, 0, 0, 1),
	}
	m.favourite, m.redelivers = pick(d, m.names()...), d.oneIn(5)
	// A step must not wait for a moment that nothing in its story leads to.
	likely := []moment{writes, writes, acknowledges, commits, commits, forwards, answers}
	add := func(possible bool, moments ...moment) {
		if possible {
			likely = append(likely, moments...)
		}
	}
	add(len(m.onLeader) > 0, campaigns, campaigns, votes, votes, isElected, isElected, isElected, startsReplica)
	add(len(m.requests) > 0, proposesChange, proposesChange, proposesChange, commitsChange, commitsChange, commitsChange, entersJoint, entersJoint, leavesJoint, leavesJoint,
		transfers, admits, storesIdentity, installs)
	add(s.KeepEntries > 0 && len(m.onFollower)+len(m.onLeader) > 0, sendsSnapshot, sendsSnapshot, installs, installs, installs, truncatesTheLog)
	add(slices.ContainsFunc(slices.Concat(m.faults, m.triggered), needsClaim), admits, admits, storesIdentity, storesIdentity, startsReplica)
	add(len(m.reads) > 0, reads, reads)
	add(len(m.leases) > 0, proposesExpiry, proposesExpiry)
	m.moments = some(d, likely, 1, 2, 3)
	return m
}

// needsClaim reports whether a fault leads a node to ask the cluster for a seat, or for a new address.
func needsClaim(fault action) bool {
	return slices.Contains([]action{"wipe", "damage", "move", "swap addresses", "start a twin"}, fault)
}

// some draws from all, as many times as one of counts says.
func some[T any](d dice, all []T, counts ...int) (chosen []T) {
	for range pick(d, counts...) {
		chosen = append(chosen, pick(d, all...))
	}
	return chosen
}

// names returns the founders and two spares. The last host is kept for a twin.
func (m mix) names() []string { return hostNames[:min(m.founders+2, len(hostNames)-1)] }

// episode returns steps that overlap, so that calls and changes are under way when a fault strikes.
func (m mix) episode(at, length time.Duration) (steps []step) {
	// add adds one step of a kind that the mix has, which is repeated over the episode.
	add := func(kinds []action, draw func(time.Duration, []action) step, times ...int) *step {
		if len(kinds) == 0 {
			return &step{}
		}
		n := pick(m.dice, times...)
		s := draw(at+m.upTo(length/time.Duration(n)), kinds)
		if n > 1 {
			s.Times, s.Every = n, (length / time.Duration(n)).Truncate(100*time.Microsecond)
		}
		steps = append(steps, s)
		return &steps[len(steps)-1]
	}
	for range pick(m.dice, 1, 1, 2) {
		add(m.faults, m.fault, 1, 1, 2)
		m.trigger(add(m.triggered, m.fault, 1, 1, 2, 4), at, m.moments)
		if s := add(m.requests, m.call, 1); m.oneIn(4) {
			m.trigger(s, at, []moment{proposesChange, proposesChange, entersJoint})
		} else if len(s.Names) > 0 && m.oneIn(12) {
			steps = append(steps, step{At: s.At + m.upTo(ms), Do: "start a twin", On: target(s.Names[0])})
		}
	}
	if s := add(m.onLeader, m.fault, 1, 2, 4, 6); !m.oneIn(8) {
		s.On, s.For = theLeader, ms+m.upTo(cmp.Or(2*s.Every, length)).Truncate(ms)
		if (s.Cuts != "" || m.oneIn(2)) && s.Do.uses(usesCuts) {
			s.Cuts = cutsRefuse // With any other kind, the election must wait for a timeout.
		}
	}
	lag := add(m.onFollower, m.fault, 1)
	lag.At, lag.On, lag.For = at, aFollower, ms+length+m.upTo(length/2).Truncate(ms)
	if m.redelivers {
		m.trigger(add([]action{"redeliver"}, m.fault, 4, 8), at, []moment{forwards, forwards, reads, reads, campaigns, isElected, startsReplica})
	}
	add(m.writes, m.call, 2, 4, 6, 10)
	add(m.reads, m.call, 1, 2, 4, 8)
	if add(m.leases, m.call, 1, 1, 2).Do == "lock" && m.oneIn(3) {
		add([]action{"break the lock"}, m.call, 2, 4)
	}
	if m.oneIn(3) {
		m.trigger(add(slices.Concat(m.writes, m.reads), m.call, 1, 2, 4), at, m.moments)
	}
	return steps
}

// cripple returns a few faults that stay on one host. It may cope with each alone, and not with all.
func (m mix) cripple(at time.Duration) (steps []step) {
	host := pick(m.dice, theLeader, theLeader, theLeader, target(hostNames[m.IntN(m.founders)]))
	for _, kinds := range [][]action{ofHost, ofLinks, pick(m.dice, nil, ofHost, ofLinks)} {
		if kinds != nil {
			s := m.fault(at, kinds)
			s.On, s.For = host, 0
			steps = append(steps, s)
		}
	}
	return steps
}

// trigger has a step wait for a moment, from the start of its episode.
func (m mix) trigger(s *step, at time.Duration, moments []moment) {
	s.At, s.Every, s.When, s.On = at, 0, pick(m.dice, moments...), pick(m.dice, thatHost, thatHost, s.On)
	s.Skip = pick(m.dice, 0, 0, 0, 1, 1, 2)
}

func (m mix) host() target {
	return pick(m.dice, theLeader, theLeader, aFollower, aFollower, target(hostNames[m.IntN(m.founders)]))
}

func (m mix) fault(at time.Duration, kinds []action) step {
	s := step{At: at, Do: pick(m.dice, kinds...), On: m.host(), Seed: uint16(m.Uint32())}
	if !m.oneIn(10) {
		s.For = ms + m.upTo(pick(m.dice, 20*ms, m.longest, m.longest)).Truncate(ms)
	}
	if !s.Do.uses(usesFor) {
		s.For = 0
	}
	if cuts := pick(m.dice, "", cutsDrop, cutsRefuse); s.Do.uses(usesCuts) {
		s.Cuts = cuts
	}
	if s.Do.uses(usesOther) {
		s.Other = m.host()
	}
	if s.Do.uses(usesMessages) {
		s.Messages, s.On = pick(m.dice, traffics...), pick(m.dice, "", s.On)
	}
	if s.Do.uses(usesBy) {
		s.By = ms + m.upTo(pick(m.dice, 100*ms, m.longest/2, 1500*ms)).Truncate(ms)
	}
	return s
}

func (m mix) call(at time.Duration, kinds []action) step {
	s := step{At: at, Do: pick(m.dice, kinds...), On: pick(m.dice, "", m.host()), Seed: uint16(m.Uint32())}
	s.For = pick(m.dice, 0, 0, 0, 2*timeout, 300*ms, 30*ms, 3*ms)
	names := shuffled(m.dice, m.names())
	if i := slices.Index(names, m.favourite); m.oneIn(2) {
		names[0], names[i] = names[i], names[0]
	}
	switch s.Do {
	case "add", "add a learner", "remove", "promote", "demote", "transfer":
		s.Names = names[:1]
	case "replace":
		s.Names = shuffled(m.dice, []string{names[0], pick(m.dice, names[0], names[1], names[1], names[1])})
	case "set":
		s.Names = names[:1+m.IntN(min(len(names), 4))]
	case "hold a lease", "grant many", "lock":
		s.By = pick(m.dice, 100*ms, 100*ms, 300*ms, 300*ms, timeout, 1500*ms)
	}
	return s
}
