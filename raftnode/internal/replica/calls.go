package replica

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

var _ rsm.Conn = (*Replica)(nil)

func (r *Replica) service(id rsm.ServiceID) (rsm.Service, error) {
	if service := r.config.Services[id]; service != nil {
		return service, nil
	}
	return nil, rsm.Errorf(rsm.ErrInvalid, "this node does not run %v", id)
}

// Propose implements [rsm.Conn]. It returns once this replica has applied the
// command, so even a stale read that follows it sees the write.
func (r *Replica) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	service, err := r.service(command.Service)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	if throttler, ok := service.(rsm.Throttler); ok {
		if opened := throttler.Throttle(command.Body); opened != nil {
			serving := r.serving()
			select {
			case <-opened:
			case <-ctx.Done():
				return nil, rsm.NotApplied(fmt.Errorf("held back until the %v service's backlog shrinks: %w", command.Service, r.gaveUp(ctx)))
			case <-serving.Done():
				return nil, rsm.NotApplied(context.Cause(serving))
			}
		}
	}
	return r.propose(ctx, newProposal(command))
}

func (r *Replica) propose(ctx context.Context, p *proposal) ([]byte, error) {
	switch size, keySize := len(p.command.GetBody()), len(p.command.GetKey()); {
	case size > rsm.MaxCommandBytes:
		return nil, rsm.NotApplied(rsm.Errorf(rsm.ErrLimit,
			"the command is %d bytes; the limit is %d (4 MiB)", size, rsm.MaxCommandBytes))
	case keySize > rsm.MaxIdempotencyKeyBytes:
		return nil, rsm.NotApplied(rsm.Errorf(rsm.ErrLimit,
			"the idempotency key is %d bytes; the limit is %d", keySize, rsm.MaxIdempotencyKeyBytes))
	}
	defer r.config.Meters.Proposal.observeSince(time.Now())
	if vet := r.config.Vet; vet != nil {
		if err := vet(ctx, r, rsm.ServiceOf(p.command.GetService()), p.command.GetBody()); err != nil {
			return nil, rsm.NotApplied(err)
		}
	}
	expired := ctx.Err() != nil
	p.began = rsm.Time(r.now.Load())
	if err := r.outbox.add(ctx, p); err != nil {
		if ctx.Err() != nil {
			r.config.Meters.Abandoned.Add(1)
			if err = r.gaveUp(ctx); !expired {
				err = rsm.Errorf(rsm.ErrOverloaded, "the node is overloaded, with %d MiB of writes under way: %w", outboxBytes>>20, err)
			}
		}
		return nil, rsm.NotApplied(err)
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		if err := r.outbox.abandon(p, r.gaveUp(ctx)); err != nil {
			r.config.Meters.Abandoned.Add(1)
			return nil, err
		}
	}
	r.outbox.waking.Add(-1)
	return p.result, p.err
}

// gaveUp explains the end of a caller's context.
func (r *Replica) gaveUp(ctx context.Context) error {
	if r.Status().Leader == 0 {
		return fmt.Errorf("no leader is known; a majority of the voters must be running and connected: %w", context.Cause(ctx))
	}
	return context.Cause(ctx)
}

// Barrier returns once this replica has applied everything that was committed
// before the call.
func (r *Replica) Barrier(ctx context.Context) error {
	serving := r.serving()
	select {
	case <-r.reads.join():
		return nil
	case <-ctx.Done():
		return r.gaveUp(ctx)
	case <-serving.Done():
		return context.Cause(serving)
	}
}

var errCutOff = rsm.Errorf(rsm.ErrInterrupted, "this node has lost touch with the leader")

// Watch implements [rsm.Conn].
func (r *Replica) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		service, err := r.service(watch.Service)
		if err == nil {
			err = r.Barrier(ctx)
		}
		if err != nil {
			yield(nil, err)
			return
		}

		r.statusMu.Lock()
		inTouch := r.inTouch
		r.statusMu.Unlock()
		ctx, release := rsm.Within(ctx, inTouch)
		defer release()
		rsm.Stream(ctx, service, watch.Body)(yield)
	}
}

// Drain refuses new commands with cause, and waits for those under way.
func (r *Replica) Drain(ctx context.Context, cause error) error {
	empty := r.outbox.seal(cause)
	for {
		changed := r.LeaderChanged()
		if r.Status().CutOff {
			return nil // With no leader, nothing will drain.
		}
		select {
		case <-changed:
		case <-empty:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
