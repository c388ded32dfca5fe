package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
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
		case proto.Unmarshal(query.Body, q) == nil && q.GetKind() == wire.KVQuery_KIND_GET, q.GetKind() == wire.KVQuery_KIND_HISTORY:
			return result, nil
		case q.GetKind() == wire.KVQuery_KIND_TXN:
			if err := a.checkTxn(ctx, host, query, q.GetTxn(), result); err != nil {
				return nil, err
			}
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

// checkTxn returns an error if a read-only transaction has returned, counted or compared a key that the
// Authorize hook does not let the caller read. The keys that it names have been authorized already.
func (a authorizer) checkTxn(ctx context.Context, host Host, query rsm.Query, txn *wire.KVTxn, answer []byte) error {
	var result wire.KVResult
	if proto.Unmarshal(answer, &result) != nil {
		return errUndecodable
	}
	var err error
	// checkRange lists the keys that the answer depends on, and does not show.
	checkRange := func(keys *wire.KVRange, revision uint64) {
		if err == nil && !kvproto.IsSingle(keys) {
			err = a.checkRange(ctx, host, query, &wire.KVOp{Kind: wire.KVOp_KIND_RANGE, Keys: keys, KeysOnly: true, Revision: cmp.Or(revision, result.GetRevision())})
		}
	}
	var check func(*wire.KVTxn, *wire.KVOutcome)
	check = func(txn *wire.KVTxn, outcome *wire.KVOutcome) {
		for _, condition := range txn.GetConditions() {
			checkRange(condition.GetKeys(), 0)
		}
		for i, op := range kvproto.Branch(txn, outcome.GetSucceeded()) {
			switch own := outcome.GetOutcomes()[i]; {
			case op.GetKind() == wire.KVOp_KIND_TXN:
				check(op.GetTxn(), own)
			case kvproto.Counts(op):
				checkRange(op.GetKeys(), op.GetRevision())
			case err == nil && !kvproto.IsSingle(op.GetKeys()):
				err = requireReadable(ctx, a, own.GetEntries())
			}
		}
	}
	check(txn, result.GetOutcome())
	return err
}

// checkRange runs a range read to its end, and returns an error if it finds a key that the caller may
// not read.
func (a authorizer) checkRange(ctx context.Context, host Host, query rsm.Query, read *wire.KVOp) error {
	query.Stale = true // This node has applied the revision.
	for {
		query.Body = rsm.Encode(&wire.KVQuery{Kind: wire.KVQuery_KIND_TXN, Txn: &wire.KVTxn{Then: []*wire.KVOp{read}}, Paged: true})
		answer, err := host.Query(ctx, query)
		if err != nil {
			return err
		}
		query.Turn.Shrink(len(answer))
		var result wire.KVResult
		if proto.Unmarshal(answer, &result) != nil {
			return errUndecodable
		}
		page := result.GetOutcome().GetOutcomes()[0]
		if err := requireReadable(ctx, a, page.GetEntries()); err != nil || !page.GetMore() {
			return err
		}
		read.Keys = kvproto.Rest(read.GetKeys(), page.GetEntries()[len(page.GetEntries())-1].GetKey(), false)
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
