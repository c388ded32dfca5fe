package fsm

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
)

// Seek is the job that gets the directory a seat, by joining a cluster or by founding one.
// It surveys until one of these succeeds, and fails only if the node must stop.
type Seek struct{}

func (Seek) start(t *task) { t.seek() }

// seekRound is one survey of a [Seek], during which the node asks each member it finds for a seat.
type seekRound struct {
	*task
	began  time.Time
	probes *survey
	// asked has the addresses of the members that have been asked for a seat.
	asked []string
	// answered means that a member told the node to wait. Failures says why other members
	// gave no decision.
	answered bool
	failures []string
}

func (t *task) seek() {
	if id := t.local.Identity; id.Seat != 0 && id.Tombstone == nil {
		t.setReport(Report{})
		t.succeed()
		return
	}
	r := &seekRound{task: t, began: t.now}
	r.probes = t.survey(r.visitLeaderFirst, func(findings []finding) { t.followIfNewer(findings, t.seekAgain, func() { r.conclude(findings) }) })
}

func (t *task) seekAgain() { t.pause(t.retryPause(), t.seek) }

// visitLeaderFirst visits a finding. If that is a follower's, it first visits the leader's, which saves
// the round trips between the two. It waits for the leader's answer only as long again as the
// follower's took.
func (r *seekRound) visitLeaderFirst(f finding, next func()) {
	leader := f.standing.GetLeader()
	if leader == 0 || leader == f.standing.GetSeat() || len(r.asked) > 0 {
		r.visit(f, next)
		return
	}
	find := func() int {
		return slices.IndexFunc(r.probes.findings, func(other finding) bool {
			return other.standing.GetSeat() == leader && other.memberOf(f.standing.GetCluster())
		})
	}
	r.sleep(r.now.Sub(r.began), func() bool { return find() >= 0 || r.probes.over() }, func() {
		i := find()
		if i < 0 {
			r.visit(f, next)
			return
		}
		r.visit(r.probes.findings[i], func() { r.visit(f, next) })
	})
}

// visit accepts a founding record that lists this disk, or else asks a member for a seat.
func (r *seekRound) visit(f finding, next func()) {
	switch id, record := r.local.Identity, f.standing.GetFounding(); {
	case f.standing == nil || f.standing.GetNonce() == r.nonce || !r.mayBelongTo(f.standing.GetCluster()):
		next()
	case id.Seat == 0 && seatIn(record, id.Disk) != 0:
		r.acceptFounding(record)
	case !r.learnFrom(f) || slices.Contains(r.asked, f.address):
		next()
	case len(r.failures) == 0:
		r.join(f, "", next)
	default:
		// The last request may have taken long to fail, and this member may have gone since it was
		// probed. Another probe finds that out much sooner than a request would.
		r.try(Probe{Address: f.address}, r.probeTimeout(), next, func(Result) { r.join(f, "", next) })
	}
}

// learnFrom records the addresses in a probe's answer, and reports whether the node that
// answered is a member to ask for a seat.
//
// The node can learn the address of an unrelated cluster, if that cluster had a member at this
// node's address and still probes it. So the node trusts only a cluster that its directory, its
// configuration or a seed names.
func (e *Enrollment) learnFrom(f finding) (ask bool) {
	cluster := f.standing.GetCluster()
	if f.seed && cluster.Known() {
		e.seedCluster = cluster.GetId()
	}
	pinned := cmp.Or(e.local.Identity.ClusterID, e.requiredCluster()) != uuid.Nil
	if !pinned && cluster.Known() && !bytes.Equal(cluster.GetId(), e.seedCluster) {
		return false
	}
	e.addContact(f.standing.GetClaim().GetAddress(), contact{seat: f.standing.GetSeat()})
	e.addServers(f.standing.GetServers())
	if ask = f.standing.GetSeat() != 0; ask {
		e.joining = cluster
	}
	return ask
}

// join asks one member for a seat. If the member says to wait, join asks once more, with the
// member's reason in waiting. The member then delays its reply until the answer changes, or for
// holdTime.
func (r *seekRound) join(member finding, waiting string, next func()) {
	asked, cluster := r.now, member.standing.GetCluster()
	r.asked = append(r.asked, member.address)
	request := &wire.JoinRequest{Cluster: cluster, Claim: r.Claim(), Seat: r.local.Identity.Seat, Nonce: r.nonce, Waiting: waiting}
	r.call(Join{member.address, request}, r.joinTimeout(), func(result Result) {
		switch response := result.Response; {
		case result.Err != nil:
			r.failures = append(r.failures, result.Err.Error())
			next()
		case response.GetRefusal() != nil:
			r.fail(fmt.Errorf("join as %q: %w", r.config.Claim.GetName(), rsm.DecodeError(response.GetRefusal())))
		case response.GetSeat() != 0:
			r.storeSeat(cluster, response.GetSeat(), response.GetId(), nil, func() {
				r.log(slog.LevelInfo, "joined the cluster", "cluster", cluster.GetName(), "id", r.local.Identity.ClusterID, "seat", response.GetSeat())
				r.joinedUnder = leaderOf(member)
				r.seek()
			})
		case response.GetWanted():
			r.setAside(addedAgain, func() { r.join(member, waiting, next) })
		case waiting == "" && response.GetWaiting() != "":
			r.reportWaiting(response.GetWaiting(), true)
			r.join(member, response.GetWaiting(), next)
		default:
			r.reportWaiting(response.GetWaiting(), true)
			r.answered = true
			r.sleep(r.retryPause()-r.now.Sub(asked), nil, next)
		}
	})
}

// leaderOf returns the leader that a member's answer to a probe names, or nil.
func leaderOf(member finding) *wire.Server {
	for _, s := range append([]*wire.Server{{Seat: member.standing.GetSeat(), Address: member.address}}, member.standing.GetServers()...) {
		if s.GetSeat() != 0 && s.GetSeat() == member.standing.GetLeader() {
			return s
		}
	}
	return nil
}

// conclude ends a round in which the node got no seat.
func (r *seekRound) conclude(findings []finding) {
	if r.answered {
		r.surveyDue = true // The member delayed its reply, so no further pause is needed.
		r.seekAgain()
		return
	}
	b := blankNode{self: r.standing(), seeds: r.config.Seeds, findings: findings, listening: r.listenLeft() > 0}
	if r.config.Supervised {
		// The record prevents a second cluster. A seed need not answer, and a cluster that dials
		// this address may only have had a member here before the scheduler reused it.
		b.recorded, b.listening = true, false
	}
	if b.self.GetCluster().Known() || !b.mayFound() || b.recorded {
		r.foundOrWait(b)
		return
	}
	r.findFormerClusters(func(c formerCluster, next func()) {
		if !r.isOwnName(c.listed.Name) {
			if len(r.config.Founders) <= 1 {
				r.addressInUse = fmt.Sprintf("an operator, since %v; to rejoin that cluster, start this node with that Name (--name); "+
					"to found a separate one, give it another address, or another Cluster (--cluster)", c)
			}
			next()
			return
		}
		r.log(slog.LevelInfo, "a cluster that has this node as a member has dialled it", "cluster", describe(c.standing.GetCluster()), "from", c.address)
		c.seed, r.surveyDue = true, true // Trust that member like a seed, so the next round joins its cluster.
		r.learnFrom(c.finding)
		r.seekAgain()
	}, func() { r.foundOrWait(b) })
}

// foundOrWait founds the cluster if nothing prevents that and this node is the founder that must
// create it. Otherwise it reports what the node is waiting for, and schedules another survey.
func (r *seekRound) foundOrWait(b blankNode) {
	switch cluster, foreign := b.self.GetCluster(), r.foreignSeeds(b.findings); {
	case r.local.Identity.Tombstone != nil: // The report keeps showing the removal.
	case len(r.failures) > 0:
		r.reportWaiting(slices.Min(r.failures), false)
	case cluster.Known() || foreign != "":
		r.obstacle = fmt.Sprintf("a member of cluster %s to answer%s%s", describe(cluster), b.silentSeeds(), foreign)
		if r.directions.IfLost != "" {
			r.obstacle += "; " + r.directions.IfLost
		}
		r.reportWaiting(r.obstacle, false)
	case r.config.Supervised && len(r.config.Founders) == 0:
		r.obstacle = cmp.Or(r.directions.Obstacle, "the record of the cluster's ID to be read")
		r.reportWaiting(r.obstacle, false)
	case r.addressInUse != "":
		r.reportWaiting(r.addressInUse, false)
	default:
		founders, obstacle := b.checkFounding()
		// If this node's last obstacle to founding has just gone, survey again at once. The probes
		// tell the founder that creates the cluster, which is waiting for that.
		r.surveyDue = r.surveyDue || r.obstacle != "" && obstacle == ""
		if r.obstacle = obstacle; obstacle == "" {
			obstacle = otherFounderToAwait(b.self, founders)
		}
		if obstacle == "" {
			r.acceptFounding(newFounding(clusterName(b.self), founders, r.config.Rand))
			return
		}
		r.reportWaiting(obstacle, false)
	}
	r.seekAgain()
}

// acceptFounding stores a founding record that lists this disk. Probes carry only the stored
// identity, so no other node sees a record from this one before it is durable.
func (t *task) acceptFounding(record *wire.Founding) {
	encoded, err := proto.Marshal(record)
	for _, founder := range record.GetFounders() {
		err = cmp.Or(err, membersvc.CheckClaim(founder))
	}
	if err != nil {
		t.fail(fmt.Errorf("found the cluster: %w", err))
		return
	}
	cluster, seat := record.GetCluster(), seatIn(record, t.local.Identity.Disk)
	t.storeSeat(cluster, seat, record.GetFounders()[seat-1].GetId(), encoded, func() {
		t.log(slog.LevelInfo, "founded the cluster", "cluster", cluster.GetName(), "id", t.local.Identity.ClusterID, "founders", len(record.GetFounders()))
		t.seek()
	})
}

// Removed is the job for a node whose seat was dropped. It stores the tombstone, so that no
// later start runs Raft on that seat. It then waits, like [Seek], until the node's name is
// added again and the node has a new seat.
//
// With AskOnce it does not wait. It succeeds, with the data set aside, if the name has already
// been added again or the node may follow a newer epoch. Otherwise it fails with the removal.
type Removed struct {
	Tombstone *wire.Tombstone
	AskOnce   bool
}

const addedAgain = "this node was removed, and its name has been added again"

func (job Removed) start(t *task) {
	id, removal := t.local.Identity, membersvc.RemovalError(job.Tombstone)
	var err error
	if id.Tombstone, err = proto.Marshal(job.Tombstone); err != nil {
		t.fail(err)
		return
	}
	t.reportWaiting(waitingForSeat+removal.Error(), true)
	if job.AskOnce {
		t.do(StoreIdentity{id}, func() { t.askIfAddedAgain(func() { t.fail(removal) }) })
	} else {
		t.do(StoreIdentity{id}, t.seek)
	}
}

func (t *task) askIfAddedAgain(no func()) {
	t.surveyMembers(func(f finding, next func()) {
		t.call(Join{f.address, &wire.JoinRequest{Cluster: t.Cluster(), Claim: t.Claim(), Seat: t.local.Identity.Seat, Nonce: t.nonce}}, t.joinTimeout(), func(r Result) {
			switch {
			case r.Response.GetWanted():
				t.setAside(addedAgain, t.succeed)
			case r.Err == nil:
				no()
			default:
				next()
			}
		})
	}, func([]finding) {
		// No member of this epoch decided. The removal does not apply to a newer epoch.
		t.survey(skip, func(findings []finding) { t.followIfNewer(findings, t.succeed, no) })
	})
}

// mayBelongTo reports whether the node's directory and configuration allow it to be in the given
// cluster. If the cluster comes from a node that has not joined any, it is the one which that node
// would found.
func (e *Enrollment) mayBelongTo(cluster *wire.Cluster) bool {
	if e.local.Identity.ClusterID != uuid.Nil {
		return e.Cluster().Same(cluster)
	}
	required := e.requiredCluster()
	return e.nameMatches(cluster) && (required == uuid.Nil || bytes.Equal(cluster.GetId(), required[:]))
}

// nameMatches reports whether a cluster has the name in the node's directory or configuration, if either has one.
func (e *Enrollment) nameMatches(cluster *wire.Cluster) bool {
	name := cmp.Or(e.local.Identity.ClusterName, e.config.ClusterName)
	return name == "" || strings.EqualFold(name, cmp.Or(cluster.GetName(), defaultCluster))
}

// sameID reports whether two clusters have the same ID, whatever their epochs.
func sameID(a, b *wire.Cluster) bool { return bytes.Equal(a.GetId(), b.GetId()) }

// foreignSeeds lists the seeds that are members of another cluster or epoch. Each item
// starts with "; ", so that the list can be appended to a sentence.
func (e *Enrollment) foreignSeeds(findings []finding) string {
	var text strings.Builder
	for _, f := range findings {
		switch cluster, own := f.standing.GetCluster(), e.Cluster(); {
		case !f.seed || f.standing.GetSeat() == 0 || e.mayBelongTo(cluster):
		case own.GetEpoch() != nil && sameID(cluster, own):
			fmt.Fprintf(&text, "; %s is in epoch %d of the cluster, and this node in another, %d",
				f.address, cluster.GetEpoch().GetNumber(), own.GetEpoch().GetNumber())
		default:
			fmt.Fprintf(&text, "; %s belongs to another cluster, %s", f.address, describe(cluster))
		}
	}
	return text.String()
}

func describe(cluster *wire.Cluster) string {
	id, _ := uuid.FromBytes(cluster.GetId())
	switch {
	case cluster.GetName() == "":
		return id.String()
	case id == uuid.Nil:
		return strconv.Quote(cluster.GetName())
	}
	return fmt.Sprintf("%q (%s)", cluster.GetName(), id)
}
