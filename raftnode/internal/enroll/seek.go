package enroll

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// Seek returns once the directory has a seat, by founding or by joining. A
// directory whose seat was dropped waits until its name is wanted again. An
// error other than ctx's means that the node cannot go on.
func (e *Enroller) Seek(ctx context.Context) error {
	for !e.seated() {
		if err := e.seekOnce(ctx); err != nil {
			return err
		}
		if !e.seated() && !pause(ctx, e.retryPause(), e.news) {
			return context.Cause(ctx)
		}
	}
	e.update(func(r *Report) { *r = Report{} })
	return nil
}

func (e *Enroller) seated() bool {
	id := e.Store.Identity()
	return id.Seat != 0 && id.Tombstone == nil
}

// seekOnce surveys, and acts on what it finds.
func (e *Enroller) seekOnce(ctx context.Context) error {
	var (
		findings []finding
		failures []string
		answered bool
	)
	for f := range e.survey(ctx) {
		findings = append(findings, f)
		if f.standing == nil || f.standing.GetNonce() == e.nonce || !e.fits(f.standing.GetCluster()) {
			continue
		}
		// A join may have set the data aside, so the disk is read afresh.
		if id, record := e.Store.Identity(), f.standing.GetFounding(); id.Seat == 0 && seatIn(record, id.Disk[:]) != 0 {
			return e.adopt(record)
		}
		if !e.meet(f) {
			continue
		}
		failure, err := e.join(ctx, f.address, f.standing.GetCluster())
		if err != nil || e.seated() {
			return err
		}
		if answered = answered || failure == nil; failure != nil {
			failures = append(failures, failure.Error())
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if followed, err := e.followUnseated(ctx, findings); followed || err != nil {
		return err
	}
	if answered {
		e.prompt() // A member has held the claim for long enough.
		return nil
	}

	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.address, b.address) })
	b := blank{self: e.standing(), seeds: e.Seeds, findings: findings, listening: e.listenLeft() > 0}
	if !b.self.GetCluster().Known() && b.mayFound() && e.rejoinFormerCluster(ctx) {
		e.prompt()
		return nil
	}
	switch cluster, strangers := b.self.GetCluster(), e.strangers(findings); {
	case e.Store.Identity().Tombstone != nil: // Its removal is still the thing to report.
	case len(failures) > 0:
		e.wait(slices.Min(failures), false)
	case cluster.Known() || strangers != "":
		waiting := fmt.Sprintf("a member of cluster %s to answer%s%s", describe(cluster), b.silence(), strangers)
		e.setObstacle(waiting)
		e.wait(waiting, false)
	default:
		return e.found(b)
	}
	return nil
}

// meet takes note of a node that answered, and reports whether it is a member to
// put the claim to.
//
// Any cluster may probe an address that one of its members once had. So the node
// joins only the one that its directory, its configuration or a seed names.
func (e *Enroller) meet(f finding) bool {
	cluster := f.standing.GetCluster()
	pinned := cmp.Or(e.Store.Identity().ClusterID, e.ClusterID) != uuid.Nil
	e.mu.Lock()
	if f.seed && cluster.Known() {
		e.vouched = cluster.GetId()
	}
	trusted := pinned || !cluster.Known() || bytes.Equal(cluster.GetId(), e.vouched)
	member := trusted && f.standing.GetSeat() != 0
	if member {
		e.met = cluster
	}
	e.mu.Unlock()

	if trusted {
		e.hear(f.standing.GetClaim().GetAddress(), lead{seat: rsm.Seat(f.standing.GetSeat())})
		e.Remember(f.standing.GetServers())
	}
	return member
}

// fits reports whether the node could belong to a cluster, or to the one that a
// blank node would found.
func (e *Enroller) fits(cluster *wire.Cluster) bool {
	if !e.nameFits(cluster) {
		return false
	}
	if e.Store.Identity().ClusterID != uuid.Nil {
		return e.Cluster().Same(cluster)
	}
	return e.ClusterID == uuid.Nil || bytes.Equal(cluster.GetId(), e.ClusterID[:])
}

func (e *Enroller) nameFits(cluster *wire.Cluster) bool {
	return e.Config.Cluster == "" || strings.EqualFold(e.Config.Cluster, cmp.Or(cluster.GetName(), defaultCluster))
}

// strangers lists the seeds that belong elsewhere, to follow another sentence.
func (e *Enroller) strangers(findings []finding) string {
	var text strings.Builder
	for _, f := range findings {
		switch cluster, own := f.standing.GetCluster(), e.Cluster(); {
		case !f.seed || f.standing.GetSeat() == 0 || e.fits(cluster):
		case own.GetEpoch() != nil && bytes.Equal(cluster.GetId(), own.GetId()):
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

// setObstacle says what keeps the node from founding, and returns what did before.
func (e *Enroller) setObstacle(obstacle string) (before string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before, e.obstacle = e.obstacle, obstacle
	return before
}

// found composes the founding record, if it is this node's turn to.
func (e *Enroller) found(b blank) error {
	assembly := b.assemble()
	agreed := e.setObstacle(assembly.obstacle) != "" && assembly.obstacle == ""
	if waiting := assembly.composer(b.self); waiting != "" {
		e.wait(waiting, false)
		if agreed {
			e.prompt() // The next survey tells the composer.
		}
		return nil
	}

	id := uuid.New()
	record := &wire.Founding{Cluster: &wire.Cluster{
		Id: id[:], Name: clusterName(b.self),
		Epoch: &wire.Epoch{Number: 1, Salt: rand.Uint64()}, //nolint:gosec // It must only differ from the others.
	}}
	for _, founder := range assembly.founders {
		record.Founders = append(record.Founders, founder.GetClaim())
	}
	return e.adopt(record)
}

// adopt durably accepts a founding record that lists this disk. Nobody hears of
// a record from this node before that.
func (e *Enroller) adopt(record *wire.Founding) error {
	for _, founder := range record.GetFounders() {
		if err := membership.CheckClaim(founder); err != nil {
			return fmt.Errorf("found the cluster: %w", err)
		}
	}
	encoded, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	disk := e.Store.Identity().Disk
	seat := seatIn(record, disk[:])
	if err := e.sit(record.GetCluster(), seat, record.GetFounders()[seat-1].GetId(), encoded); err != nil {
		return err
	}
	e.Logger.Info("founded the cluster", "cluster", record.GetCluster().GetName(), "id", e.Store.Identity().ClusterID, "founders", len(record.GetFounders()))
	return nil
}

// sit stores the directory's seat.
func (e *Enroller) sit(cluster *wire.Cluster, seat uint64, member, founding []byte) error {
	id := e.Store.Identity()
	var memberErr, clusterErr error
	id.Member, memberErr = uuid.FromBytes(member)
	id.ClusterID, clusterErr = uuid.FromBytes(cluster.GetId())
	if err := errors.Join(memberErr, clusterErr); err != nil {
		return fmt.Errorf("take a seat: %w", err)
	}
	id.Name, id.Seat, id.Founding, id.EpochPending = e.Claim.GetName(), seat, founding, false
	id.ClusterName, id.Epoch, id.EpochSalt = cluster.GetName(), cluster.GetEpoch().GetNumber(), cluster.GetEpoch().GetSalt()
	return e.Store.SetIdentity(id)
}
