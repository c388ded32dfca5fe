package raftnode

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// conn is an [rsm.Conn] that passes each call to whichever replica is active. It is embedded in
// [local], for calls from the node's own program, and in [host], for calls from the network.
type conn struct {
	*reporter
	// backups counts the backups that are being written, for both kinds of caller.
	backups *atomic.Int32
	// closing returns an error once the node is stopping. It is set only for calls from the node's
	// own program, which wait for an active replica until then. It is nil for remote callers, who
	// are refused at once because they can try another server.
	closing func() error
}

// replica returns the active replica. If there is none, a local caller waits for one, unless the
// cluster has removed this node or has not added it. A remote caller gets an error at once.
func (c conn) replica(ctx context.Context) (*replica.Replica, error) {
	if a := c.active.Load(); a != nil {
		return a.replica, nil
	} else if c.closing == nil {
		return nil, c.noReplica()
	}
	for {
		changed := c.active.changed.Changed()
		if a := c.active.Load(); a != nil {
			return a.replica, nil
		}
		if err := cmp.Or(c.closing(), c.unwanted()); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("this node is still waiting for %s: %w", c.condition().waitingFor(ready), context.Cause(ctx))
		}
	}
}

func (c conn) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	r, err := c.replica(ctx)
	if err != nil {
		return nil, err
	}
	return r.Query(ctx, query)
}

func (c conn) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if r, err := c.replica(ctx); err != nil {
			yield(nil, err)
		} else {
			r.Watch(ctx, watch)(yield)
		}
	}
}

func (c conn) Transfer(ctx context.Context, to rsm.Seat) error {
	r, err := c.replica(ctx)
	if err != nil {
		return err
	}
	return r.Transfer(ctx, to)
}
