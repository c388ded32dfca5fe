package client

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// statusHeadStart is longer than a search's, because here it matters which node
// answers.
const statusHeadStart = time.Second

// NodeStatus is what one node says of itself: the fields of a raftnode.Status. Its
// JSON is that of "quorate status --json", and of /status in package admin.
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
	// WaitingFor says what keeps the node from being ready, if anything does,
	// and Warning what else an operator should know. Both are for people.
	WaitingFor string `json:"waiting_for"`
	Warning    string `json:"warning"`
	// CertificateExpiry is when the node's certificate runs out. It is zero, and
	// left out of the JSON, without TLS.
	CertificateExpiry time.Time `json:"certificate_expiry,omitzero"`

	// Leader is the leader's name, or empty if the node knows none.
	Leader string `json:"leader"`
	// Term is the Raft term, and Commit and Applied are indexes in the log.
	Term    uint64 `json:"term"`
	Commit  uint64 `json:"commit"`
	Applied uint64 `json:"applied"`
	// Leases counts the leases, overdue ones included.
	Leases int `json:"leases"`
	// OverdueLeases is how many of them the node has found to be past their
	// deadline, and LiveLeases is the rest.
	LiveLeases    int `json:"live_leases"`
	OverdueLeases int `json:"overdue_leases"`
	// UnloadedLeases is how many the node has yet to read into memory, after a
	// start or a snapshot. It serves them meanwhile, and counts them as live.
	UnloadedLeases int `json:"unloaded_leases"`
	// ReapedLeases counts the leases that have ended by running out, over the
	// cluster's whole life.
	ReapedLeases uint64 `json:"reaped_leases"`
	// SlowApplies counts the log entries and commits that were slow to apply.
	SlowApplies uint64 `json:"slow_applies"`
	// LastSlowApply describes the latest of them, for people to read.
	LastSlowApply string `json:"last_slow_apply"`
	// SetAside lists the data that the node keeps from its earlier seats.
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

// State is a node's place in its cluster. It is a string, and the same type as
// raftnode.State.
type State = rsm.NodeState

// The states of a node, as in package raftnode.
const (
	Waiting  State = "waiting"
	Learner  State = "learner"
	Follower State = "follower"
	Leader   State = "leader"
	Removed  State = "removed"
)

// statusJSON is a NodeStatus with its UUIDs as text.
type statusJSON struct {
	statusFields
	ID        string `json:"id"`
	ClusterID string `json:"cluster_id"`
}

// statusFields is a NodeStatus without its methods.
type statusFields NodeStatus

// MarshalJSON writes an ID that the node has yet to get as "", and nothing set
// aside as [].
func (s NodeStatus) MarshalJSON() ([]byte, error) {
	encoded := statusJSON{statusFields(s), idText(s.ID), idText(s.ClusterID)}
	if s.SetAside == nil {
		encoded.SetAside = []SetAside{}
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (s *NodeStatus) UnmarshalJSON(data []byte) error {
	decoded := statusJSON{statusFields(*s), idText(s.ID), idText(s.ClusterID)}
	err := json.Unmarshal(data, &decoded)
	if err == nil {
		decoded.statusFields.ID, err = idFromText(decoded.ID)
	}
	if err == nil {
		decoded.statusFields.ClusterID, err = idFromText(decoded.ClusterID)
	}
	if err != nil {
		return fmt.Errorf("read a node's status: %w", err)
	}
	*s = NodeStatus(decoded.statusFields)
	return nil
}

func idText(id uuid.UUID) string {
	if id == uuid.Nil {
		return ""
	}
	return id.String()
}

func idFromText(text string) (uuid.UUID, error) {
	if text == "" {
		return uuid.Nil, nil
	}
	return uuid.Parse(text)
}

// NodeStatus returns the status of the first node that answers, in whatever state,
// and needs no quorum. Seeds are asked in order, each with a second's head
// start, and only a node of another cluster is passed over. It keeps asking for
// as long as ctx allows.
func (c *Client) NodeStatus(ctx context.Context) (NodeStatus, error) {
	t := c.tracker
	if t.life.Err() != nil {
		return NodeStatus{}, c.Err()
	}
	var (
		work   sync.WaitGroup
		tried  faults
		answer = make(chan *wire.NodeStatus, 1)
	)
	asking, stop := rsm.Within(ctx, t.life)
	r := race{network: t.network, work: &work, headStart: statusHeadStart, faults: &tried}
	r.try = func(address string, _ func()) {
		tried.presume(address)
		status, err := t.askStatus(asking, address)
		if err != nil {
			if asking.Err() == nil {
				tried.note(address, err)
			}
			return
		}
		select {
		case answer <- status:
			stop()
		default:
		}
	}
	for pace := (backoff{}); asking.Err() == nil; pace.pause(asking) {
		_, servers := t.candidates()
		r.round(asking, t.config.Seeds, servers)
	}
	stop()
	work.Wait()

	switch {
	case len(answer) > 0:
		return decodeStatus(<-answer), nil
	case t.life.Err() != nil:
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
	status, err := conn.Status(ctx)
	if err != nil {
		return nil, err
	}
	known := t.known()
	return status, known.vet(status.GetCluster())
}

func decodeStatus(w *wire.NodeStatus) NodeStatus {
	id, _ := uuid.FromBytes(w.GetId()) // A node that has none yet shows the zero UUID.
	s := NodeStatus{
		Name: w.GetName(), ID: id, Address: w.GetAddress(),
		Cluster: w.GetCluster().GetName(), ClusterID: clusterID(w.GetCluster()), Epoch: w.GetCluster().GetEpoch().GetNumber(),
		State: State(w.GetState()), WaitingFor: w.GetWaitingFor(), Warning: w.GetWarning(),
		Leader: w.GetLeader(), Term: w.GetTerm(), Commit: w.GetCommit(), Applied: w.GetApplied(),
		Leases: int(w.GetLeases()), SlowApplies: w.GetSlowApplies(), LastSlowApply: w.GetLastSlowApply(),
		LiveLeases: int(w.GetLiveLeases()), OverdueLeases: int(w.GetOverdueLeases()),
		UnloadedLeases: int(w.GetUnloadedLeases()), ReapedLeases: w.GetReapedLeases(),
	}
	if expiry := w.GetCertificateExpiry(); expiry != 0 {
		s.CertificateExpiry = time.Unix(expiry, 0).UTC()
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
