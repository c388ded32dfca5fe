package transport

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// This file asks the Authorize hook about each key in the key service's answers.

var errUndecodable = errors.New("the answer cannot be authorized, because it does not decode")

// query runs a query, and keeps the caller from seeing keys that the Authorize hook refuses.
//
// A listing of a prefix fails if it has such a key. Leaving the key out would give a wrong answer,
// from which a lock could be granted twice. A listing of a lease's keys is for an observer that is
// about to delete some of them, so it is filtered to those that the caller may write.
func (a authorizer) query(ctx context.Context, host Host, query rsm.Query) ([]byte, error) {
	if a.Authorize == nil || query.Service != rsm.KV {
		return host.Query(ctx, query)
	}
	for {
		result, err := host.Query(ctx, query)
		if err != nil {
			return nil, err
		}
		query.Turn.Shrink(len(result)) // The hook may be slow, or read keys itself.
		q, page := &wire.KVQuery{}, &wire.KVPage{}
		switch {
		case proto.Unmarshal(query.Body, q) == nil && q.GetKind() == wire.KVQuery_KIND_GET:
			return result, nil
		case proto.Unmarshal(result, page) != nil:
			return nil, errUndecodable
		case q.GetKind() != wire.KVQuery_KIND_LEASED:
			if err := requireReadable(ctx, a, page.GetEntries()); err != nil {
				return nil, err
			}
			return result, nil
		}
		page.Entries = slices.DeleteFunc(page.GetEntries(), func(e *wire.KVEntry) bool {
			q.After = e.GetKey()
			return a.ask(ctx, auth.WriteKey, string(e.GetKey())) != nil
		})
		// The caller asks for the next page by the last key that it was sent, so only the last
		// page may be empty.
		if len(page.GetEntries()) > 0 || !page.GetMore() {
			return proto.Marshal(page)
		}
		if query.Body, err = proto.Marshal(q); err != nil {
			return nil, err
		}
	}
}

// checkEvents returns an error if a message of a key watch mentions a key that the Authorize hook
// does not let the caller read.
func (a authorizer) checkEvents(ctx context.Context, service rsm.ServiceID, message []byte) error {
	if a.Authorize == nil || service != rsm.KV {
		return nil
	}
	var events wire.KVEvents
	if proto.Unmarshal(message, &events) != nil {
		return errUndecodable
	}
	return requireReadable(ctx, a, events.GetEvents())
}

func requireReadable[T interface{ GetKey() []byte }](ctx context.Context, a authorizer, items []T) error {
	for _, item := range items {
		if err := a.require(ctx, auth.ReadKey, string(item.GetKey()), "that is under the prefix"); err != nil {
			return err
		}
	}
	return nil
}
