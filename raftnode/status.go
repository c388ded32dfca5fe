package raftnode

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// State is a node's place in its cluster. It is a string.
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
	// Removed was a member, and will be again if its name is added back.
	Removed State = "removed"
)

// Status is what one node knows of itself just now. A client gets the same fields
// from its NodeStatus method.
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
	// Epoch numbers the cluster's history. It is 1 from the founding.
	Epoch uint64

	State State
	// WaitingFor says what keeps the node from being ready, and is empty if
	// nothing does.
	WaitingFor string
	// Warning says why the roster does not show the node's present name or
	// address, if it does not, and names any seed that was in another cluster
	// when the node started. It also tells of a certificate that is near its end,
	// or of files that could not replace it. The node works meanwhile.
	Warning string
	// CertificateExpiry is when the node's certificate runs out, or a CA above it
	// if that is sooner. It is zero without TLS.
	CertificateExpiry time.Time

	// Leader is the leader's name, or empty while none is known.
	Leader string
	// Term is Raft's term. Commit and Applied are the indexes of the last log
	// entries that the node knows to be committed, and has applied.
	Term, Commit, Applied uint64

	// Leases counts the leases, overdue ones included.
	Leases int
	// OverdueLeases is how many of them the node has found to be past their
	// deadline, and LiveLeases is the rest. When millions fall due at once,
	// finding them all takes some seconds.
	LiveLeases, OverdueLeases int
	// UnloadedLeases is how many the node has yet to read into memory, after a
	// start or a snapshot. It serves them meanwhile, and counts them as live.
	UnloadedLeases int
	// ReapedLeases counts the leases that have ended by running out, over the
	// cluster's whole life. Nodes that have applied the same entries agree on it.
	ReapedLeases uint64
	// SlowApplies counts the log entries that took over 100 ms to apply, and
	// the commits that took as long, since the node took its seat.
	SlowApplies uint64
	// LastSlowApply describes the latest of them, for people to read: when it
	// was, and its costliest command's service, kind, key or size, and proposer.
	LastSlowApply string
	// SetAside lists the data of the node's earlier seats, which is kept
	// until [Node.PurgeSetAside].
	SetAside []SetAside
}

// SetAside is old data that a node moved out of the way before it joined afresh:
//
//	type SetAside struct {
//		Path  string
//		Bytes int64
//	}
type SetAside = rsm.SetAside

// Status returns the node's own view. It never blocks, and needs no quorum.
func (n *Node) Status() Status { return n.reporter.status() }

// Ready waits until the node has a leader, has caught up with it, and holds the
// role that the cluster's goal asks of it. If ctx ends first, the error says what
// the node is waiting for. A node that is not wanted keeps waiting, since it may
// yet be added; its error then matches [ErrNotMember] or [ErrRemoved].
func (n *Node) Ready(ctx context.Context) error {
	for ctx.Err() == nil {
		changed := n.active.changed.Changed()
		if err := n.local.tasks.stopped(); err != nil {
			return err
		}
		if a := n.active.Load(); a != nil && a.replica.Barrier(ctx) == nil && n.reporter.snapshot().waitingFor(ready) == "" {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	if err := n.reporter.unwanted(); err != nil {
		return fmt.Errorf("not ready: %w: %w", err, context.Cause(ctx))
	}
	return fmt.Errorf("not ready: waiting for %s: %w", cmp.Or(n.Status().WaitingFor, "the leader to answer"), context.Cause(ctx))
}

func (s Status) encode(cluster *wire.Cluster) *wire.NodeStatus {
	encoded := &wire.NodeStatus{
		Name: s.Name, Address: s.Address, Cluster: cluster, State: string(s.State), WaitingFor: s.WaitingFor, Warning: s.Warning,
		Leader: s.Leader, Term: s.Term, Commit: s.Commit, Applied: s.Applied, Leases: uint64(s.Leases), SlowApplies: s.SlowApplies,
		LastSlowApply: s.LastSlowApply,
		LiveLeases:    uint64(s.LiveLeases), OverdueLeases: uint64(s.OverdueLeases),
		UnloadedLeases: uint64(s.UnloadedLeases), ReapedLeases: s.ReapedLeases,
	}
	if !s.CertificateExpiry.IsZero() {
		encoded.CertificateExpiry = s.CertificateExpiry.Unix()
	}
	if s.ID != uuid.Nil {
		encoded.Id = s.ID[:]
	}
	for _, aside := range s.SetAside {
		encoded.SetAside = append(encoded.SetAside, &wire.SetAside{Path: []byte(aside.Path), Bytes: aside.Bytes})
	}
	return encoded
}
