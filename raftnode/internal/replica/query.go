package replica

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// Barrier returns once this replica has applied everything that was committed before the call.
func (r *Replica) Barrier(ctx context.Context) error { return r.Await(ctx, r.calls.joinRead().done) }

// Query implements [rsm.Conn].
func (r *Replica) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	service, err := r.config.Services.Get(query.Service)
	if err != nil {
		return nil, err
	}
	if err := r.catchUp(ctx, query); err != nil {
		return nil, err
	}
	if err := query.Turn.Await(ctx, rsm.MaxAnswerBytes); err != nil {
		return nil, rsm.Mark(err, rsm.ErrOverloaded)
	}
	r.stateMu.RLock()
	defer r.stateMu.RUnlock()
	state, view, err := r.view(query.Service)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	result, err := service.Query(view, query.Body)
	if view.Err() != nil {
		return nil, view.Err()
	}
	return result, err
}

// Read is like Query, but calls read with the service's state instead of calling the service's
// Query. The function may take as long as it likes: it delays neither the installing of a snapshot
// nor the replica's stop.
func (r *Replica) Read(ctx context.Context, query rsm.Query, read func(*rsm.View) error) error {
	if err := r.catchUp(ctx, query); err != nil {
		return err
	}
	r.stateMu.RLock()
	state, view, err := r.view(query.Service)
	r.stateMu.RUnlock()
	if err != nil {
		return err
	}
	defer state.Close()
	if err = read(view); view.Err() != nil {
		return cmp.Or(context.Cause(r.life), view.Err())
	}
	return err
}

// catchUp waits until the state is as recent as a query asks.
func (r *Replica) catchUp(ctx context.Context, query rsm.Query) error {
	if !query.Stale {
		if err := r.Barrier(ctx); err != nil {
			return err
		}
	}
	for progress := &r.applier.Progress; progress.Position.Load() < query.AtLeast; {
		if moved := progress.Moved.Changed(); progress.Position.Load() < query.AtLeast {
			if err := r.Await(ctx, moved); err != nil {
				return fmt.Errorf("wait for position %d, at %d: %w", query.AtLeast, progress.Position.Load(), err)
			}
		}
	}
	return nil
}

// view returns the state as it is now, which the caller closes, and a service's view of it. The
// caller holds stateMu.
func (r *Replica) view(service rsm.ServiceID) (*storage.View, *rsm.View, error) {
	if serving := r.Serving(); serving.Err() != nil {
		return nil, nil, context.Cause(serving)
	}
	if r.state.Applied().Index == 0 {
		return nil, nil, rsm.Errorf(rsm.ErrNotMember, "this node has not yet received the cluster's state")
	}
	state, err := r.state.View()
	return state, rsm.NewView(state, service, rsm.Time(r.applier.Progress.Time.Load())), err
}

// Watch implements [rsm.Conn].
func (r *Replica) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		service, err := r.config.Services.Get(watch.Service)
		if err == nil {
			err = r.Barrier(ctx)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		_, connected := r.status.contexts()
		ctx, release := rsm.Within(ctx, connected)
		defer release()
		read := func(read func(*rsm.View) error) error {
			return r.Read(ctx, rsm.Query{Service: watch.Service, Stale: true}, read)
		}
		rsm.Stream(ctx, service, read, watch)(yield)
	}
}

// Snapshot returns a state that has everything that was committed before the call. The caller
// closes it.
func (r *Replica) Snapshot(ctx context.Context) (*Snapshot, error) {
	if err := r.Barrier(ctx); err != nil {
		return nil, err
	}
	return r.snapshot(ctx)
}
