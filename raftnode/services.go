package raftnode

import (
	"maps"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/machine"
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
	gate       *versions.Gate
	runner     *machine.Runner
}

// newServices builds the services, with m as the user's machine. Tests add or replace
// services through extra.
func newServices(m *adapter, extra rsm.Services) *services {
	s := &services{leases: leasesvc.New()}
	s.membership = membersvc.New(s.health.Latest, s.leases, m.log)
	s.gate = versions.NewGate(m.build, s.membership, m.log)
	var ended func(*machine.Tx, lease.ID, string) error
	if holder, ok := m.machine.(MachineLeaseHolder); ok {
		ended = func(tx *machine.Tx, id lease.ID, ref string) error { return holder.LeaseEnded(tx, id, ref) }
	}
	s.runner = machine.NewRunner(s.leases, ended)
	m.gate, m.runner = s.gate, s.runner
	s.all = rsm.Services{rsm.Core: coreService{s.gate}, rsm.Membership: s.membership, rsm.Leases: s.leases, rsm.KV: kvsvc.New(s.leases), rsm.Machine: m}
	maps.Copy(s.all, extra)
	return s
}

// roster returns the roster as of the last commit.
func (s *services) roster() membersvc.RosterView {
	roster, _ := s.membership.Roster()
	return roster
}
