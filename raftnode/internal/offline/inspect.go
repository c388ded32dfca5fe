package offline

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
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/storage"
)

// Inspection has the fields of raftnode.Inspection, which documents them.
type Inspection struct {
	Name, Cluster                        string
	ClusterID                            uuid.UUID
	Epoch                                uint64
	Taken                                time.Time
	LastTerm, LastIndex, Commit, Applied uint64
	Servers                              []membership.Member
	Joint                                bool
	Keys, MachineKeys, Leases            int
	Machine                              string
	MachineVersion                       int
	Digest                               string
	EpochPending                         bool
	Removed                              string
	SetAside                             []rsm.SetAside
}

// Inspect reads and verifies the data directory of a stopped node.
func Inspect(ctx context.Context, e env.Env, dir string) (in Inspection, err error) {
	err = storage.Examine(dir, storage.Options{FS: e.FS}, func(d *storage.Stopped) error {
		id := d.Identity
		in = Inspection{
			Name: id.Name, Cluster: id.ClusterName, ClusterID: id.ClusterID, Epoch: id.Epoch, EpochPending: id.EpochPending,
			LastTerm: d.LastTerm, LastIndex: d.LastIndex, Commit: d.Commit, Applied: d.Applied.Index,
		}
		if tombstone := new(wire.Tombstone); id.Tombstone != nil && proto.Unmarshal(id.Tombstone, tombstone) == nil {
			in.Removed = membersvc.RemovalError(tombstone).Error()
		}
		for _, aside := range d.Asides {
			in.SetAside = append(in.SetAside, rsm.SetAside(aside))
		}
		return in.survey(ctx, d.Scan)
	})
	if err != nil {
		return Inspection{}, fmt.Errorf("inspect: %w", err)
	}
	return in, nil
}

// InspectBackup reads and verifies a backup.
func InspectBackup(ctx context.Context, backup io.Reader) (Inspection, error) {
	snapshot, err := archive.NewReader(backup)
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

// survey reads a state's records to fill in the counts, the digest and the servers. It
// keeps only membership's records and the versions in memory.
func (in *Inspection) survey(ctx context.Context, records storage.Records) error {
	kept := rsm.Begin(noState{})
	digest, cursor := newStateDigest(), new(wire.Cursor)
	err := records(func(stored, value []byte) bool {
		digest.add(stored, value)
		switch service, key := rsm.ServiceID(stored[0]), stored[1:]; {
		case service == rsm.Membership, service == rsm.Core && string(key) == rsm.VersionsKey:
			kept.Tx(service).Set(key, slices.Clone(value))
		case service == rsm.Core && string(key) == rsm.CursorKey:
			_ = proto.Unmarshal(value, cursor) // A damaged cursor is hashed like any other record.
		case service == rsm.Leases:
			in.Leases += leasesvc.Held(key, value)
		case service == rsm.KV && kvsvc.Holds(key):
			in.Keys++
		case service == rsm.Machine:
			in.MachineKeys++
		}
		return ctx.Err() == nil
	})
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	if cursor.GetAhead() == 0 { // Otherwise the state holds part of an entry.
		in.Digest = fmt.Sprintf("%x", digest.sum())
	}

	members, view := membersvc.New(nil, leasesvc.New(), nil), &kept.Tx(rsm.Membership).View
	versions := view.Versions()
	if err := errors.Join(members.Load(view), view.Err()); err != nil {
		return rsm.Mark(err, rsm.ErrDamaged)
	}
	in.Machine, in.MachineVersion = versions.GetMachine(), int(versions.GetMachineVersion())
	roster, _ := members.Roster()
	in.Joint = roster.Joint()
	for _, server := range roster.Servers() {
		seat := rsm.Seat(server.GetSeat())
		role := roster.Role(seat)
		if role == 0 {
			continue
		}
		claim := roster.Claim(seat)
		id, _ := uuid.FromBytes(claim.GetId())
		in.Servers = append(in.Servers, membership.Member{Name: claim.GetName(), ID: id, Role: role, Address: claim.GetAddress(), Zone: claim.GetZone()})
	}
	return nil
}

// noState is an empty [rsm.Reader].
type noState struct{}

func (noState) Get([]byte) ([]byte, bool, error)                     { return nil, false, nil }
func (noState) Scan(_, _ []byte, _ func(_, _ []byte) bool) error     { return nil }
func (noState) ScanBack(_, _ []byte, _ func(_, _ []byte) bool) error { return nil }
