// Package vitals passes a node's internal metrics to package admin, without adding them to
// the public API.
package vitals

import (
	"time"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// Vitals is a node's current metrics, other than those in its Status. Reading them uses
// neither the disk nor the network.
type Vitals struct {
	verdict.Facts
	Meters *replica.Meters
	Stages []Stage
	// TLS says that the node uses mutual TLS.
	TLS bool
	// Build is this process's.
	Build buildinfo.Info
	// MixedTLS says that it accepts plaintext too. If so, PlaintextConnections are open now, and none
	// has been for PlaintextQuiet.
	MixedTLS             bool
	PlaintextConnections int
	PlaintextQuiet       time.Duration
	// History holds the latest samples, oldest first.
	History []Sample

	// The fields that follow are zero unless the node has the cluster's state.

	// Operations holds the membership operations that are running, oldest first.
	Operations []Operation
	// LeaderCommit is the commit index that the leader last reported.
	LeaderCommit  uint64
	RevokedLeases uint64
	// SearchObservers is [membersvc.Service.SearchObservers].
	SearchObservers func(text string) membersvc.ObserverMatches
}

// Operation is a membership operation that is running.
type Operation struct {
	membership.Status
	// Age is how long this node has seen it run.
	Age time.Duration
}

// Tap returns a node's vitals. A node embeds it under an unexported name, which makes the
// node a [Source].
type Tap func() Vitals

func (t Tap) vitals() Vitals { return t() }

// Source is whatever embeds a [Tap].
type Source interface{ vitals() Vitals }

// Of reads a node's vitals.
func Of(node Source) Vitals { return node.vitals() }
