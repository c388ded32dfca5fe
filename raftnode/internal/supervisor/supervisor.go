// Package supervisor is the interface between a node and the code that follows its scheduler, such
// as package statefulset. It lets that code stay out of programs that do not import it.
package supervisor

import (
	"context"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

// A Supervisor serves one run of one node. That node founds no cluster until it is directed to.
type Supervisor interface {
	// Run returns when ctx ends. If it returns an error before that, the node stops with it.
	Run(ctx context.Context, node Node) error
	// AwaitStop is the first step of a graceful shutdown, and returns once the node should stop.
	// The rest of the shutdown must end by the deadline, unless that is zero. The error says what it
	// was still waiting for. It may be called at any time, and repeatedly.
	AwaitStop(ctx context.Context, node Node) (deadline time.Time, err error)
	// Warning is shown in the node's status. It must not block.
	Warning() string
}

// Node is what a [Supervisor] can see and do.
type Node struct {
	Members         *membership.Manager
	Leases          *lease.Manager
	KV              *kv.Manager
	Logger          *slog.Logger
	Address         string
	ElectionTimeout time.Duration

	Condition func() Condition
	Direct    func(fsm.Directions)
	// PurgeRemoved deletes the data that the node set aside because it had been removed from the
	// present epoch.
	PurgeRemoved func() error
}

// Condition is a node's state at one moment.
type Condition struct {
	// Cluster is the ID of the cluster that the directory belongs to, or zero.
	Cluster uuid.UUID
	// Seated says that the node is running on a seat, or is about to, as far as it knows.
	Seated bool
	// HasLeader includes Leads. CutOff says that there has been none for an election timeout.
	Leads, HasLeader, CutOff bool
	// WaitingFor is empty if the node is ready.
	WaitingFor string
}
