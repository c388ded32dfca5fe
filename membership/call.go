package membership

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

func query[M any, P protocol.Message[M]](ctx context.Context, conn rsm.Conn, q *wire.MembershipQuery, options []ReadOption) (P, error) {
	body, err := proto.Marshal(q)
	if err != nil {
		return nil, err
	}
	answer, err := conn.Query(ctx, rsm.Query{Service: rsm.Membership, Body: body, Stale: collect(options).stale})
	if err != nil {
		return nil, err
	}
	return decode[M, P](answer)
}

// watch yields a stream's messages. After an interruption it sends the request again, so the
// caller can update the request's position as it reads.
func watch[M any, P protocol.Message[M]](ctx context.Context, conn rsm.Conn, request *wire.MembershipWatch) iter.Seq2[P, error] {
	_, anywhere := request.GetKind().(*wire.MembershipWatch_Operation)
	// once reads one stream. It returns nil if the stream ended or the caller stopped reading.
	once := func(yield func(P, error) bool) error {
		body, err := proto.Marshal(request)
		if err != nil {
			return err
		}
		for answer, err := range conn.Watch(ctx, rsm.Watch{Service: rsm.Membership, Body: body, Anywhere: anywhere}) {
			if err != nil {
				return err
			}
			if m, err := decode[M, P](answer); err != nil || !yield(m, nil) {
				return err
			}
		}
		return nil
	}
	return func(yield func(P, error) bool) {
		err := once(yield)
		for errors.Is(err, rsm.ErrInterrupted) && ctx.Err() == nil {
			err = once(yield)
		}
		if err == nil {
			return
		}
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = rsm.Mark(err, ctx.Err())
		}
		yield(nil, err)
	}
}

func decode[M any, P protocol.Message[M]](answer []byte) (P, error) {
	m := P(new(M))
	if err := proto.Unmarshal(answer, m); err != nil {
		return nil, fmt.Errorf("the cluster's answer does not decode: %w", err)
	}
	return m, nil
}

// propose commits a command, and returns the operation in its result. The operation is empty for a
// change of policy.
func (m *Manager) propose(ctx context.Context, c *wire.MembershipCommand) (*Operation, error) {
	body, err := proto.Marshal(c)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	// A request or a cancellation is safe to resend, because it names its operation's key. A change
	// of policy is not: if resent, it could overwrite a later one.
	command := rsm.Command{Service: rsm.Membership, Body: body, Repeatable: c.GetPolicy() == nil && c.GetPolicySwap() == nil}
	if c.GetRequest() != nil {
		// The cluster eventually forgets an operation's key, and a caller cannot tell when. An
		// idempotency key stops this call's own retries from starting the operation again.
		command.Key = rand.Text()
	}
	answer, err := m.conn().Propose(ctx, command)
	if err != nil {
		return nil, err
	}
	status, err := decode[wire.MembershipStatus](answer)
	if err != nil {
		return nil, rsm.OutcomeUnknown(err)
	}
	return m.newOperation(status), nil
}
