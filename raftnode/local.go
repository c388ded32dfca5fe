package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/enroll"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/transport"
)

// callers is what the node's two kinds of caller share: its own program, served by [local], and
// the network, served by [host].
type callers struct {
	commands commands
	backups  *backups
	active   *activeSlot
	reporter *reporter
	enroller *enroll.Enroller
}

// local is the [rsm.Conn] of the node's own managers. It leads to whichever replica is active.
type local struct {
	callers
	tasks *tasks

	// These are for asking other members, after the node has lost its seat. Open ends with Close.
	name            string
	network         transport.Network
	electionTimeout time.Duration
	open            context.Context //nolint:containedctx // It is only ever waited on.
}

// Go runs a manager's goroutine, such as a session's.
func (c *local) Go(task func(context.Context)) error { return c.tasks.Go(task) }

// replica waits for the node to run a replica, unless the cluster has said that it is not wanted.
func (c *local) replica(ctx context.Context) (*replica.Replica, error) {
	if a := c.active.Load(); a != nil {
		return a.replica, nil
	}
	for {
		changed := c.active.changed.Changed()
		if a := c.active.Load(); a != nil {
			return a.replica, nil
		}
		if err := cmp.Or(c.tasks.stopped(), c.reporter.unwanted()); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("this node is still waiting for %s: %w", c.reporter.snapshot().waitingFor(ready), context.Cause(ctx))
		}
	}
}

func (c *local) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	result, err := c.commands.propose(ctx, command, c.replica)
	// A node that asks for its own removal can lose its seat before it has applied the request.
	if command.Repeatable && errors.Is(err, ErrRemoved) && errors.Is(err, ErrOutcomeUnknown) {
		command.Client = c.name
		for ctx, conn := range c.otherMembers(ctx) {
			if result, err := conn.Propose(ctx, command); err == nil {
				return result, nil
			}
		}
	}
	return result, err
}

func (c *local) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	r, err := c.replica(ctx)
	if err != nil {
		return nil, err
	}
	return r.Query(ctx, query)
}

func (c *local) Transfer(ctx context.Context, to rsm.Seat) error {
	r, err := c.replica(ctx)
	if err != nil {
		return err
	}
	return r.Transfer(ctx, to)
}

func (c *local) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		r, err := c.replica(ctx)
		if err == nil {
			err = relay(r.Watch(ctx, watch), yield)
		}
		if watch.Anywhere && lostSeat(err) {
			for ctx, conn := range c.otherMembers(ctx) {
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

// otherMembers yields a connection to each member that answers, which lasts for one iteration.
// Its context ends with Close, or after five election timeouts, since nothing else would notice
// that the member has stopped answering.
func (c *local) otherMembers(ctx context.Context) iter.Seq2[context.Context, *transport.Conn] {
	return func(yield func(context.Context, *transport.Conn) bool) {
		ctx, release := rsm.Within(ctx, c.open)
		defer release()
		turn := func(address string) bool {
			ctx, cancel := context.WithTimeoutCause(ctx, 5*c.electionTimeout, errRelayLapsed)
			defer cancel()
			conn, err := c.network.Connect(ctx, address)
			if err != nil {
				return true
			}
			defer conn.Close()
			return yield(ctx, conn)
		}
		// A call fails as the replica stops, which is before the node has
		// left its seat and noted where the others are.
		if a := c.active.Load(); a != nil {
			c.enroller.Remember(a.mesh.Known())
		}
		for address := range c.enroller.FindMembers(ctx) {
			if !turn(address) {
				return
			}
		}
	}
}
