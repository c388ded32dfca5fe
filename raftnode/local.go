package raftnode

import (
	"context"
	"errors"
	"iter"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport"
)

// local is the [rsm.Conn] of the node's own managers. Once the node has lost its seat, it sends
// the calls that concern its own removal to other members.
type local struct {
	conn
	tasks *tasks
	// The node's own program has its own memory for answers, so neither it nor a client waits for
	// the other.
	accounts quota.Accounts

	// These are for the calls that are forwarded to other members. Open is a context that ends with
	// [Node.Close].
	network transport.Network
	open    context.Context //nolint:containedctx // It is only ever waited on.
}

// Go runs a manager's goroutine, such as a session's.
func (c *local) Go(task func(context.Context)) error { return c.tasks.Go(task) }

func (c *local) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	command.Results = c.accounts.Results
	result, err := c.conn.Propose(ctx, command)
	// A node that asks for its own removal can lose its seat before it has applied the request.
	if command.Repeatable && errors.Is(err, ErrRemoved) && errors.Is(err, ErrOutcomeUnknown) {
		command.Client = c.claim.GetName()
		for ctx, member := range c.otherMembers(ctx) {
			if result, err := member.Propose(ctx, command); err == nil {
				return result, nil
			}
		}
	}
	return result, err
}

func (c *local) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	query.Turn = &quota.Turn{Account: c.accounts.Reads}
	if query.Service == rsm.Machine {
		query.Turn.Account = c.accounts.Queries
	}
	defer query.Turn.End()
	return c.conn.Query(ctx, query)
}

func (c *local) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		watch := watch
		watch.Turn = &quota.Turn{Account: c.accounts.Events}
		defer watch.Turn.End()
		err := relay(c.conn.Watch(ctx, watch), func(event []byte, err error) bool {
			watch.Turn.End() // The reader may never return.
			return yield(event, err)
		})
		if watch.Anywhere && lostSeat(err) {
			for ctx, member := range c.otherMembers(ctx) {
				if err = relay(member.Watch(ctx, watch), yield); !lostSeat(err) && !errors.Is(err, ErrClosed) {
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

var errRelayTimeout = rsm.Errorf(rsm.ErrInterrupted, "the member to which this node forwarded the request has not answered in time")

// otherMembers yields a connection to each member that answers, valid for one iteration.
// The context that comes with it ends when the node is closed, or after five election
// timeouts. Nothing else would detect that the member has stopped answering.
func (c *local) otherMembers(ctx context.Context) iter.Seq2[context.Context, *transport.Conn] {
	return func(yield func(context.Context, *transport.Conn) bool) {
		ctx, release := rsm.Within(ctx, c.open)
		defer release()
		try := func(address string) bool {
			ctx, cancel := context.WithTimeoutCause(ctx, 5*c.electionTimeout, errRelayTimeout)
			defer cancel()
			member, err := c.network.Connect(ctx, address)
			if err != nil {
				return true
			}
			defer member.Close()
			return yield(ctx, member)
		}
		// A call fails as soon as the replica stops, which is before the node has saved the
		// other members' addresses. So save them here.
		if a := c.active.Load(); a != nil {
			c.enroller.Remember(a.mesh.Known())
		}
		for address := range c.enroller.FindMembers(ctx) {
			if !try(address) {
				return
			}
		}
	}
}
