package enroll

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/transport"
)

var errNoAnswer = errors.New("no answer")

// call does the I/O that the state machine asked for in call, and passes the result back to it.
func (e *Enroller) call(t *task, call fsm.Call) {
	ctx := t.ctx
	if !call.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, call.Deadline, errNoAnswer)
		defer cancel()
	}
	r, network, store := fsm.Result{Call: call.ID}, e.parts.Network, e.parts.Store
	switch request := call.Request.(type) {
	case fsm.Sleep:
		<-ctx.Done()
	case fsm.Resolve:
		if r.Addresses, r.Err = network.Resolve(ctx, request.Seed); r.Err != nil {
			r.Err = unresolved(request.Seed, r.Err)
		}
	case fsm.Probe:
		r.Standing, r.Err = network.Probe(ctx, request.Address, request.Self)
	case fsm.DialBack:
		r.Standing, r.Err = network.DialBack(ctx, request.Address)
	case fsm.Join:
		if r.Response, r.Err = network.Join(ctx, request.Address, request.Request); r.Err != nil {
			r.Err = fmt.Errorf("the member at %s to answer: %w", request.Address, r.Err)
		} else {
			r.Err = rsm.DecodeError(r.Response.GetFailure())
		}
	case fsm.ReadRoster:
		options := []membership.ReadOption{membership.ServersOnly()}
		if request.Stale {
			options = append(options, membership.Stale())
		}
		r.Roster, r.Err = remote(ctx, network, request.Address, func(conn *transport.Conn) (membership.Roster, error) {
			return membersvc.NewManager(conn).List(ctx, options...)
		})
	case fsm.Barrier:
		if r.Err = t.replica.Barrier(ctx); r.Err == nil {
			view := rsm.NewView(store.State(), rsm.Core, 0)
			r.Versions, r.Err = view.Versions(), view.Err()
		}
	case fsm.ProposeClaim:
		var command rsm.Command
		if command, r.Err = request.Command(time.Now()); r.Err == nil {
			_, r.Err = t.replica.Propose(ctx, command)
		}
	case fsm.StoreIdentity:
		r.Err = store.SetIdentity(request.Identity)
	case fsm.SetDataAside:
		r.Err = store.SetAside()
	case fsm.Yield:
		select {
		case t.found <- request.Address:
		case <-ctx.Done():
		}
	}
	// Cancelling a job makes its probes fail. The state machine must not see those results,
	// or it would conclude that the other nodes are down.
	if t.ctx.Err() == nil {
		e.step(r)
	}
}

// remote makes one request on a new connection.
func remote[T any](ctx context.Context, network transport.Network, address string, request func(*transport.Conn) (T, error)) (none T, _ error) {
	conn, err := network.Connect(ctx, address)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	return request(conn)
}

// unresolved returns the error for a seed whose DNS look-up failed. Its text stays the same from
// one attempt to the next, since the node's status shows it and every change is logged.
func unresolved(seed string, err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fmt.Errorf("%s does not resolve", seed)
	}
	return fmt.Errorf("%s does not resolve (the look-up failed)", seed)
}
