package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

type worker struct {
	name string
	// serve serves a shard until ctx ends, which is before another worker can start to. A process
	// can be paused and miss that, so it must give the fence to whatever stores the shard's data.
	serve func(ctx context.Context, shard string, fence kv.Fence)
}

// work is the worker's role.
func (w worker) work(ctx context.Context, keys *kv.Manager, session *lease.Session) error {
	mirror, err := keys.Mirror(ctx, assignmentsPrefix)
	if err != nil {
		return err
	}
	defer mirror.Close()
	if _, err := keys.Put(ctx, workersPrefix+w.name, nil, kv.WithLease(session.ID())); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		stops := map[string]context.CancelFunc{}
		for {
			changed := mirror.Changed()
			_, assigned := readLayout(mirror.Page())
			for _, shard := range shards {
				switch stop, mine := stops[shard], assigned[shard] == w.name; {
				case mine && stop == nil:
					assignment, stop := context.WithCancel(ctx) //nolint:gosec // The case below calls stop.
					stops[shard] = stop
					group.Go(func() error { return w.own(assignment, keys, session, shard) })
				case !mine && stop != nil:
					stop()
					delete(stops, shard)
				}
			}
			if err := await(ctx, mirror, changed); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

// own serves a shard until ctx ends. A mirror may be behind, so the shard's last worker may not know
// yet that it has moved. The lock waits until that one has stopped, or its lease has ended.
func (w worker) own(ctx context.Context, keys *kv.Manager, session *lease.Session, shard string) error {
	hold, err := lock.NewMutex(keys, "shard "+shard).Lock(ctx, session)
	if err == nil {
		held, stop := context.WithCancel(hold.Context())
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		w.serve(held, shard, hold.Fence()) //nolint:contextcheck // It also ends with ctx.
		err = context.Cause(held)
		_ = hold.Unlock(session.Context()) //nolint:contextcheck // Ctx may have ended. The lock is passed on even if this fails.
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
