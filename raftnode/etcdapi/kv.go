package etcdapi

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/transport/auth"
)

// kvService is etcd's KV service. Each of its reads and writes, but for a plain put, is one of our
// transactions. The reads of ranges are in ranges.go.
type kvService struct {
	pb.UnimplementedKVServer
	*server
}

func (s kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	if err := cmp.Or(validatePut(r), validateSize(r)); err != nil {
		return nil, err
	}
	if isPlain(r) {
		result, err := clientOf(ctx).requests().Propose(ctx, &wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: r.GetKey(), Value: r.GetValue()}, "")
		if err != nil {
			return nil, err
		}
		return &pb.PutResponse{Header: s.header(result.GetRevision())}, nil
	}
	result, err := clientOf(ctx).transact(ctx, only(putOp(r)), false)
	if err != nil {
		return nil, err
	}
	return putResponse(s.header(result.GetRevision()), loneOutcome(result)), nil
}

// isPlain reports whether a put needs nothing that only a transaction has, which costs more.
func isPlain(r *pb.PutRequest) bool {
	return r.GetLease() == 0 && !r.GetPrevKv() && !r.GetIgnoreValue() && !r.GetIgnoreLease() && len(r.GetValue()) <= kvproto.MaxValueBytes
}

func (s kvService) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	if err := cmp.Or(validateKey(r.GetKey()), validateSize(r)); err != nil {
		return nil, err
	}
	result, err := clientOf(ctx).transact(ctx, only(deleteOp(r)), false)
	if err != nil {
		return nil, err
	}
	return deleteResponse(s.header(result.GetRevision()), loneOutcome(result)), nil
}

func (s kvService) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := validateTxn(r, maxTxnOps); err != nil {
		return nil, err
	}
	txn := txnOf(r)
	if kvproto.Writes(txn) {
		if err := cmp.Or(validateChanges(txn), validateSize(r)); err != nil {
			return nil, err
		}
	}
	result, err := clientOf(ctx).transact(ctx, txn, isSerializable(r))
	if err != nil {
		return nil, err
	}
	response := (&txnResponder{result: result}).respond(r, result.GetOutcome())
	response.Header = s.header(result.GetRevision())
	return response, nil
}

// isSerializable reports whether a transaction has operations, and all are ranges that accept stale data.
func isSerializable(r *pb.TxnRequest) bool {
	ops := slices.Concat(r.GetSuccess(), r.GetFailure())
	return len(ops) > 0 && !slices.ContainsFunc(ops, func(op *pb.RequestOp) bool { return !op.GetRequestRange().GetSerializable() })
}

func (s kvService) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	c := clientOf(ctx)
	var err error
	if r.GetRevision() > 0 {
		_, err = c.requests().Propose(ctx, trimCommand(&wire.KVTrim{Compact: uint64(r.GetRevision())}), "")
	} else if err = c.caller.Check(ctx, auth.ChangeMembers); err == nil {
		err = c.compactNothing(ctx, r.GetRevision())
	}
	if err != nil {
		return nil, err
	}
	return &pb.CompactionResponse{Header: s.latestHeader()}, nil
}

// compactNothing answers a compaction to a revision below the first. As in etcd, zero is accepted until
// something has been compacted.
func (c *client) compactNothing(ctx context.Context, revision int64) error {
	history, err := c.keys.History(ctx)
	if err == nil && (revision < 0 || history.Oldest > 0) {
		return rpctypes.ErrGRPCCompacted
	}
	return err
}

func loneOutcome(result *wire.KVResult) *wire.KVOutcome { return result.GetOutcome().GetOutcomes()[0] }

// transact runs a transaction. One whose answer is too large is refused whole, and is then run again with a
// higher limit, when no other call of the connection is building such an answer.
func (c *client) transact(ctx context.Context, txn *wire.KVTxn, stale bool) (*wire.KVResult, error) {
	run := func() (*wire.KVResult, error) {
		if kvproto.Writes(txn) {
			return c.requests().Propose(ctx, &wire.KVCommand{Kind: wire.KVCommand_KIND_TXN, Txn: txn}, "")
		}
		return c.read(ctx, txn, false, stale)
	}
	if result, err := run(); !errors.Is(err, kvproto.ErrAnswerTooLarge) {
		return result, err
	}
	if err := c.large.Acquire(ctx, 1); err != nil {
		return nil, rpctypes.ErrGRPCRequestTooManyRequests
	}
	defer c.large.Release(1)
	txn.LargeAnswer = true
	return run()
}

// read runs a transaction that has no write. A stale read of a revision that this node has yet to apply is repeated
// as a linearizable one. A client may have the revision from another node, as clientv3's STM often does.
func (c *client) read(ctx context.Context, txn *wire.KVTxn, paged, stale bool) (*wire.KVResult, error) {
	result, err := c.requests().Read(ctx, txn, paged, stale)
	if stale && errors.Is(err, kv.ErrFutureRevision) {
		return c.requests().Read(ctx, txn, paged, false)
	}
	return result, err
}
