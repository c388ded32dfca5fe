package fsm

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// SupersededError ends [Serve] when the node should leave its epoch for a newer one. Once Raft
// has stopped, the caller passes it to [Follow].
type SupersededError struct{ member finding }

func (e SupersededError) epoch() *wire.Epoch { return e.member.standing.GetCluster().GetEpoch() }

func (e SupersededError) Error() string {
	return fmt.Sprintf("the cluster was restored or recovered, and now runs in epoch %d at %s", e.epoch().GetNumber(), e.member.address)
}

func (SupersededError) Unwrap() error { return rsm.ErrNotMember }

// newestEpoch returns the newest epoch of own's cluster in which a member answered, or nil if
// none is newer than own.
func newestEpoch(own *wire.Cluster, findings []finding) (newest *SupersededError) {
	number := own.GetEpoch().GetNumber()
	for _, f := range findings {
		if c := f.standing.GetCluster(); f.inOtherEpochOf(own) && c.GetEpoch().GetNumber() > number {
			newest, number = &SupersededError{f}, c.GetEpoch().GetNumber()
		}
	}
	return newest
}

// Follow is the job that moves the directory to a newer epoch, as a blank disk. The old data is
// set aside and not deleted, since it may hold writes that the newer epoch lacks.
type Follow struct{ Newer SupersededError }

func (job Follow) start(t *task) { t.follow(job.Newer, t.succeed) }

func (t *task) follow(newer SupersededError, then func()) {
	id := t.local.Identity
	if id.Seat != 0 {
		t.setAside(newer.Error(), func() { t.follow(newer, then) })
		return
	}
	id.Epoch, id.EpochSalt = newer.epoch().GetNumber(), newer.epoch().GetSalt()
	t.do(StoreIdentity{id}, func() {
		t.addContact(newer.member.address, contact{seat: newer.member.standing.GetSeat()})
		t.surveyDue = true
		then()
	})
}

// checkFollow decides whether a directory with data may follow a newer epoch, and calls either
// denied or allowed.
//
// The data may hold writes that the newer epoch lacks, so an operator must consent, by adding this
// node's name in the newer epoch. Even that is not enough if this node has had a leader well after
// the newer epoch was created, since both epochs are then in use.
func (t *task) checkFollow(newer SupersededError, denied func(obstacle string), allowed func()) {
	created := time.UnixMilli(int64(newer.epoch().GetNumber()))
	if t.lastHadLeader.Sub(created) > epochPatience*t.config.ElectionTimeout {
		denied("this node's own epoch has worked since, so it keeps its data; stop the nodes of one epoch, and start them on empty directories")
		return
	}
	t.call(ReadRoster{Address: newer.member.address, Stale: true}, t.rosterTimeout(), func(r Result) {
		if slices.ContainsFunc(r.Roster.Goal, func(g membership.Target) bool { return t.isOwnName(g.Name) && g.Role != 0 }) &&
			!slices.ContainsFunc(r.Roster.Members, func(m membership.Member) bool { return t.isOwnName(m.Name) }) {
			allowed()
			return
		}
		denied(fmt.Sprintf("this node may hold writes which the new epoch lacks, and keeps them; to have it set them aside and join, add %q there",
			t.config.Claim.GetName()))
	})
}

// followIfNewer moves the directory to a newer epoch, if the findings show one and show no member
// of the node's own epoch. A directory that has a seat must also pass checkFollow. It calls
// followed if the directory moved, and otherwise stayed. Raft must not be running.
func (t *task) followIfNewer(findings []finding, followed, stayed func()) {
	own := t.Cluster()
	switch newer := newestEpoch(own, findings); {
	case newer == nil || t.local.Identity.Epoch == 0 || slices.ContainsFunc(findings, func(f finding) bool { return f.memberOf(own) }):
		stayed()
	case t.local.Identity.Seat == 0:
		t.follow(*newer, followed)
	default:
		t.checkFollow(*newer, func(string) { stayed() }, func() { t.follow(*newer, followed) })
	}
}
