package fsm

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

// Claim returns the node's request for a seat, with its disk ID and member ID filled in.
func (e *Enrollment) Claim() *wire.Claim {
	id, claim := e.local.Identity, proto.CloneOf(e.config.Claim)
	claim.Disk = id.Disk[:]
	switch {
	case id.Member != uuid.Nil:
		claim.Id, claim.IdFixed = id.Member[:], true
	case !claim.GetIdFixed():
		claim.Id = e.newID[:]
	}
	return claim
}

// Cluster returns what the node knows of its cluster, which may be only a name, or nothing.
func (e *Enrollment) Cluster() *wire.Cluster {
	switch id, required := e.local.Identity, e.requiredCluster(); {
	case id.ClusterID != uuid.Nil:
		return &wire.Cluster{Id: id.ClusterID[:], Name: id.ClusterName, Epoch: &wire.Epoch{Number: id.Epoch, Salt: id.EpochSalt}}
	case e.joining != nil:
		return e.joining
	case required != uuid.Nil:
		return &wire.Cluster{Id: required[:], Name: e.config.ClusterName}
	}
	return &wire.Cluster{Name: e.config.ClusterName}
}

// Hello returns the handshake with which a node that has a seat opens its streams.
func (e *Enrollment) Hello() *wire.Hello {
	self := e.config.Claim
	return &wire.Hello{Protocol: self.GetProtocol(), Cluster: e.Cluster(), Seat: e.local.Identity.Seat, Address: self.GetAddress(), Nonce: e.nonce}
}

// Founding returns the record from which a directory's cluster was founded, or nil if the
// directory is not a founder's.
func Founding(id storage.Identity) (*wire.Founding, error) {
	return decode("founding record", id.Founding, &wire.Founding{})
}

// Tombstone returns the tombstone of a directory's seat, or nil.
func Tombstone(id storage.Identity) (*wire.Tombstone, error) {
	return decode("tombstone", id.Tombstone, &wire.Tombstone{})
}

func decode[M proto.Message](what string, encoded []byte, message M) (none M, _ error) {
	if len(encoded) == 0 {
		return none, nil
	}
	if err := proto.Unmarshal(encoded, message); err != nil {
		return none, fmt.Errorf("the directory's %s is damaged: %w", what, err)
	}
	return message, nil
}

// storeSeat stores the directory's seat, member ID and cluster, and a founder's record.
func (t *task) storeSeat(cluster *wire.Cluster, seat uint64, member, founding []byte, then func()) {
	id := t.local.Identity
	var memberErr, clusterErr error
	id.Member, memberErr = uuid.FromBytes(member)
	id.ClusterID, clusterErr = uuid.FromBytes(cluster.GetId())
	if err := errors.Join(memberErr, clusterErr); err != nil {
		t.fail(fmt.Errorf("store the node's seat: %w", err))
		return
	}
	id.Name, id.Seat, id.Founding, id.EpochPending = t.config.Claim.GetName(), seat, founding, false
	id.ClusterName, id.Epoch, id.EpochSalt = cluster.GetName(), cluster.GetEpoch().GetNumber(), cluster.GetEpoch().GetSalt()
	t.do(StoreIdentity{id}, then)
}

// SetAside is the job that moves the directory's data aside, so that the node can ask for
// a new seat as a blank disk. Reason is logged.
type SetAside struct{ Reason string }

func (job SetAside) start(t *task) { t.setAside(job.Reason, t.succeed) }

func (t *task) setAside(reason string, then func()) {
	t.do(SetDataAside{}, func() {
		t.log(slog.LevelWarn, "set the old data aside, to join again with an empty directory", "reason", reason)
		t.setReport(Report{Waiting: "a new seat"})
		then()
	})
}
