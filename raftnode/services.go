package raftnode

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/recorder"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/versions"
)

// services holds the services that run on a node's log. They last as long as the node, even
// if it loses its seat and gets another.
type services struct {
	all        rsm.Services
	health     replica.HealthBoard
	membership *membersvc.Service
	leases     *leasesvc.Service
	keys       *kvsvc.Service
	gate       *versions.Gate
	runner     *machine.Runner
	keeper     *outside.Keeper
}

// newServices builds the services, with m as the user's machine. Tests add or replace
// services through e.
func newServices(m *adapter, e env.Env) *services {
	s := &services{leases: leasesvc.New()}
	s.membership = membersvc.New(s.health.Latest, s.leases, m.log)
	s.gate = versions.NewGate(m.build, s.membership, m.log)
	var ended func(*machine.Tx, lease.ID, string) error
	if holder, ok := m.machine.(MachineLeaseHolder); ok {
		ended = func(tx *machine.Tx, id lease.ID, ref string) error { return holder.LeaseEnded(tx, id, ref) }
	}
	s.runner = machine.NewRunner(s.leases, ended)
	methods, keep := machine.OutsideOf(m.machine), cmp.Or(e.Retention, core.DefaultRetention)
	s.keeper = outside.New(outside.Config{
		Form: methods.Form, Machine: methods.Monitored(&s.runner.Monitor, m.subject), Commands: keep.Entries, Bytes: keep.Bytes, Logger: m.log,
	})
	m.gate, m.runner, m.keeper = s.gate, s.runner, s.keeper
	s.keys = kvsvc.New(s.leases)
	changes := newRecorder(m.machine, s.keys)
	s.runner.OnWrite = changes.Note
	s.all = rsm.Services{rsm.Core: coreService{s.gate}, rsm.Membership: s.membership, rsm.Leases: s.leases, rsm.KV: s.keys, rsm.Machine: m, rsm.MachineHistory: changes}
	maps.Copy(s.all, e.Services)
	return s
}

// newRecorder returns the service that keeps the history of a machine, which may be nil.
func newRecorder(m Machine, keys *kvsvc.Service) *recorder.Service {
	config := recorder.Config{Retention: keys.Retention}
	if m == nil {
		config.Refusal = errNoMachine
	} else if machine.OutsideOf(m).Form != outside.InLibrary {
		config.Refusal = rsm.Errorf(ErrInvalid, "the machine's state is outside the library, so it has no keys to list or watch")
	}
	if watchable, ok := machine.As[MachineWatchable](m); ok {
		config.Watchable = slices.Clone(watchable.Watchable())
	}
	return recorder.New(config)
}

// roster returns the roster as of the last commit.
func (s *services) roster() membersvc.RosterView {
	roster, _ := s.membership.Roster()
	return roster
}
