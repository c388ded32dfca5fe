package replica

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// milestone is a position that callers can wait for.
type milestone struct {
	position atomic.Uint64
	moved    rsm.Signal
}

func (m *milestone) advance(position uint64) {
	m.position.Store(position)
	m.moved.Notify()
}

// Query implements [rsm.Conn].
func (r *Replica) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	service, err := r.service(query.Service)
	if err != nil {
		return nil, err
	}
	if err := r.catchUp(ctx, query); err != nil {
		return nil, err
	}
	r.stateMu.RLock()
	defer r.stateMu.RUnlock()
	moment, err := r.moment()
	if err != nil {
		return nil, err
	}
	defer moment.Close()
	view := rsm.NewView(moment, query.Service, rsm.Time(r.now.Load()))
	result, err := service.Query(view, query.Body)
	if view.Err() != nil {
		return nil, view.Err()
	}
	return result, err
}

// Read is Query with a function in place of the service. The function may take as
// long as it likes: it holds up neither a snapshot nor the replica's end.
func (r *Replica) Read(ctx context.Context, query rsm.Query, read func(*rsm.View) error) error {
	if err := r.catchUp(ctx, query); err != nil {
		return err
	}
	r.stateMu.RLock()
	moment, err := r.moment()
	r.stateMu.RUnlock()
	if err != nil {
		return err
	}
	defer moment.Close()
	view := rsm.NewView(moment, query.Service, rsm.Time(r.now.Load()))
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
	for reached := &r.applier.reached; reached.position.Load() < query.AtLeast; {
		moved, serving := reached.moved.Changed(), r.serving()
		if reached.position.Load() >= query.AtLeast {
			break
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return fmt.Errorf("wait for position %d, at %d: %w", query.AtLeast, reached.position.Load(), r.gaveUp(ctx))
		case <-serving.Done():
			return context.Cause(serving)
		}
	}
	return nil
}

// moment returns the state as it is now. The caller holds stateMu.
func (r *Replica) moment() (*storage.View, error) {
	if serving := r.serving(); serving.Err() != nil {
		return nil, context.Cause(serving)
	}
	if r.state.Applied().Index == 0 {
		return nil, rsm.Errorf(rsm.ErrNotMember, "this node has not yet received the cluster's state")
	}
	return r.state.View()
}
