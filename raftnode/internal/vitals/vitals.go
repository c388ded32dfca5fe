// Package vitals carries from a node to package admin what only admin needs, so
// that none of it is exported.
package vitals

import (
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// Vitals is what a node knows just now beyond its Status. Reading it touches
// neither the disk nor the network.
type Vitals struct {
	Meters          *replica.Meters
	ElectionTimeout time.Duration
	// TLS says that the node uses mutual TLS.
	TLS bool
	// History holds the latest samples, oldest first.
	History []Sample

	// HasState says that the node is on a seat and has the cluster's state.
	// Without that, the rest is zero.
	HasState  bool
	Tolerance int
	// Operations holds those that are running, oldest first.
	Operations []Operation
	// LeaderCommit is the commit index that the leader last reported.
	LeaderCommit  uint64
	RevokedLeases uint64
}

// Operation is a running operation.
type Operation struct {
	membership.Status
	// Age is how long this node has seen it run.
	Age time.Duration
}

// Tap is embedded in a node, under a name that is not exported, to make the
// node a [Source].
type Tap func() Vitals

func (t Tap) vitals() Vitals { return t() }

// Source is whatever embeds a [Tap].
type Source interface{ vitals() Vitals }

// Of reads a node's vitals.
func Of(node Source) Vitals { return node.vitals() }
