// Package front is the interface between a node and a front end, which is a package that serves another
// protocol for it, such as etcdapi. It keeps that interface out of the public API.
package front

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/transport"
)

// Node is what a front end can see and do, besides the public API.
type Node struct {
	// Open returns a port on listener, unless the node's settings rule out its address.
	Open func(listener net.Listener) (*transport.Port, error)
	// Condition is cheap enough to call for each request.
	Condition func() Condition
	// Revision returns the keys' latest revision, as far as this node has applied. It is as cheap.
	Revision func() uint64
	// OpenMux returns a mux for watches of the keys, which is for use until ctx ends. The front end authorizes them.
	OpenMux func(ctx context.Context) kvsvc.Mux
	// Changed returns a channel that is closed when the condition may have changed.
	Changed func() <-chan struct{}
	// StateBytes returns the size of the replicated state on disk.
	StateBytes func() (int64, error)

	// TLS says that the node has certificates.
	TLS             bool
	Tags            map[string]string
	Logger          *slog.Logger
	ElectionTimeout time.Duration
}

// Condition is a node's state at one moment.
type Condition struct {
	// Serving says that the node is a member, has the cluster's state, and is not shutting down.
	Serving bool
	// Away says that it is not about to serve either: it was removed, has not been added, or is shutting down.
	Away bool
	// CutOff says that it has had no leader for an election timeout.
	HasLeader, CutOff bool
	Cluster, Member   uuid.UUID
	Term              uint64
}

// Tap returns a Node. A node embeds it under an unexported name, which makes the node a [Source].
type Tap func() Node

func (t Tap) frontEnd() Node { return t() }

// Source is whatever embeds a [Tap].
type Source interface{ frontEnd() Node }

// Of returns a node as its front ends see it.
func Of(node Source) Node { return node.frontEnd() }
