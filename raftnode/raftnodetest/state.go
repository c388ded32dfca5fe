package raftnodetest

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/monitor"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

// State runs a machine on a map, with no cluster, disk or goroutine, for table
// tests. Its [raftnode.Tx] is the one that a node uses, with the same limits,
// leases and hooks. Whatever would stop a node fails the test.
//
// Use it only on the test's goroutine.
type State struct {
	// Caller is what [raftnode.Tx.Caller] returns. It starts as "test".
	Caller string

	t       testing.TB
	machine raftnode.Machine
	runner  *machine.Runner
	leases  *leasesvc.Service

	values    rsmtest.State
	stamp     rsm.Stamp
	deadlines map[lease.ID]rsm.Time
}

// NewState returns an empty state at the machine's own version, and has the
// machine load it.
func NewState(t testing.TB, m raftnode.Machine) *State {
	t.Helper()
	s := &State{Caller: "test", t: t, machine: m, leases: leasesvc.New(), deadlines: map[lease.ID]rsm.Time{}}
	s.runner = newRunner(m, s.leases)
	s.must(s.leases.Load(rsm.NewView(&s.values, rsm.Leases, 0)))

	version := 1
	if versioner, ok := machine.As[raftnode.MachineVersioner](m); ok {
		_, version = versioner.Version()
	}
	s.SetVersion(version)
	if loader, ok := m.(raftnode.MachineLoader); ok {
		s.must(s.Read(loader.Load))
	}
	return s
}

func newRunner(m raftnode.Machine, leases *leasesvc.Service) *machine.Runner {
	var ended func(*machine.Tx, lease.ID, string) error
	if holder, ok := m.(raftnode.MachineLeaseHolder); ok {
		ended = func(tx *machine.Tx, id lease.ID, ref string) error { return holder.LeaseEnded(tx, id, ref) }
	}
	return machine.NewRunner(leases, ended)
}

// SetVersion sets the version that the machine is told the cluster runs.
func (s *State) SetVersion(version int) {
	s.t.Helper()
	s.setCore(rsm.VersionsKey, &wire.Versions{Protocol: wire.Protocol, MachineVersion: uint32(version)})
}

// Apply does what [raftnode.Node.Propose] would: it calls the machine's Check, if there is
// one, and then its Apply. The error is from Check, or is a [raftnode.Rejection].
func (s *State) Apply(command []byte) (result []byte, err error) {
	s.t.Helper()
	if checker, ok := machine.As[raftnode.MachineChecker](s.machine); ok {
		if err := s.Read(func(v raftnode.View) error { return checker.Check(v.Version(), command) }); err != nil {
			return nil, rsm.NotApplied(rsm.Mark(err, rsm.ErrInvalid))
		}
	}
	if methods := machine.OutsideOf(s.machine); methods.Form != outside.InLibrary {
		return s.commit(rsm.Machine, func(tx *rsm.Tx) ([]byte, error) { return applyOutside(methods, tx, command) })
	}
	return s.run(func(tx *machine.Tx) ([]byte, error) { return s.machine.Apply(tx, bytes.Clone(command)) })
}

// applyOutside gives a command to a machine whose state is outside the library.
func applyOutside(methods machine.Outside, tx *rsm.Tx, command []byte) ([]byte, error) {
	return unmonitored(methods).Apply(outside.Command{Stamp: tx.Stamp(), Version: tx.Versions().GetMachineVersion(), Data: command})
}

func unmonitored(methods machine.Outside) outside.Machine {
	return methods.Monitored(new(monitor.Monitor), func(rsm.Stamp, []byte) monitor.Subject { return monitor.Subject{} })
}

// Update runs a function as if it were a command, to set a case up or to test a
// part of Apply. The error is a [raftnode.Rejection], and then nothing has changed.
func (s *State) Update(update func(tx raftnode.Tx) error) error {
	s.t.Helper()
	_, err := s.run(func(tx *machine.Tx) ([]byte, error) { return nil, update(tx) })
	return err
}

// Read calls read with the state, and returns its error.
func (s *State) Read(read func(v raftnode.View) error) error {
	return machine.Look(rsm.NewView(&s.values, rsm.Machine, s.stamp.Time), func(v *machine.View) error { return read(v) })
}

// Grant returns a new lease. Nothing renews it.
func (s *State) Grant(ttl time.Duration) lease.ID {
	s.t.Helper()
	granted := s.askLeases(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_GRANT, TtlMillis: []uint64{uint64(ttl.Milliseconds())}})
	id := lease.ID(granted.GetFirstId())
	s.deadlines[id] = s.stamp.Time.Add(ttl.Truncate(time.Millisecond))
	return id
}

// Revoke ends a lease, and calls the machine's LeaseEnded for each reference on it.
func (s *State) Revoke(id lease.ID) {
	s.t.Helper()
	delete(s.deadlines, id)
	s.askLeases(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REVOKE, Ids: []uint64{uint64(id)}})
}

// Advance moves the cluster clock forward, and then ends the leases that have expired.
// Nothing else moves the clock.
func (s *State) Advance(d time.Duration) {
	s.t.Helper()
	s.stamp.Time = s.stamp.Time.Add(max(d, 0))
	s.askLeases(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_TICK})
	for _, id := range slices.Sorted(maps.Keys(s.deadlines)) {
		if s.deadlines[id] <= s.stamp.Time {
			s.Revoke(id)
		}
	}
}

func (s *State) askLeases(command *wire.LeaseCommand) *wire.LeaseResult {
	s.t.Helper()
	body, err := proto.Marshal(command)
	s.must(err)
	encoded, err := s.commit(rsm.Leases, func(tx *rsm.Tx) ([]byte, error) { return s.leases.Apply(tx, body) })
	result := &wire.LeaseResult{}
	s.must(errors.Join(err, proto.Unmarshal(encoded, result)))
	return result
}

func (s *State) run(apply func(*machine.Tx) ([]byte, error)) ([]byte, error) {
	s.t.Helper()
	return s.commit(rsm.Machine, func(tx *rsm.Tx) ([]byte, error) { return s.runner.Apply(tx, apply) })
}

// commit runs one command in a transaction of its own.
func (s *State) commit(service rsm.ServiceID, apply func(*rsm.Tx) ([]byte, error)) ([]byte, error) {
	s.t.Helper()
	s.stamp.Position++
	s.stamp.Proposer = s.Caller
	tx := rsm.Begin(&s.values)
	result, err := tx.Run(service, s.stamp, apply)
	if err != nil && !outside.IsOutcome(err) {
		s.t.Fatalf("this would stop the node: %v", err)
	}
	s.must(tx.Flush(&s.values))
	s.setCore(rsm.CursorKey, &wire.Cursor{Position: s.stamp.Position, Time: int64(s.stamp.Time)})
	tx.Committed()
	s.leases.Committed(s.stamp.Time)
	return result, err
}

func (s *State) setCore(key string, record proto.Message) {
	s.t.Helper()
	encoded, err := proto.Marshal(record)
	s.must(errors.Join(err, s.values.Set(rsm.StoredKey(rsm.Core, []byte(key)), encoded)))
}

func (s *State) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
