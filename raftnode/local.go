package raftnode

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/transport"
)

// local is the [rsm.Conn] of the node's own managers. It leads to whichever
// replica the node is running.
type local struct{ n *Node }

// unwanted returns the error for a call on a node that the cluster does not
// want, or nil.
func (n *Node) unwanted() error {
	if tombstone, _ := fsm.Tombstone(n.store.Identity()); tombstone != nil {
		return wiring.RemovalError(tombstone)
	}
	if report := n.enroller.Report(); report.Unwanted {
		return notMember(report.Waiting)
	}
	return nil
}

func notMember(waitingFor string) error {
	return fmt.Errorf("%w: it is waiting for %s", ErrNotMember, waitingFor)
}

// replica waits for the node to have a seat, unless it has been told that it
// is not wanted.
func (c local) replica(ctx context.Context) (*replica.Replica, error) {
	if o := c.n.occupancy.Load(); o != nil {
		return o.replica, nil
	}
	for {
		changed := c.n.changed.Changed()
		if o := c.n.occupancy.Load(); o != nil {
			return o.replica, nil
		}
		if err := c.n.stopped(); err != nil {
			return nil, err
		}
		if err := c.n.unwanted(); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("this node is still waiting for %s: %w", c.n.Status().WaitingFor, context.Cause(ctx))
		}
	}
}

func (c local) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	r, err := c.replica(ctx)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	result, err := r.Propose(ctx, command)
	// A node that asks for its own removal can lose its seat before it has
	// applied the request.
	if command.Repeatable && errors.Is(err, ErrRemoved) && errors.Is(err, ErrOutcomeUnknown) {
		command.Client = c.n.claim.GetName()
		for ctx, conn := range c.n.otherMembers(ctx) {
			if result, err := conn.Propose(ctx, command); err == nil {
				return result, nil
			}
		}
	}
	return result, err
}

func (c local) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	r, err := c.replica(ctx)
	if err != nil {
		return nil, err
	}
	return r.Query(ctx, query)
}

func (c local) Transfer(ctx context.Context, to rsm.Seat) error {
	r, err := c.replica(ctx)
	if err != nil {
		return err
	}
	return r.Transfer(ctx, to)
}

func (c local) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		r, err := c.replica(ctx)
		if err == nil {
			err = relay(r.Watch(ctx, watch), yield)
		}
		if watch.Anywhere && lostSeat(err) {
			for ctx, conn := range c.n.otherMembers(ctx) {
				if err = relay(conn.Watch(ctx, watch), yield); !lostSeat(err) && !errors.Is(err, ErrClosed) {
					break
				}
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func lostSeat(err error) bool { return errors.Is(err, ErrRemoved) || errors.Is(err, ErrNotMember) }

// relay yields a stream's events, and returns the error that ends it.
func relay(events iter.Seq2[[]byte, error], yield func([]byte, error) bool) error {
	for event, err := range events {
		if err != nil || !yield(event, nil) {
			return err
		}
	}
	return nil
}

var errRelayLapsed = rsm.Errorf(rsm.ErrInterrupted, "the member that was asked in this node's place has not finished")

// otherMembers yields a connection to each member that answers, for one turn of
// the loop. Its context ends with Close, and after a while in any case, since
// nothing else would notice that the member has gone silent.
func (n *Node) otherMembers(ctx context.Context) iter.Seq2[context.Context, *transport.Conn] {
	return func(yield func(context.Context, *transport.Conn) bool) {
		ctx, release := rsm.Within(ctx, n.open)
		defer release()
		turn := func(address string) bool {
			ctx, cancel := context.WithTimeoutCause(ctx, 5*n.settings.ElectionTimeout, errRelayLapsed)
			defer cancel()
			conn, err := n.network.Connect(ctx, address)
			if err != nil {
				return true
			}
			defer conn.Close()
			return yield(ctx, conn)
		}
		// A call fails as the replica stops, which is before the node has
		// left its seat and noted where the others are.
		if o := n.occupancy.Load(); o != nil {
			n.enroller.Remember(o.mesh.Known())
		}
		for address := range n.enroller.FindMembers(ctx) {
			if !turn(address) {
				return
			}
		}
	}
}
