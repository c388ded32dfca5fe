package kv

import (
	"context"
	"fmt"
	"math"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Txn is a transaction: if all its conditions hold it runs Then, and otherwise Else.
//
// The conditions, those of nested transactions too, see the keys as they were before it. The
// operations run in order, and a read sees the writes before it. All its changes have one revision,
// so it may not put a key twice, or both put and delete it.
type Txn struct {
	If         []Condition
	Then, Else []Op
}

// Op is an operation of a transaction: a [Range], a [Count], a [Put], a [Delete] or a nested [Txn].
type Op interface {
	// encode counts the operation, and those in it, against a budget.
	encode(budget *int) (*wire.KVOp, error)
}

// Range reads entries, in key order.
type Range struct {
	Keys Keys
	// Limit is the most entries to return. Zero is no limit.
	Limit int
	// Reverse starts from the last key.
	Reverse bool
	// KeysOnly leaves the values out.
	KeysOnly bool
	// Revision reads the past, as [AtRevision] does. Zero is the present.
	Revision uint64
}

// Count counts keys.
type Count struct {
	Keys Keys
	// Revision is as in [Range].
	Revision uint64
}

// Put stores a value, as [Manager.Put] does.
type Put struct {
	Key   string
	Value []byte
	// Lease is as in [WithLease].
	Lease lease.ID
	// Previous asks for the entry that the put replaces.
	Previous bool
}

// Delete removes keys. It is no error if there are none.
type Delete struct {
	Keys Keys
	// Previous asks for the entries that it removes.
	Previous bool
}

// TxnResult is the result of a transaction.
type TxnResult struct {
	// Succeeded says that the conditions held, and so Then ran.
	Succeeded bool
	// Revision is that of the transaction's changes. If it made none, it is the revision that it read at.
	Revision uint64
	// Results has the result of each operation that ran.
	Results []Result
}

// Result is the result of one [Op].
type Result struct {
	// Entries has what a Range found, or the previous entries that a Put or a Delete asked for.
	Entries []Entry
	// More says that a Range's Limit has left keys out.
	More bool
	// Count is the number of keys that a Count found, or that a Delete removed.
	Count int
	// Txn is the result of a nested transaction.
	Txn *TxnResult
}

// Txn runs a transaction atomically. Conditions that do not hold are no error: see
// [TxnResult.Succeeded]. The options may be [WithFence] and [WithIdempotencyKey]. With neither, and
// no put or delete in either branch, it is a read, and adds nothing to the log.
//
// Every write waits while a transaction is applied. So one is refused whole, with an error that
// matches raftnode.ErrLimit, if it has over [MaxTxnOps] conditions and operations or 4 MiB, deletes
// over [MaxDeletedKeys], looks at over 100,000 keys or 64 MiB, or returns over 3 MiB. A read of the
// past also looks at some of each key's later versions, and those count.
//
// If the server has an Authorize hook, a client's transaction that writes is proposed again whenever a key has
// entered or left its ranges since they were authorized. On a range that never rests, that lasts until ctx ends.
func (m *Manager) Txn(ctx context.Context, txn Txn, options ...WriteOption) (TxnResult, error) {
	op, err := txn.encode(new(MaxTxnOps + 1))
	var result *wire.KVResult
	switch {
	case err != nil:
		err = rsm.NotApplied(err)
	case new(write).with(options).isPlain() && !kvproto.Writes(op.GetTxn()):
		if result, err = m.client().Read(ctx, op.GetTxn(), false, false); err != nil {
			err = rsm.Unsent(err)
		}
	default:
		result, err = m.propose(ctx, &write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_TXN, Txn: op.GetTxn()}}, options)
	}
	if err != nil {
		return TxnResult{}, fmt.Errorf("transaction: %w", err)
	}
	return *txnResult(op.GetTxn(), result.GetOutcome(), result.GetRevision()), nil
}

func txnResult(txn *wire.KVTxn, outcome *wire.KVOutcome, revision uint64) *TxnResult {
	result := &TxnResult{Succeeded: outcome.GetSucceeded(), Revision: revision}
	for i, op := range kvproto.Branch(txn, outcome.GetSucceeded()) {
		own := outcome.GetOutcomes()[i]
		r := Result{Entries: appendEntries(nil, own.GetEntries()), More: own.GetMore(), Count: int(own.GetCount())}
		if op.GetTxn() != nil {
			r.Txn = txnResult(op.GetTxn(), own, revision)
		}
		result.Results = append(result.Results, r)
	}
	return result
}

func (t Txn) encode(budget *int) (_ *wire.KVOp, err error) {
	if *budget -= 1 + len(t.If); *budget < 0 { // That also ends a transaction that contains itself.
		return nil, kvproto.ErrTooManyOps
	}
	txn := &wire.KVTxn{}
	for _, c := range t.If {
		txn.Conditions = append(txn.Conditions, c.encode())
	}
	if txn.Then, err = encodeOps(t.Then, budget); err == nil {
		txn.Otherwise, err = encodeOps(t.Else, budget)
	}
	return &wire.KVOp{Kind: wire.KVOp_KIND_TXN, Txn: txn}, err
}

func encodeOps(ops []Op, budget *int) (encoded []*wire.KVOp, _ error) {
	for _, op := range ops {
		if op == nil {
			return nil, rsm.Errorf(rsm.ErrInvalid, "an operation is nil")
		}
		own, err := op.encode(budget)
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, own)
	}
	return encoded, nil
}

func (r Range) encode(*int) (*wire.KVOp, error) {
	if r.Limit < 0 {
		return nil, rsm.Errorf(rsm.ErrInvalid, "the limit of a range is %d: give zero for no limit", r.Limit)
	}
	return &wire.KVOp{
		Kind: wire.KVOp_KIND_RANGE, Keys: r.Keys.encode(), Limit: uint32(min(r.Limit, math.MaxInt32)), Reverse: r.Reverse, KeysOnly: r.KeysOnly, Revision: r.Revision,
	}, nil
}

func (c Count) encode(*int) (*wire.KVOp, error) { //nolint:unparam // It implements Op.
	return &wire.KVOp{Kind: wire.KVOp_KIND_COUNT, Keys: c.Keys.encode(), Revision: c.Revision}, nil
}

func (p Put) encode(*int) (*wire.KVOp, error) { //nolint:unparam // It implements Op.
	return &wire.KVOp{Kind: wire.KVOp_KIND_PUT, Keys: Key(p.Key).encode(), Value: p.Value, Lease: uint64(p.Lease), Previous: p.Previous}, nil
}

func (d Delete) encode(*int) (*wire.KVOp, error) { //nolint:unparam // It implements Op.
	return &wire.KVOp{Kind: wire.KVOp_KIND_DELETE, Keys: d.Keys.encode(), Previous: d.Previous}, nil
}
