package raftnode

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/spool"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/supervisor"
	"github.com/quorate/quorate/raftnode/internal/vitals"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

// reporter reports a node's status to its program, to clients and to package admin.
type reporter struct {
	claim           *wire.Claim
	tls             *auth.Credentials
	plaintext       *transport.PlaintextCallers // It is nil without Config.MixedTLS.
	electionTimeout time.Duration
	store           *storage.Store
	services        *services
	enroller        *enroll.Enroller
	active          *activeSlot
	stopped         func() error
	// authorizes says that the program has set Config.Authorize.
	authorizes bool
	logQueue   *spool.Queue
	supervisor supervisor.Supervisor // It may be nil.

	meters replica.Meters
	record vitals.Record
}

func (r *reporter) condition() condition {
	s := condition{enrolment: r.enroller.Report(), removed: r.store.Identity().Tombstone != nil, stopped: r.stopped()}
	s.blocked = awaitedByApplier(r.blockedCalls())
	if a := r.active.Load(); a != nil {
		s.seat, s.raft, s.roster = a.seat, a.replica.Status(), r.services.roster()
		s.unanswered = r.unanswered(s)
	}
	return s
}

func (r *reporter) status() Status {
	now, cluster := r.condition(), r.enroller.Cluster()
	s := Status{
		Name: r.claim.GetName(), Address: r.claim.GetAddress(), ID: r.store.Identity().Member,
		Cluster: cluster.GetName(), Epoch: cluster.GetEpoch().GetNumber(),
		State: now.state(), WaitingFor: now.waitingFor(ready), CertificateExpiry: r.tls.Expiry(),
		Term: now.raft.Term, Commit: now.raft.Commit, Applied: now.raft.Applied, SlowApplies: now.raft.SlowApplies, LastSlowApply: now.raft.LastSlowApply,
	}
	facts := r.facts(now)
	v := facts.Verdict()
	s.Verdict, s.Remedies, s.Warning = strings.ToValidUTF8(v.String(), "?"), v.Remedies, facts.Warning
	s.Latencies = vitals.Latencies(r.stages(now, facts.Servers))
	if s.ID == uuid.Nil {
		s.ID, _ = uuid.FromBytes(r.claim.GetId())
	}
	s.ClusterID, _ = uuid.FromBytes(cluster.GetId())
	s.DroppedLogLines = r.logQueue.Dropped()
	s.TLSMigration = r.tlsMigration()
	for _, aside := range r.store.Asides() {
		s.SetAside = append(s.SetAside, SetAside(aside))
	}
	if now.seat != 0 {
		s.Name, s.Leader = cmp.Or(now.roster.Claim(now.seat).GetName(), s.Name), now.roster.Claim(now.raft.Leader).GetName()
		leases := r.services.leases.Counts()
		s.Leases, s.LiveLeases, s.OverdueLeases = leases.Total, leases.Total-leases.Overdue, leases.Overdue
		s.UnloadedLeases, s.ReapedLeases = leases.Unloaded, leases.Reaped
	}
	return s
}

// warnings returns [Status.Warning]. Each part is read from its cause, so it ends with that.
func (r *reporter) warnings(now condition, shortage error) string {
	all := []string{now.enrolment.Warnings(), r.tls.Warning(), r.logQueue.Warning()}
	if shortage != nil {
		all = append(all, "new clients are turned away: "+shortage.Error())
	}
	all = append(all, r.tlsWarnings()...)
	if r.supervisor != nil {
		all = append(all, r.supervisor.Warning())
	}
	for _, call := range r.blockedCalls() {
		all = append(all, call.String())
	}
	return strings.Join(slices.DeleteFunc(all, func(warning string) bool { return warning == "" }), "; ")
}

// unwanted returns the error for a call on a node that the cluster has removed or has not
// added. For any other node it returns nil.
func (r *reporter) unwanted() error {
	if tombstone, _ := fsm.Tombstone(r.store.Identity()); tombstone != nil {
		return membersvc.RemovalError(tombstone)
	}
	if report := r.enroller.Report(); report.Unwanted {
		return notMember(report.Waiting)
	}
	return nil
}

// noReplica returns the error for a remote call on a node with no active replica.
func (r *reporter) noReplica() error {
	return cmp.Or(r.unwanted(), notMember(r.condition().waitingFor(ready)))
}

func notMember(waitingFor string) error {
	return fmt.Errorf("%w: it is waiting for %s", ErrNotMember, waitingFor)
}

// beacon returns the next beacon for a client, given the last one that it was sent, if any.
func (r *reporter) beacon(last *wire.Beacon, sendAway bool) *wire.Beacon {
	now, need := r.condition(), newClient
	b := &wire.Beacon{Protocol: wire.Protocol, Cluster: r.enroller.Cluster(), ElectionTimeout: int64(r.electionTimeout)}
	if now.seat == 0 {
		b.Unfit = rsm.EncodeError(r.noReplica())
		return b
	}
	b.Version, b.HasState, b.Time = now.roster.Version(), now.hasState(), int64(now.raft.Time)
	if b.GetVersion() != last.GetVersion() {
		b.Servers = now.roster.Servers()
	}
	if last != nil && last.GetUnfit() == nil {
		need = servedClient
	}
	if sendAway {
		b.Unfit = rsm.EncodeError(errShuttingDown)
	} else if waitingFor := now.waitingFor(need); waitingFor != "" {
		b.Unfit = rsm.EncodeError(cmp.Or(now.raft.Suspended, fmt.Errorf("it is waiting for %s", waitingFor)))
	}
	return b
}
