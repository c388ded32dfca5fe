package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// statusHeadStart is how long [Client.NodeStatus] waits for one node before it also asks the next.
// It is longer than searchHeadStart, because the caller wants the status of the first seed if that
// one is up.
const statusHeadStart = time.Second

// NodeStatus is one node's report on itself, with the fields of a raftnode.Status. Its JSON is the
// same as that of "quorate status --json", and of /status in package admin.
type NodeStatus struct {
	Name string `json:"name"`
	// Address is the one that the node advertises.
	Address string `json:"address"`
	// ID is the member's UUID. It may change until the node has joined.
	ID uuid.UUID `json:"id"`

	// Cluster is the cluster's name. ClusterID and Epoch are zero until
	// the node has founded or joined one.
	Cluster   string    `json:"cluster"`
	ClusterID uuid.UUID `json:"cluster_id"`
	Epoch     uint64    `json:"epoch"`

	State State `json:"state"`
	// Verdict names the most serious problem that the node knows of, or says that there is none,
	// and Remedies says what to do. Both are for people. A node of v0.1.0 gives neither.
	Verdict  string   `json:"verdict"`
	Remedies []string `json:"remedies"`
	// WaitingFor says what keeps the node from being ready, if anything does,
	// and Warning what else an operator should know. Both are for people.
	WaitingFor string `json:"waiting_for"`
	Warning    string `json:"warning"`
	// CertificateExpiry is when the node's certificate runs out. It is zero, and
	// left out of the JSON, without TLS.
	CertificateExpiry time.Time `json:"certificate_expiry,omitzero"`
	// TLSMigration says who in the whole cluster still uses plaintext. It is nil, and left out of the
	// JSON, unless some node accepts both plaintext and TLS.
	TLSMigration *TLSMigration `json:"tls_migration,omitempty"`

	// Leader is the leader's name, or empty if the node knows none.
	Leader string `json:"leader"`
	// Term is the Raft term, and Commit and Applied are indexes in the log.
	Term    uint64 `json:"term"`
	Commit  uint64 `json:"commit"`
	Applied uint64 `json:"applied"`
	// Leases counts the leases, overdue ones included.
	Leases int `json:"leases"`
	// OverdueLeases is how many leases the node has found to be past their deadline, and LiveLeases
	// is the rest.
	LiveLeases    int `json:"live_leases"`
	OverdueLeases int `json:"overdue_leases"`
	// UnloadedLeases is how many leases the node has yet to read into memory, after a start or a
	// snapshot. It serves them meanwhile, and counts them as live.
	UnloadedLeases int `json:"unloaded_leases"`
	// ReapedLeases counts the leases that have expired since the cluster was founded.
	ReapedLeases uint64 `json:"reaped_leases"`
	// SlowApplies counts the log entries and commits that were slow to apply.
	SlowApplies uint64 `json:"slow_applies"`
	// LastSlowApply describes the latest log entry or commit that was slow to apply, for people to
	// read.
	LastSlowApply string `json:"last_slow_apply"`
	// DroppedLogLines counts the lines that the node's log output never got, because it was blocked,
	// too slow or failing.
	DroppedLogLines uint64 `json:"dropped_log_lines"`
	// Latencies says how long each stage of a write has taken on the node in the last minute.
	Latencies []Latency `json:"latencies"`
	// SetAside lists the old data that the node has kept from before it last joined.
	SetAside []SetAside `json:"set_aside"`
}

// SetAside is old data that a node moved out of the way before it joined afresh.
// It is the same type as raftnode.SetAside:
//
//	type SetAside struct {
//		Path  string
//		Bytes int64
//	}
type SetAside = rsm.SetAside

// Latency is a histogram of one stage of a write. It is the same type as raftnode.Latency, which
// documents its fields.
type Latency = rsm.Latency

// LatencyBucket is the same type as raftnode.LatencyBucket.
type LatencyBucket = rsm.LatencyBucket

// TLSMigration is how far a cluster has moved from plaintext to TLS. It is the same type as
// raftnode.TLSMigration, which documents its fields.
type TLSMigration = mixedtls.Migration

// TLSNode is the same type as raftnode.TLSNode.
type TLSNode = mixedtls.Node

// PlaintextCaller is the same type as raftnode.PlaintextCaller.
type PlaintextCaller = mixedtls.Caller

// State is a node's current role in its cluster, or says that it is waiting to join or was removed.
// It is a string, and the same type as raftnode.State.
type State = rsm.NodeState

// The states of a node, as in package raftnode.
const (
	Waiting  State = "waiting"
	Learner  State = "learner"
	Follower State = "follower"
	Leader   State = "leader"
	Removed  State = "removed"
)

// statusJSON points into a NodeStatus, and overrides the encoding of its UUIDs.
type statusJSON struct {
	*statusFields
	ID        *optionalID `json:"id"`
	ClusterID *optionalID `json:"cluster_id"`
}

// statusFields is a NodeStatus without its methods.
type statusFields NodeStatus

func (s *NodeStatus) asJSON() *statusJSON {
	return &statusJSON{(*statusFields)(s), (*optionalID)(&s.ID), (*optionalID)(&s.ClusterID)}
}

// MarshalJSON writes a zero UUID as "", and an empty slice as [].
func (s NodeStatus) MarshalJSON() ([]byte, error) {
	s.SetAside, s.Remedies = append([]SetAside{}, s.SetAside...), append([]string{}, s.Remedies...)
	s.Latencies = append([]Latency{}, s.Latencies...)
	return json.Marshal(s.asJSON())
}

// UnmarshalJSON reads what MarshalJSON writes.
func (s *NodeStatus) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, s.asJSON()) }

// optionalID is a UUID whose zero value is written as the empty string.
type optionalID uuid.UUID

func (id *optionalID) MarshalText() ([]byte, error) {
	if uuid.UUID(*id) == uuid.Nil {
		return nil, nil
	}
	return uuid.UUID(*id).MarshalText()
}

func (id *optionalID) UnmarshalText(text []byte) error {
	return (*uuid.UUID)(id).UnmarshalText([]byte(cmp.Or(string(text), uuid.Nil.String())))
}

// NodeStatus returns the status of the first node that answers, in whatever state, and needs no
// quorum. It asks the seeds in order, and waits a second for each before it also asks the next. It
// skips only nodes of another cluster, and keeps asking for as long as ctx allows.
func (c *Client) NodeStatus(ctx context.Context) (NodeStatus, error) {
	var (
		t     = c.tracker
		work  sync.WaitGroup
		tried problems
		first atomic.Pointer[wire.NodeStatus]
	)
	asking, stop := rsm.Within(ctx, t.life)
	dialer := staggeredDialer{t.network, &work, statusHeadStart, &tried, func(address string, _ func()) {
		tried.notePending(address)
		if status, err := t.askStatus(asking, address); err == nil {
			first.CompareAndSwap(nil, status)
			stop()
		} else if asking.Err() == nil {
			tried.note(address, err)
		}
	}}
	for pace := (backoff{}); asking.Err() == nil && c.Err() == nil; pace.pause(asking) {
		_, servers := t.candidates()
		dialer.round(asking, t.config.Seeds, servers)
	}
	stop()
	work.Wait()
	switch {
	case first.Load() != nil:
		return decodeStatus(first.Load()), nil
	case c.Err() != nil:
		return NodeStatus{}, c.Err()
	}
	return NodeStatus{}, fmt.Errorf("%w, and no node has given its status: %v", ended(ctx), &tried)
}

func (t *tracker) askStatus(ctx context.Context, address string) (*wire.NodeStatus, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	conn, err := t.network.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	status, err := conn.Status(ctx, t.config.Caller)
	return status, cmp.Or(err, t.known().check(status.GetCluster()))
}

func decodeStatus(w *wire.NodeStatus) NodeStatus {
	id, _ := uuid.FromBytes(w.GetId()) // A node that has none yet shows the zero UUID.
	s := NodeStatus{
		Name: w.GetName(), ID: id, Address: w.GetAddress(),
		Cluster: w.GetCluster().GetName(), ClusterID: clusterID(w.GetCluster()), Epoch: w.GetCluster().GetEpoch().GetNumber(),
		State: State(w.GetState()), WaitingFor: w.GetWaitingFor(), Warning: w.GetWarning(), Verdict: w.GetVerdict(), Remedies: w.GetRemedies(),
		Leader: w.GetLeader(), Term: w.GetTerm(), Commit: w.GetCommit(), Applied: w.GetApplied(),
		Leases: int(w.GetLeases()), SlowApplies: w.GetSlowApplies(), LastSlowApply: w.GetLastSlowApply(),
		LiveLeases: int(w.GetLiveLeases()), OverdueLeases: int(w.GetOverdueLeases()),
		UnloadedLeases: int(w.GetUnloadedLeases()), ReapedLeases: w.GetReapedLeases(), DroppedLogLines: w.GetDroppedLogLines(),
	}
	s.TLSMigration = mixedtls.Decode(w.GetTlsMigration())
	if expiry := w.GetCertificateExpiry(); expiry != 0 {
		s.CertificateExpiry = time.Unix(expiry, 0).UTC()
	}
	for _, l := range w.GetLatencies() {
		s.Latencies = append(s.Latencies, rsm.DecodeLatency(l))
	}
	for _, aside := range w.GetSetAside() {
		s.SetAside = append(s.SetAside, SetAside{Path: string(aside.GetPath()), Bytes: aside.GetBytes()})
	}
	return s
}

// clusterID returns c's ID, which is zero if it has none.
func clusterID(c *wire.Cluster) uuid.UUID {
	id, _ := uuid.FromBytes(c.GetId())
	return id
}
