package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/transport"
)

// Serve is the job that runs for as long as Raft runs on the directory's seat. While the node
// has no leader, it looks for the other members. Once it has one, it updates the node's entry in
// the roster. It ends only with an error: a [SupersededError], or a reason for the node to stop.
type Serve struct{}

// server is the state of [Serve].
type server struct {
	*task
	// leaderlessSince is zero while the node has a leader and is not suspended.
	leaderlessSince time.Time
	// upToDate means that the roster has the node's current name, address, zone and tags.
	upToDate bool
}

func (Serve) start(t *task) {
	s, leader := &server{task: t}, t.joinedUnder
	t.makeEarlyDials()
	if t.joinedUnder = nil; leader == nil {
		t.meetOthers()
		s.check()
		return
	}
	// A node that has just joined needs only its leader to catch up, so other connections can wait.
	t.emit(Greet{rsm.Seat(leader.GetSeat()), leader.GetAddress()})
	t.sleep(t.retryPause(), nil, t.meetOthers)
	t.sleep(t.retryPause(), func() bool { return t.raft.Leader != 0 }, s.check)
}

// meetOthers checks the seeds, and opens a stream to every seat that the node knows of.
func (t *task) meetOthers() {
	if len(t.config.Seeds) > 0 {
		t.survey(skip, t.warnOfForeignSeeds)
	}
	t.watchForFirstCluster()
	for _, s := range t.standing().GetServers() {
		t.emit(Greet{rsm.Seat(s.GetSeat()), s.GetAddress()})
	}
}

// seedRecheck is the number of election timeouts between two probes of seeds that were suspect.
const seedRecheck = 2

// warnOfForeignSeeds warns of seeds that are members of another cluster. A member does not need
// its seeds, so nothing else would show that it was started with the wrong directory or seeds.
//
// If the first survey finds any, the seeds are probed again for as long as the job runs, so that
// the warning ends, and returns, with its cause. Those probes tell the seeds nothing of this node.
func (t *task) warnOfForeignSeeds(findings []finding) {
	if t.foreignSeeds(findings) != "" {
		t.followForeignSeeds(findings)
	}
}

func (t *task) followForeignSeeds(findings []finding) {
	warning := t.foreignSeeds(findings)
	if warning != "" {
		warning = fmt.Sprintf("this node's directory belongs to cluster %s, but its seeds do not all agree%s; check the seeds and the directory",
			describe(t.Cluster()), warning)
	}
	if t.editReport(func(r *Report) { r.SeedWarning = warning }) && warning != "" {
		t.log(slog.LevelWarn, "a seed belongs to another cluster", "reason", warning)
	}
	t.sleep(seedRecheck*t.config.ElectionTimeout, nil, func() { t.probeAll(nil, t.config.Seeds, nil, skip, t.followForeignSeeds) })
}

// check starts each iteration of the [Serve] job. With no leader, it searches for the other
// members. With one, it brings this node's entry in the roster up to date, and waits for the leader
// to change.
func (s *server) check() {
	leaderChanged := changed(&s.leaderChanges)
	if s.raft.Suspended { // The replicas have diverged, so having had a leader does not show that this epoch works.
		s.lastHadLeader = time.Time{}
	}
	if s.raft.Leader == 0 || s.raft.Suspended {
		s.leaderlessSince = cmp.Or(s.leaderlessSince, s.now)
		s.search(leaderChanged)
		return
	}
	s.leaderlessSince, s.lastHadLeader = time.Time{}, s.now
	s.editReport(func(r *Report) { r.Waiting, r.NoMajority = "", "" })
	if s.stillUpToDate() {
		s.awaitChange(leaderChanged)
		return
	}
	s.updateRoster(func() { s.awaitChange(leaderChanged) })
}

// stillUpToDate checks the roster again, and returns upToDate. A claim that an earlier process made
// can be applied at any time, and put its old address back.
func (s *server) stillUpToDate() bool {
	s.upToDate = s.upToDate && !s.local.Roster.Judge(s.Claim()).Outdated
	return s.upToDate
}

// awaitChange waits for the leader or the roster to change, or for the time to retry updateRoster.
func (s *server) awaitChange(leaderChanged func() bool) {
	if !s.stillUpToDate() {
		s.sleep(s.config.ElectionTimeout, leaderChanged, s.check)
		return
	}
	rosterChanged := changed(&s.rosterChanges)
	s.await(func() bool { return leaderChanged() || rosterChanged() }, func() {
		if !leaderChanged() {
			s.check()
			return
		}
		s.lastHadLeader = s.now
		s.sleep(s.retryPause(), nil, s.check) // Most elections end before a search could help.
	})
}

// search probes every known address, and opens a stream to every seat that it learns of. This lets
// a cluster in which every address has changed reconnect without a quorum. It also lets a node that
// was down for long find the current members, or learn that it was removed. A change of leader
// interrupts the search.
func (s *server) search(leaderChanged func() bool) {
	round := &task{Enrollment: s.Enrollment, id: s.id}
	restart := func() {
		round.stop()
		s.check()
	}
	round.await(leaderChanged, restart)

	s.addServers(s.local.Peers)
	answered := map[uint64]bool{}
	round.survey(func(f finding, next func()) {
		// A node that has been removed has no seat, and may still know where the members are.
		if f.standing != nil && s.Cluster().Same(f.standing.GetCluster()) {
			answered[f.standing.GetSeat()] = true
			for _, server := range f.standing.GetServers() {
				if server.GetSeat() != 0 && !answered[server.GetSeat()] {
					s.emit(Greet{rsm.Seat(server.GetSeat()), server.GetAddress()})
				}
			}
		}
		if f.memberOf(s.Cluster()) {
			s.emit(Greet{rsm.Seat(f.standing.GetSeat()), f.address})
		}
		next()
	}, func(findings []finding) {
		s.explain(round, findings, func() { round.sleep(s.retryPause(), nil, restart) })
	})
}

// explain reports why the node has no leader, once that has lasted an election timeout. It ends
// the job if the node should move to a newer epoch, and otherwise calls then.
func (s *server) explain(round *task, findings []finding, then func()) {
	diagnosis, tooFew := diagnose(s.standing(), s.voters(), s.local.Roster.Joint(), findings)
	s.editReport(func(r *Report) {
		if r.NoMajority = ""; tooFew {
			r.NoMajority = diagnosis
		}
	})
	switch newer, epoch := newestEpoch(s.Cluster(), findings), s.local.Identity.Epoch; {
	case !s.raft.CutOff && (!s.raft.Suspended || newer == nil):
		then()
	case newer == nil:
		s.reportLeaderless(diagnosis + s.foreignSeeds(findings))
		then()
	default:
		round.checkFollow(*newer, func(obstacle string) {
			s.reportLeaderless(fmt.Sprintf("a leader in epoch %d, or an operator: %v; %s", epoch, newer, obstacle))
			then()
		}, func() {
			s.reportLeaderless(fmt.Sprintf("a leader in epoch %d, for at most %d election timeouts: %v", epoch, epochPatience, newer))
			if s.now.Sub(s.leaderlessSince) >= epochPatience*s.config.ElectionTimeout {
				s.fail(*newer)
				return
			}
			then()
		})
	}
}

func (s *server) reportLeaderless(waiting string) {
	if s.editReport(func(r *Report) { r.Waiting = waiting }) {
		s.log(slog.LevelWarn, "waiting", "for", waiting)
	}
}

// updateRoster makes one attempt to bring the node's entry in the roster up to date.
func (s *server) updateRoster(then func()) {
	barriers := s.within(s.holdTime())
	// If nameTaken is not nil, the other changes still go ahead under the old name.
	var attempt func(nameTaken error)
	attempt = func(nameTaken error) {
		claim, roster, warning := s.Claim(), s.local.Roster, ""
		listed := roster.Claim(rsm.Seat(s.local.Identity.Seat))
		if nameTaken != nil {
			warning = fmt.Sprintf("this node keeps the name %q: %v", listed.GetName(), nameTaken)
			claim.Name, claim.NameKey = listed.GetName(), listed.GetNameKey()
		}
		if !roster.Judge(claim).Outdated {
			s.settle(claim, warning, then)
			return
		}
		s.submit(claim, claim.GetAddress() != listed.GetAddress(), func(response *wire.JoinResponse) {
			switch refusal := rsm.DecodeError(response.GetRefusal()); {
			case errors.Is(refusal, transport.ErrClone):
				s.fail(refusal)
			case errors.Is(refusal, membership.ErrNameTaken) && nameTaken == nil: // By an observer, which the roster does not show.
				attempt(refusal)
			case response.GetWaiting() != "":
				s.settle(claim, fmt.Sprintf("the roster keeps the address %s, because this node needs %s", listed.GetAddress(), response.GetWaiting()), then)
			case response.GetSeat() == 0:
				then()
			default:
				barriers.try(Barrier{}, s.holdTime(), then, func(Result) { s.settle(claim, warning, then) })
			}
		})
	}
	barriers.try(Barrier{}, s.holdTime(), then, func(Result) { attempt(s.local.Roster.Judge(s.Claim()).Err) })
}

// submit asks for the roster to be updated with claim, this node's own description. If its address
// has not changed, the node handles the request itself. If it has (moved), another member must
// handle it, to check the new address by dialling it. Only if none answers, and this node is the
// only voter, does it dial itself. The response is nil if no member decided.
func (s *server) submit(claim *wire.Claim, moved bool, then func(*wire.JoinResponse)) {
	request := &wire.JoinRequest{Cluster: s.Cluster(), Claim: claim, Seat: s.local.Identity.Seat, Nonce: s.nonce}
	if !moved {
		s.answerClaim(request, then)
		return
	}
	forEach(s.local.Peers, func(peer *wire.Server, next func()) {
		s.try(Join{peer.GetAddress(), request}, s.joinTimeout(), next, func(r Result) { then(r.Response) })
	}, func() {
		if s.onlyVoter() == nil {
			then(nil)
			return
		}
		s.answerClaim(request, then)
	})
}

// settle reports the outcome of updateRoster, after storing a new name that the roster accepted.
func (s *server) settle(claim *wire.Claim, warning string, then func()) {
	if id := s.local.Identity; warning == "" && id.Name != claim.GetName() {
		id.Name = claim.GetName()
		s.do(StoreIdentity{id}, func() { s.settle(claim, warning, then) })
		return
	}
	if s.editReport(func(r *Report) { r.Settled, r.Warning = true, warning }) && warning != "" {
		s.log(slog.LevelWarn, "the roster's record of this node is out of date", "reason", warning)
	}
	s.upToDate = warning == ""
	then()
}

// CheckOnlyVoter is the job that detects a copied directory before Raft starts on it. It does
// nothing unless the node is the only voter in its roster. Such a node commits writes without any
// peer, so no peer could stop a copy in time.
//
// The job fails if another process is running on the same disk ID. Otherwise [Done.Applied] is
// the highest index that any other member has applied, by which the caller can detect an old copy.
type CheckOnlyVoter struct{}

func (CheckOnlyVoter) start(t *task) {
	self, highest := t.onlyVoter(), uint64(0)
	if self == nil {
		t.succeed()
		return
	}
	t.within(t.config.ElectionTimeout/2).survey(func(f finding, next func()) {
		switch {
		case f.standing.GetNonce() == t.nonce || !t.Cluster().Same(f.standing.GetCluster()):
		case bytes.Equal(f.standing.GetClaim().GetDisk(), self.GetDisk()):
			t.fail(transport.CloneError(f.standing, f.address))
			return
		default:
			highest = max(highest, f.standing.GetApplied())
		}
		next()
	}, func([]finding) { t.finish(Done{Applied: highest}) }, self.GetAddress())
}

// onlyVoter returns the roster's entry for this disk if it is the only voter, and otherwise nil.
func (e *Enrollment) onlyVoter() *wire.Claim {
	// This runs after every event, so it copies no other voter's entry.
	roster := e.local.Roster
	voters := slices.DeleteFunc(roster.Servers(), func(s *wire.Server) bool { return roster.Role(rsm.Seat(s.GetSeat())) != membership.Voter })
	if len(voters) != 1 {
		return nil
	}
	if only := roster.Claim(rsm.Seat(voters[0].GetSeat())); bytes.Equal(only.GetDisk(), e.local.Identity.Disk[:]) {
		return only
	}
	return nil
}

// voters returns the roster's entry for each voter.
func (e *Enrollment) voters() (claims []*wire.Claim) {
	for _, server := range e.local.Roster.Servers() {
		if seat := rsm.Seat(server.GetSeat()); e.local.Roster.Role(seat) == membership.Voter {
			claims = append(claims, e.local.Roster.Claim(seat))
		}
	}
	return claims
}
