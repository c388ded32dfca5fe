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
)

func propose(ctx context.Context, conn rsm.Conn, c *wire.MembershipCommand) ([]byte, error) {
	body, err := proto.Marshal(c)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	// Requests and cancellations go by their key, and claims by their disk. A
	// policy that was sent again could overwrite a later one.
	repeatable := c.GetPolicy() == nil && c.GetPolicySwap() == nil
	command := rsm.Command{Service: rsm.Membership, Body: body, Repeatable: repeatable}
	if c.GetRequest() != nil {
		// An operation's key is forgotten in time, and nothing shows that it has been.
		// An idempotency key keeps this call's own retries from starting it again.
		command.Key = rand.Text()
	}
	return conn.Propose(ctx, command)
}

func query[M any, P message[M]](ctx context.Context, conn rsm.Conn, q *wire.MembershipQuery, options []ReadOption) (P, error) {
	body, err := proto.Marshal(q)
	if err != nil {
		return nil, err
	}
	answer, err := conn.Query(ctx, rsm.Query{Service: rsm.Membership, Body: body, Stale: readOptionsOf(options).stale})
	if err != nil {
		return nil, err
	}
	return decode[M, P](answer)
}

// watch yields a stream's messages. After an interruption it asks again, with
// the request as the loop's body has left it.
func watch[M any, P message[M]](ctx context.Context, conn rsm.Conn, request *wire.MembershipWatch) iter.Seq2[P, error] {
	_, anywhere := request.GetKind().(*wire.MembershipWatch_Operation)
	// once returns nil if the stream or its reader has finished.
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

func decode[M any, P message[M]](answer []byte) (P, error) {
	m := P(new(M))
	if err := proto.Unmarshal(answer, m); err != nil {
		return nil, fmt.Errorf("the cluster's answer does not decode: %w", err)
	}
	return m, nil
}

// message is a pointer to the protobuf message M.
type message[M any] interface {
	*M
	proto.Message
}
