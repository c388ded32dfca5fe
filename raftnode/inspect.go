package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/storage"
)

// Inspection is what a data directory or a backup holds.
type Inspection struct {
	// Name is the node whose directory it is, or that took the backup.
	Name string
	// The cluster is zero for an import, and for a node that has joined none.
	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64
	// Taken is when the backup was written. It is zero for a directory.
	Taken time.Time

	// LastTerm and LastIndex are those of the log's last entry. Of several
	// survivors of one epoch, the best to [Recover] has the highest term, and
	// among those the highest index.
	LastTerm, LastIndex uint64
	// Commit is the last entry that is known to be committed, and Applied the
	// last whose effects are stored. In a backup both are LastIndex.
	Commit, Applied uint64

	// What follows is as of Applied, which after a crash can be well behind.

	// Servers has each voter's and learner's name, ID, role, address and zone.
	Servers []membership.Member
	// Joint says that a change of voters is half made.
	Joint bool
	// Keys counts the key-value store's keys, and MachineKeys the machine's.
	Keys, MachineKeys, Leases int
	// Machine and MachineVersion are those that the cluster runs. The version
	// is zero if it has no machine.
	Machine        string
	MachineVersion int
	// Digest is a SHA-256 of the replicated state, in hexadecimal. It is the same
	// for all replicas and backups of one epoch that have the same Applied. Of the
	// errors that are stored for idempotency keys, it covers only the codes.
	//
	// It is empty if the state holds part of the entry after Applied, as it may while
	// a very large entry is applied: no other state can be compared with that.
	Digest string

	// EpochPending says that the directory was restored or recovered, and has
	// not been started since. Servers is then still the old epoch's.
	EpochPending bool
	// Removed says how the directory lost its seat, if it knows that it has.
	Removed  string
	SetAside []SetAside
}

// Inspect reads the whole data directory of a stopped node, and so verifies it.
// It changes none of the data. A running node's is refused with [ErrDirInUse].
func Inspect(ctx context.Context, dir string) (in Inspection, err error) {
	err = storage.Examine(dir, offline(ctx), func(d *storage.Stopped) error {
		id := d.Identity
		in = Inspection{
			Name: id.Name, Cluster: id.ClusterName, ClusterID: id.ClusterID, Epoch: id.Epoch, EpochPending: id.EpochPending,
			LastTerm: d.LastTerm, LastIndex: d.LastIndex, Commit: d.Commit, Applied: d.Applied.Index,
		}
		if tombstone := new(wire.Tombstone); id.Tombstone != nil && proto.Unmarshal(id.Tombstone, tombstone) == nil {
			in.Removed = wiring.RemovalError(tombstone).Error()
		}
		for _, aside := range d.Asides {
			in.SetAside = append(in.SetAside, SetAside(aside))
		}
		return in.survey(ctx, d.Scan)
	})
	if err != nil {
		return Inspection{}, fmt.Errorf("inspect: %w", err)
	}
	return in, nil
}

// InspectBackup reads a whole backup, and verifies it as [Restore] would.
func InspectBackup(ctx context.Context, backup io.Reader) (Inspection, error) {
	snapshot, err := archive.NewReader(readerWithin(ctx, backup))
	if err != nil {
		return Inspection{}, fmt.Errorf("inspect: %w", err)
	}
	header, cluster := snapshot.Header, snapshot.Header.GetCluster()
	applied, records, err := storage.ReadSnapshot(snapshot)
	in := Inspection{
		Name: header.GetNode(), Cluster: cluster.GetName(), Epoch: cluster.GetEpoch().GetNumber(), Taken: time.Unix(header.GetUnixTime(), 0).UTC(),
		LastTerm: applied.Term, LastIndex: applied.Index, Commit: applied.Index, Applied: applied.Index,
	}
	in.ClusterID, _ = uuid.FromBytes(cluster.GetId())
	if err == nil {
		err = in.survey(ctx, records)
	}
	if err != nil {
		return Inspection{}, fmt.Errorf("inspect: %w", snapshot.Blame(err))
	}
	return in, nil
}

// survey counts a state's records, keeping in memory only the few that it reads.
func (in *Inspection) survey(ctx context.Context, records storage.Records) error {
	leases := lease.NewService()
	keys, kept := kv.NewService(leases), rsm.Begin(noState{})
	digest := newStateDigest()
	err := records(func(stored, value []byte) bool {
		digest.add(stored, value)
		switch service, key := rsm.ServiceID(stored[0]), stored[1:]; {
		case service == rsm.Membership, service == rsm.Core && string(key) == rsm.VersionsKey:
			kept.Tx(service).Set(key, slices.Clone(value))
		case service == rsm.Leases && leases.Holds(key):
			in.Leases++
		case service == rsm.KV && keys.Holds(key):
			in.Keys++
		case service == rsm.Machine:
			in.MachineKeys++
		}
		return ctx.Err() == nil
	})
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	in.Digest = digest.String()

	members, view := membership.NewService(nil, leases, nil), &kept.Tx(rsm.Membership).View
	versions := view.Versions()
	if err := errors.Join(members.Load(view), view.Err()); err != nil {
		return rsm.Mark(err, ErrDamaged)
	}
	in.Machine, in.MachineVersion = versions.GetMachine(), int(versions.GetMachineVersion())
	seating, _ := members.Seating()
	in.Joint = seating.Joint()
	for _, server := range seating.Servers() {
		seat := rsm.Seat(server.GetSeat())
		role := membership.Learner
		if seating.IsVoter(seat) {
			role = membership.Voter
		} else if !seating.IsLearner(seat) {
			continue
		}
		claim := seating.Claim(seat)
		id, _ := uuid.FromBytes(claim.GetId())
		in.Servers = append(in.Servers, membership.Member{Name: claim.GetName(), ID: id, Role: role, Address: claim.GetAddress(), Zone: claim.GetZone()})
	}
	return nil
}

// noState is an empty [rsm.Reader].
type noState struct{}

func (noState) Get([]byte) ([]byte, bool, error)                 { return nil, false, nil }
func (noState) Scan(_, _ []byte, _ func(_, _ []byte) bool) error { return nil }
