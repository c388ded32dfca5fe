package raftnode

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/monitor"
)

// State is a node's role in its cluster, or the reason that it has none. It is a string.
type State = rsm.NodeState

// The states of a node.
const (
	// Waiting is a node that has no copy of the log yet, or has stopped.
	Waiting State = "waiting"
	// Learner has the log and no vote.
	Learner State = "learner"
	// Follower is a voter that does not lead.
	Follower State = "follower"
	// Leader is the voter that orders the writes.
	Leader State = "leader"
	// Removed is a node that was a member. It rejoins if its name is added again.
	Removed State = "removed"
)

// Status is a node's current view of itself. A client gets the same fields from its
// NodeStatus method.
type Status struct {
	// Name is the node's name, and Address where it tells others to reach it.
	Name, Address string
	// ID is the member's UUID. It is zero until the node has first joined,
	// unless the Config gives one.
	ID uuid.UUID

	// Cluster and ClusterID say which cluster the node is in, or is waiting
	// to join. The ID is zero while it knows of none.
	Cluster   string
	ClusterID uuid.UUID
	// Epoch is 1 when the cluster is founded, and increases with each [Restore] or
	// [Recover]. Each epoch is a separate Raft history.
	Epoch uint64

	State State
	// Verdict names the most serious problem that the node knows of, in itself or in its
	// cluster, or says that there is none. Remedies says what to do about it. Both are for
	// people, and head the status page.
	Verdict  string
	Remedies []string
	// WaitingFor says what keeps the node from being ready, and is empty if
	// nothing does.
	WaitingFor string
	// Warning reports problems that do not stop the node from working: why the member list
	// does not show the node's current name or address, any seed that is in another
	// cluster, Config.MixedTLS, a peer that disagrees about TLS, a certificate that is about
	// to expire, new certificate files that could not be loaded, a Logger that is blocked or
	// failing, a shortage of file descriptors, or a method or hook of the program that has not returned.
	// Each ends with its cause.
	Warning string
	// CertificateExpiry is when the node's certificate expires, or a CA in its chain if
	// that is sooner. It is zero without TLS.
	CertificateExpiry time.Time
	// TLSMigration says who in the whole cluster still uses plaintext. It is nil unless this node,
	// or another that it has heard from, has Config.MixedTLS.
	TLSMigration *TLSMigration

	// Leader is the leader's name, or empty while none is known.
	Leader string
	// Term is Raft's term. Commit and Applied are the indexes of the last log
	// entries that the node knows to be committed, and has applied.
	Term, Commit, Applied uint64

	// Leases counts the leases, overdue ones included.
	Leases int
	// OverdueLeases is how many leases the node has found to be past their deadline, and LiveLeases
	// is the rest. When millions expire at once, finding them all takes some seconds.
	LiveLeases, OverdueLeases int
	// UnloadedLeases is how many leases the node has yet to read into memory, after a start or a
	// snapshot. It serves them meanwhile, and counts them as live.
	UnloadedLeases int
	// ReapedLeases counts the leases that have ended by expiring, over the cluster's whole
	// life. Nodes that have applied the same entries agree on it.
	ReapedLeases uint64
	// SlowApplies counts the log entries that took over 100 ms to apply, and the writes of
	// the applied state that took as long, since the node last started or joined.
	SlowApplies uint64
	// LastSlowApply describes the latest event that SlowApplies counted, for people to read: when
	// it happened, and the service, kind, key or size, and proposer of its slowest command.
	LastSlowApply string
	// DroppedLogLines counts the lines that Config.Logger never got, because it was blocked, too
	// slow or failing.
	DroppedLogLines uint64
	// Latencies says how long each stage of a write has taken on this node in the last minute. A
	// stage in which nothing happened is left out.
	Latencies []Latency
	// SetAside lists the old data that the node moved aside before it rejoined. That data
	// is kept until [Node.PurgeSetAside].
	SetAside []SetAside
}

// SetAside is old data that a node moved to a subdirectory before it rejoined with an empty
// log:
//
//	type SetAside struct {
//		Path  string
//		Bytes int64
//	}
type SetAside = rsm.SetAside

// Latency is a histogram of one stage of a write. docs/operations.md says how to read it.
//
//	type Latency struct {
//		// Stage is "write" for the whole, or "admission", "queue", "sync", "round_trip",
//		// "replication", "apply" or "commit". Of is the peer, or the service of an apply.
//		Stage, Of string
//		// Count is how many have ended. The quantiles and the maximum are rounded up to the end
//		// of their bucket, so they can be up to twice too high.
//		Count                                           uint64
//		MeanSeconds, P50Seconds, P99Seconds, MaxSeconds float64
//		// RunningSeconds is the age of one that has not ended yet, or zero.
//		RunningSeconds float64
//		// Buckets has the buckets that are not empty, shortest first.
//		Buckets []LatencyBucket
//	}
type Latency = rsm.Latency

// LatencyBucket counts the durations that were at most UpToSeconds, and over half of that:
//
//	type LatencyBucket struct {
//		UpToSeconds float64
//		Count       uint64
//	}
type LatencyBucket = rsm.LatencyBucket

// Status returns the node's own view. It never blocks, and needs no quorum.
func (n *Node) Status() Status { return n.reporter.status() }

// Ready waits until the node has a leader, has caught up with it, and has the role (voter
// or learner) that was requested for it. If ctx ends first, the error says what the node is
// waiting for. A node that has not been added, or was removed, keeps waiting, since it may
// still be added; its error then matches [ErrNotMember] or [ErrRemoved].
func (n *Node) Ready(ctx context.Context) error {
	for ctx.Err() == nil {
		changed := n.active.changed.Changed()
		if err := n.local.tasks.stopped(); err != nil {
			return err
		}
		if a := n.active.Load(); a != nil && a.replica.Barrier(ctx) == nil {
			now := n.reporter.condition()
			// The node has caught up, so a majority has answered, and any blocked command came after this call.
			now.blocked, now.unanswered = "", false
			if now.waitingFor(ready) == "" {
				return nil
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	if err := n.reporter.unwanted(); err != nil {
		return fmt.Errorf("not ready: %w: %w", err, context.Cause(ctx))
	}
	slow := awaitedByApplier(n.services.runner.Running(monitor.SlowAfter))
	return fmt.Errorf("not ready: waiting for %s: %w", cmp.Or(slow, n.Status().WaitingFor, "the leader to answer"), context.Cause(ctx))
}

func (s Status) encode(cluster *wire.Cluster) *wire.NodeStatus {
	encoded := &wire.NodeStatus{
		Name: s.Name, Address: s.Address, Cluster: cluster, State: string(s.State), WaitingFor: s.WaitingFor, Warning: s.Warning,
		Leader: s.Leader, Term: s.Term, Commit: s.Commit, Applied: s.Applied, Leases: uint64(s.Leases), SlowApplies: s.SlowApplies,
		LastSlowApply: s.LastSlowApply, Verdict: s.Verdict, Remedies: s.Remedies,
		LiveLeases: uint64(s.LiveLeases), OverdueLeases: uint64(s.OverdueLeases),
		UnloadedLeases: uint64(s.UnloadedLeases), ReapedLeases: s.ReapedLeases, DroppedLogLines: s.DroppedLogLines,
	}
	encoded.TlsMigration = mixedtls.Encode(s.TLSMigration)
	if !s.CertificateExpiry.IsZero() {
		encoded.CertificateExpiry = s.CertificateExpiry.Unix()
	}
	if s.ID != uuid.Nil {
		encoded.Id = s.ID[:]
	}
	for _, l := range s.Latencies {
		encoded.Latencies = append(encoded.Latencies, rsm.EncodeLatency(l))
	}
	for _, aside := range s.SetAside {
		encoded.SetAside = append(encoded.SetAside, &wire.SetAside{Path: []byte(aside.Path), Bytes: aside.Bytes})
	}
	return encoded
}
