package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

var _ rsm.Conn = (*Replica)(nil)

// Propose implements [rsm.Conn]. It returns once this replica has applied the command, so even a
// stale read that follows it sees the write.
func (r *Replica) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	return r.propose(ctx, command, 0)
}

// propose gives a command to the core, and waits for the outcome. Unless term is zero, the command can
// commit only in that term.
func (r *Replica) propose(ctx context.Context, c rsm.Command, term uint64) ([]byte, error) {
	defer r.config.Meters.Proposal.observeSince(time.Now())
	var turn *quota.Turn
	if c.Results != nil {
		turn = &quota.Turn{Account: c.Results}
		defer turn.End()
	}
	weight := int64(len(c.Body) + commandOverhead)
	if err := r.awaitRoom(ctx, c, turn, weight); err != nil {
		return nil, rsm.NotApplied(err)
	}
	event := &core.Propose{Term: term, Repeatable: c.Repeatable || c.Key != "", Command: &wire.Command{
		Service: uint32(c.Service), Body: c.Body, Key: []byte(c.Key), KeyTime: int64(c.KeyTime), Client: c.Client, Guard: c.Guard,
	}}
	call, err := r.calls.add(weight, func(id core.CallID) core.Event { event.ID = id; return event })
	if err != nil {
		r.calls.room.Release(weight)
		return nil, rsm.NotApplied(err)
	}

	defer r.calls.waking.Add(-1)
	select {
	case <-call.done: // A replica that stops answers every proposal.
	case <-ctx.Done():
		if err := r.abandon(call, r.gaveUp(ctx)); err != nil {
			r.config.Meters.Abandoned.Add(1)
			return nil, err
		}
	}
	if err := call.reply.Err; err == nil {
		turn.Observe(len(call.reply.Result))
	} else if rsm.IsRejection(err) {
		turn.Observe(len(err.Error()))
	}
	return call.reply.Result, call.reply.Err
}

// abandon stops waiting for a proposal, and returns the error for its caller. It returns nil if the proposal's
// own reply came first.
func (r *Replica) abandon(call *call, cause error) error {
	r.calls.abandon(call, cause)
	// Only the core knows whether the command was sent. The loop can be slow to say if it is
	// reading the disk, and "outcome unknown" is always a safe answer.
	select {
	case <-call.done:
		if errors.Is(call.reply.Err, cause) {
			return call.reply.Err
		}
		return nil
	case <-time.After(r.config.ElectionTimeout / core.TicksPerTimeout):
		return rsm.OutcomeUnknown(cause)
	}
}

// awaitRoom waits for a proposal's turn, and then reserves weight bytes of [core.MaxPendingBytes]
// for it.
func (r *Replica) awaitRoom(ctx context.Context, c rsm.Command, turn *quota.Turn, weight int64) error {
	if ctx.Err() != nil {
		r.config.Meters.Abandoned.Add(1)
		return cmp.Or(r.calls.refused(), r.gaveUp(ctx))
	}
	hasTurn := turn.Try(0)
	if hasTurn && r.calls.room.TryAcquire(weight) {
		return nil
	}
	// Drain may be what is waiting for the room, and then the proposal would be refused anyway.
	if err := r.calls.refused(); err != nil {
		return err
	}
	defer r.config.Meters.Admission.observeSince(time.Now())
	if remote := c.Allow != nil; remote {
		var cancel context.CancelFunc
		ctx, cancel = quota.Remote(ctx)
		defer cancel()
	}
	if !hasTurn && turn.Await(ctx, 0) != nil {
		r.config.Meters.Abandoned.Add(1)
		return rsm.Errorf(rsm.ErrOverloaded, "the node is overloaded, with too many writes under way whose results may be large: %w", r.gaveUp(ctx))
	}
	if r.calls.queueForRoom(ctx, weight, c.Repeatable) != nil {
		r.config.Meters.Abandoned.Add(1)
		return rsm.Errorf(rsm.ErrOverloaded, "the node is overloaded, with %d MiB of writes under way: %w", core.MaxPendingBytes>>20, r.gaveUp(ctx))
	}
	return nil
}

// Await waits for ready to be closed. It fails if ctx ends first, or the replica stops or is
// suspended.
func (r *Replica) Await(ctx context.Context, ready <-chan struct{}) error {
	serving := r.Serving()
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return r.gaveUp(ctx)
	case <-serving.Done():
		return context.Cause(serving)
	}
}

// gaveUp returns the error for a caller whose context has ended.
func (r *Replica) gaveUp(ctx context.Context) error {
	switch s := r.Status(); {
	case s.Leader == 0:
		return fmt.Errorf("no leader is known; a majority of the voters must be running and connected: %w", context.Cause(ctx))
	case s.Unheard:
		return fmt.Errorf("this node's messages do not reach the leader: %w", context.Cause(ctx))
	case s.DiskStalled:
		return fmt.Errorf("this node's disk has stalled: %w", context.Cause(ctx))
	case s.CommitStalled:
		return fmt.Errorf("a majority of the voters has not stored the log: %w", context.Cause(ctx))
	}
	return context.Cause(ctx)
}

// Transfer implements [rsm.Conn], on any node.
func (r *Replica) Transfer(ctx context.Context, to rsm.Seat) error {
	call := r.calls.control(func(id core.CallID) core.Event { return core.Transfer{ID: id, To: to} })
	select {
	case <-call.done:
		return call.reply.Err
	case <-ctx.Done():
		r.calls.abandon(call, context.Cause(ctx))
		return fmt.Errorf("only a voter that is answering and caught up can take over: %w", r.gaveUp(ctx))
	case <-r.life.Done():
		return context.Cause(r.life)
	}
}

// Resign transfers leadership to the responding voter that has applied the most, if this node leads
// and there is one. It gives up after an election timeout, by when the others could have elected a
// leader without its help.
func (r *Replica) Resign(ctx context.Context) {
	select {
	case <-r.calls.control(func(id core.CallID) core.Event { return core.Resign{ID: id} }).done:
	case <-time.After(r.config.ElectionTimeout):
	case <-ctx.Done():
	case <-r.life.Done():
	}
}

// Drain refuses new commands with cause, and waits for those under way. It does not wait on a
// replica that is cut off from the leader.
func (r *Replica) Drain(ctx context.Context, cause error) error {
	r.calls.refuse(cause)
	bounded, release := rsm.Within(ctx, r.Connected())
	defer release()
	if r.calls.room.Acquire(bounded, core.MaxPendingBytes) == nil {
		r.calls.room.Release(core.MaxPendingBytes)
		return nil
	}
	return context.Cause(ctx)
}
