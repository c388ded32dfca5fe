package sim

import (
	"cmp"
	"errors"
	"log/slog"
	"strings"

	"github.com/google/uuid"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/recorder"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/storage"
)

// process is one run of a node. It does what package raftnode does around the state machines: it
// opens the directory, gets a seat, runs a replica on it, and starts again if the seat is lost.
type process struct {
	owner
	w *world
	// dialled is when a member first tried to open a stream to it while it had no replica, or zero.
	started, dialled instant
	log              *slog.Logger
	// damage is what was wrong with the directory at the start, until its data is set aside.
	damage error

	services rsm.Services
	members  *membersvc.Service
	leases   *leasesvc.Service
	keys     *kvsvc.Service
	recorder *recorder.Service
	health   rsm.Health
	// keeper is nil unless the ledger's state is outside the library.
	keeper *outside.Keeper

	// enroller is nil until the directory is open, and the process takes no connection before that.
	enroller *enroller
	replica  *replica
}

// seedAddress is a DNS name for every host that is deployed.
const seedAddress = "cluster.test:7400"

func (h *host) start() {
	p := &process{owner: owner{host: h}, w: h.w, started: h.w.now, log: h.w.logger(h)}
	h.process = p
	h.starts++
	h.onDisk(&p.owner, func() {
		if h.directory == nil {
			h.directory = h.newDirectory(storage.Identity{})
		}
		p.damage = h.directory.open()
		p.w.note(h.name, "starts at %s, with seat %d and entries up to %d", h.address, h.directory.identity.Seat, h.directory.synced.last())
		claim := p.claim()
		p.buildServices(claim)
		p.enroller = newEnroller(p, p.enrollmentConfig(claim))
		p.replaceDamaged()
	})
}

func (p *process) claim() *wire.Claim {
	h := p.host
	name, err := membership.ParseName(pick(h.dice, h.member, h.member, h.member, strings.ToUpper(h.member)))
	p.w.must(err)
	claim := &wire.Claim{Name: name.String(), NameKey: name.Key(), Address: h.address, Zone: h.zone(), Protocol: wire.Protocol, Machine: "ledger", MachineVersion: 1}
	if p.w.settings.Upgrade && h.index < p.w.settings.Founders && h.starts == 1 {
		claim.Protocol = 1
	}
	return claim
}

func (p *process) buildServices(claim *wire.Claim) {
	leases := leasesvc.New()
	p.members = membersvc.New(func() (rsm.Health, <-chan struct{}) { return p.health, nil }, leases, p.log)
	p.leases, p.keys = leases, kvsvc.New(leases)
	ledger := newLedger(p, leases)
	p.recorder = recorder.New(recorder.Config{Retention: p.keys.Retention})
	ledger.runner.OnWrite = p.recorder.Note
	p.services = rsm.Services{
		rsm.Core: versions.NewGate(claim, p.members, p.log), rsm.Membership: p.members, rsm.Leases: leases, rsm.KV: p.keys,
		rsm.Machine: ledger, rsm.MachineHistory: p.recorder,
	}
	if p.w.settings.Outside != "" {
		l := newOutsideLedger(ledger)
		p.services[rsm.Machine], p.keeper = l, l.keeper
	}
}

func (p *process) enrollmentConfig(claim *wire.Claim) fsm.Config {
	s, founded := p.w.settings, p.w.members.cluster != uuid.Nil
	config := fsm.Config{
		Claim: claim, Seeds: []string{seedAddress}, Founders: hostNames[:s.Founders], ElectionTimeout: timeout, Rand: p.host.dice.fork().Rand,
		FixedAddress: founded, // This spares a lone founder its first wait for callers, in which nothing would happen.
	}
	if s.Founders == 1 && p.host.index == 0 && (!founded || s.Seedless && p.host.directory.identity.ClusterID == uuid.Nil) {
		config.Seeds = nil
	}
	return config
}

func (p *process) roster() membersvc.RosterView {
	roster, _ := p.members.Roster()
	return roster
}

// do runs a job of the enrollment, and stops the process if that fails.
func (p *process) do(job fsm.Job, then func()) {
	p.enroller.start(job, func(done fsm.Done) {
		if done.Err != nil {
			p.exit(done.Err)
		} else {
			then()
		}
	})
}

func (p *process) replaceDamaged() {
	if p.damage == nil {
		p.getSeat()
		return
	}
	p.w.must(p.members.Load(rsm.NewView(&p.host.directory.state, rsm.Membership, 0)))
	p.do(fsm.CheckNotAlone{}, func() { p.do(fsm.ReplaceDamaged{}, p.getSeat) })
}

func (p *process) getSeat() {
	if p.host.directory.identity.Seat == 0 {
		p.do(fsm.Seek{}, p.writeFirstState)
	} else {
		p.writeFirstState()
	}
}

// writeFirstState writes a founder's first state, unless it has one, and then loads the replica.
func (p *process) writeFirstState() {
	d := p.host.directory
	record, err := fsm.Founding(d.identity)
	if p.w.must(err); record == nil || d.state.applied.Index > 0 {
		p.loadReplica()
		return
	}
	p.host.database = database{} // A node that founds a cluster refuses a database that has been used.
	first, err := apply.Found(&d.state, rsm.Membership, func(tx *rsm.Tx) error {
		return errors.Join(versions.Found(tx, record), p.members.Found(tx, record))
	})
	p.w.must(err)
	p.w.raft.founded(first, raftconf.FromConfState(d.state.applied.Conf))
	write := &core.Write{Reset: &first, HardState: &pb.HardState{Term: &first.Term, Commit: &first.Index}}
	d.beginWrite(write)
	p.host.onDisk(&p.owner, func() {
		d.finishWrite(write)
		p.loadReplica()
	})
}

func (p *process) loadReplica() {
	r := newReplica(p)
	p.enroller.step(fsm.Learned{Servers: p.roster().Servers()})
	tombstone, err := fsm.Tombstone(p.host.directory.identity)
	if p.w.must(err); tombstone != nil {
		p.do(fsm.Removed{Tombstone: tombstone}, p.getSeat)
		return
	}
	p.enroller.start(fsm.CheckOnlyVoter{}, func(done fsm.Done) {
		if err := cmp.Or(done.Err, r.core.CheckSoleVoter(done.Applied)); err != nil {
			p.exit(err)
		} else {
			r.run()
		}
	})
}

// removed gives up the seat, which the cluster has dropped, and waits to be added again.
func (p *process) removed(tombstone *wire.Tombstone) {
	p.w.note(p.host.name, "learns that seat %d was dropped", tombstone.GetSeat())
	p.w.members.evicted(p.replica)
	p.replica.stop(membersvc.RemovalError(tombstone))
	p.enroller.afterWrites(func() { p.do(fsm.Removed{Tombstone: tombstone}, p.getSeat) })
}

// exit stops the process in an orderly way, and checks that it had reason to.
func (p *process) exit(cause error) {
	h := p.host
	p.w.note(h.name, "stops: %v", cause)
	switch {
	case errors.Is(cause, errDiskFull), errors.Is(cause, errHookFailed), errors.Is(cause, rsm.ErrClosed), p.damage != nil && errors.Is(cause, p.damage):
	case errors.Is(cause, membership.ErrNameTaken) && p.w.members.hasTwin(h):
		p.w.count(twinRefused)
	case errors.Is(cause, rsm.ErrIncompatible) && p.enroller.fsm.Claim().GetProtocol() < wire.Protocol:
		p.w.after(nil, 0, p.w.reconcile) // It is upgraded, and started again.
	default:
		p.w.violate("a node stops only for a fault", "%v stopped: %v", h, cause)
	}
	if p.replica != nil {
		p.replica.stop(cause)
	}
	h.kill(errors.Is(cause, errDiskFull)) // A write that failed is as uncertain as one that a power cut met.
}

// end is the end of the process, for any reason.
func (p *process) end() {
	if p.replica != nil {
		p.replica.end()
	}
	if d := p.host.directory; d != nil {
		d.state.loseUnflushed(p.host.dice)
	}
	if p.keeper != nil {
		p.host.database.loseUnsynced(p.host.dice)
	}
	p.ended, p.host.process = true, nil
}
