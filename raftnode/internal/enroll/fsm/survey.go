package fsm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/wire"
)

// contact is what the node knows of an address that it learned from another node.
type contact struct {
	seat uint64
	// lastProbe summarises the last probe from that address, so that a change can be detected.
	lastProbe string
	updated   time.Time
}

// maxContacts is well above the number of servers in a cluster.
const maxContacts = 128

// addContact records an address to probe in later surveys, and evicts the oldest if there are too
// many. Update sets either the seat or lastProbe, and the other keeps its value. A new address or a
// changed lastProbe starts the next survey early.
func (e *Enrollment) addContact(address string, update contact) {
	address, err := hostport.Parse(address)
	if err != nil || address == e.config.Claim.GetAddress() {
		return
	}
	old, known := e.contacts[address]
	if !known && len(e.contacts) >= maxContacts {
		delete(e.contacts, slices.MinFunc(slices.Sorted(maps.Keys(e.contacts)), func(a, b string) int {
			return e.contacts[a].updated.Compare(e.contacts[b].updated)
		}))
	}
	if update.lastProbe == "" {
		update.lastProbe = old.lastProbe
	} else {
		update.seat = old.seat
	}
	update.updated = e.now
	e.contacts[address] = update
	e.surveyDue = e.surveyDue || !known || update.lastProbe != old.lastProbe
}

func (e *Enrollment) addServers(servers []*wire.Server) {
	for _, s := range servers {
		e.addContact(s.GetAddress(), contact{seat: s.GetSeat()})
	}
}

// standing returns the node's description of itself, which it sends in its probes.
func (e *Enrollment) standing() *wire.Standing {
	id := e.local.Identity
	s := &wire.Standing{
		Claim: e.Claim(), Nonce: e.nonce, Cluster: e.Cluster(), Founders: e.config.Founders,
		Obstacle: e.obstacle, Applied: e.local.Applied, Damaged: e.local.Damage != nil,
	}
	// Only a usable seat is advertised. In particular, no other node may set its data aside
	// for a pending epoch, which might never begin.
	if id.Tombstone == nil && !id.EpochPending && !s.GetDamaged() {
		s.Seat = id.Seat
	}
	// A record that does not decode is left out. The node reports it when it loads its replica.
	s.Founding, _ = Founding(id)
	for _, address := range slices.Sorted(maps.Keys(e.contacts)) {
		s.Servers = append(s.Servers, &wire.Server{Seat: e.contacts[address].seat, Address: address})
	}
	return s
}

// ProbeAnswer returns the node's answer to a probe.
func (e *Enrollment) ProbeAnswer() *wire.Standing {
	s := e.standing()
	if e.local.Serving {
		s.Servers, s.Leader = e.local.Peers, uint64(e.raft.Leader)
	}
	return s
}

// finding is the outcome of one probe in a survey.
type finding struct {
	// address is the address that was dialled, or a seed that did not resolve.
	address string
	seed    bool
	// Exactly one of these is set.
	standing *wire.Standing
	err      error
}

// memberOf reports whether the node that answered has a seat in the given cluster and epoch.
func (f finding) memberOf(cluster *wire.Cluster) bool {
	return f.standing.GetSeat() != 0 && cluster.Same(f.standing.GetCluster())
}

// inOtherEpochOf reports whether the node that answered has a seat in another epoch of the given cluster.
func (f finding) inOtherEpochOf(cluster *wire.Cluster) bool {
	return f.standing.GetSeat() != 0 && sameID(f.standing.GetCluster(), cluster) && !f.memberOf(cluster)
}

// survey is one round of probes, which all run in parallel and share one deadline.
type survey struct {
	*task
	self *wire.Standing
	// resolving counts the seeds that are being looked up. Probing holds the findings that
	// are waiting for the probe of each address. A seed often resolves to an address that
	// is also a contact, and the two then share one probe.
	resolving int
	probing   map[string][]finding
	// findings is in order of arrival.
	findings []finding
}

// survey resolves the seeds again, and probes them, the contacts and any extra addresses.
// It passes the findings to visit as [forEach] does, in order of arrival. The probes continue
// while visit waits. Finally it passes all the findings to done, sorted by address.
func (t *task) survey(visit func(f finding, next func()), done func([]finding), extra ...string) *survey {
	return t.probeAll(t.standing(), t.config.Seeds, append(slices.Sorted(maps.Keys(t.contacts)), extra...), visit, done)
}

// probeAll is a survey of the given seeds and addresses. With a nil self, the nodes that are probed
// learn nothing of this one.
func (t *task) probeAll(self *wire.Standing, seeds, addresses []string, visit func(f finding, next func()), done func([]finding)) *survey {
	s := &survey{task: t, self: self, resolving: len(seeds), probing: map[string][]finding{}}
	deadline := t.deadline(t.probeTimeout())
	for _, seed := range seeds {
		t.send(Resolve{seed}, deadline, nil, func(r Result) {
			if s.resolving--; r.Err != nil {
				s.findings = append(s.findings, finding{address: seed, seed: true, err: r.Err})
			}
			for _, address := range r.Addresses {
				s.probe(finding{address: address, seed: true}, deadline)
			}
		})
	}
	for _, address := range slices.DeleteFunc(addresses, func(address string) bool { return slices.Contains(seeds, address) }) {
		s.probe(finding{address: address}, deadline)
	}
	s.visitFrom(0, visit, done)
	return s
}

// skip is the visitor of a survey whose findings are only needed at the end.
func skip(_ finding, next func()) { next() }

func (s *survey) probe(target finding, deadline time.Time) {
	address := target.address
	if s.probing[address] = append(s.probing[address], target); len(s.probing[address]) > 1 {
		return
	}
	s.send(Probe{address, s.self}, deadline, nil, func(r Result) {
		for _, f := range s.probing[address] {
			s.findings = append(s.findings, finding{address, f.seed, r.Standing, r.Err})
		}
		delete(s.probing, address)
	})
}

// over reports whether every finding has arrived.
func (s *survey) over() bool { return s.resolving+len(s.probing) == 0 }

func (s *survey) visitFrom(i int, visit func(finding, func()), done func([]finding)) {
	s.await(func() bool { return i < len(s.findings) || s.over() }, func() {
		if i < len(s.findings) {
			visit(s.findings[i], func() { s.visitFrom(i+1, visit, done) })
			return
		}
		slices.SortStableFunc(s.findings, func(a, b finding) int { return strings.Compare(a.address, b.address) })
		done(s.findings)
	})
}

// surveyMembers probes the seeds and every known address, as survey does, but calls visit only for
// members of the node's own cluster and epoch.
func (t *task) surveyMembers(visit func(f finding, next func()), done func([]finding)) {
	cluster := t.Cluster()
	t.survey(func(f finding, next func()) {
		if !f.memberOf(cluster) {
			next()
			return
		}
		visit(f, next)
	}, done)
}

// FindMembers is the job that probes the seeds and other known addresses once. For each member of
// the node's cluster that answers, it passes the address to the caller with a [Yield].
type FindMembers struct{}

func (FindMembers) start(t *task) {
	t.surveyMembers(func(f finding, next func()) { t.do(Yield{f.address}, next) }, func([]finding) { t.succeed() })
}

// probed records what a probe from another node shows about that node.
func (e *Enrollment) probed(by *wire.Standing) {
	address, err := hostport.Parse(by.GetClaim().GetAddress())
	if err != nil {
		return
	}
	if e.leads() && by.GetSeat() == 0 && e.nameMatches(by.GetCluster()) {
		e.planEarlyDial(by.GetClaim(), by.GetNonce())
	}
	if !e.local.Serving && by.GetNonce() != 0 && by.GetNonce() != e.nonce {
		e.addContact(address, contact{lastProbe: fmt.Sprint(by.GetNonce(), by.GetSeat(), by.GetObstacle() == "")})
	}
	switch own := sameID(by.GetCluster(), e.Cluster()); {
	case by.GetSeat() == 0:
	case own && (!e.local.Serving || by.GetCluster().GetEpoch().GetNumber() < e.local.Identity.Epoch):
		e.addContact(address, contact{seat: by.GetSeat()})
	case !own && len(e.callers) < maxCallers:
		e.callers[address] = true
	}
}
