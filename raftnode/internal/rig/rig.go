// Package rig lets raftnodetest reach the parts of a node that a Config does not
// show. It travels in the context of raftnode.Start, so that pebble's types stay
// out of the public API and nothing is global.
package rig

import (
	"context"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/storage"
)

// Rig replaces parts of a node. The zero value replaces nothing.
type Rig struct {
	FS         vfs.FS
	Retention  replica.Retention
	WriteDelay func() time.Duration
	// Skew is slept before the machine applies each entry. On fake time, replicas
	// would otherwise all read the same time.Now.
	Skew time.Duration
	// Trace, if set, is told what each command did.
	Trace func(replica.Applied)
	// Opened, if set, is shown the node's store.
	Opened func(*storage.Store)
	// Protocol and Services pretend that the build is an earlier or a later one.
	Protocol uint32
	Services map[rsm.ServiceID]rsm.Service
}

type key struct{}

// With returns a context that carries r.
func With(ctx context.Context, r Rig) context.Context { return context.WithValue(ctx, key{}, r) }

// From returns the Rig that ctx carries, if any.
func From(ctx context.Context) Rig {
	r, _ := ctx.Value(key{}).(Rig)
	return r
}
