package kv

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func only(op *wire.KVOp) *wire.KVTxn { return &wire.KVTxn{Then: []*wire.KVOp{op}} }

// Range returns the entries that r asks for, as of one revision. Unlike a Range in a transaction, it
// may be of any size: it is fetched in pages, and gathered in memory.
func (m *Manager) Range(ctx context.Context, r Range, options ...ReadOption) (Page, error) {
	o := readOptionsOf(options)
	r.Revision = cmp.Or(r.Revision, o.revision)
	page, err := retryIfTrimmed(r.Revision, func() (Page, error) { return m.gather(ctx, r, o) })
	if err != nil {
		return Page{}, fmt.Errorf("read %v: %w", r.Keys, err)
	}
	return page, nil
}

func (m *Manager) gather(ctx context.Context, r Range, o readOptions) (page Page, _ error) {
	op, err := r.encode(nil)
	if err != nil {
		return page, err
	}
	for left := op.GetLimit(); ; {
		op.Limit = min(cmp.Or(left, o.pageSize), cmp.Or(o.pageSize, left))
		result, err := m.client().Read(ctx, only(op), true, o.stale)
		if err != nil {
			return page, err
		}
		found := result.GetOutcome().GetOutcomes()[0]
		op.Revision = cmp.Or(op.GetRevision(), result.GetRevision())
		page = Page{Entries: appendEntries(page.Entries, found.GetEntries()), Revision: op.GetRevision(), More: found.GetMore()}
		n := uint32(len(found.GetEntries()))
		if !page.More || n == left {
			return page, nil
		}
		left, op.Keys = left-min(left, n), kvproto.Rest(op.GetKeys(), found.GetEntries()[n-1].GetKey(), r.Reverse)
	}
}

// Count returns the number of keys in a range. The server reads them all.
func (m *Manager) Count(ctx context.Context, keys Keys, options ...ReadOption) (int, error) {
	o := readOptionsOf(options)
	op, _ := Count{keys, o.revision}.encode(nil)
	result, err := m.client().Read(ctx, only(op), false, o.stale)
	if err != nil {
		return 0, fmt.Errorf("count %v: %w", keys, err)
	}
	return int(result.GetOutcome().GetOutcomes()[0].GetCount()), nil
}

// DeleteRange removes the keys in a range atomically, and returns how many there were and the revision
// at which they were gone. Past [MaxDeletedKeys] or 64 MiB it removes none, and fails with an error
// that matches raftnode.ErrLimit. The options are as for [Manager.Txn].
func (m *Manager) DeleteRange(ctx context.Context, keys Keys, options ...WriteOption) (deleted int, revision uint64, err error) {
	outcome, revision, err := m.deleteUpTo(ctx, keys.encode(), 0, options)
	if err != nil {
		return 0, 0, fmt.Errorf("delete %v: %w", keys, err)
	}
	return int(outcome.GetCount()), revision, nil
}

func (m *Manager) deleteUpTo(ctx context.Context, keys *wire.KVRange, limit uint32, options []WriteOption) (*wire.KVOutcome, uint64, error) {
	txn := only(&wire.KVOp{Kind: wire.KVOp_KIND_DELETE, Keys: keys, Limit: limit})
	result, err := m.propose(ctx, &write{command: wire.KVCommand{Kind: wire.KVCommand_KIND_TXN, Txn: txn}}, options)
	if err != nil {
		return nil, 0, err
	}
	return result.GetOutcome().GetOutcomes()[0], result.GetRevision(), nil
}

const (
	// deleteBatch is how many keys a batch deletes. A write that queues behind one waits about a
	// millisecond.
	deleteBatch = 64
	// After a batch, DeleteInBatches rests for half as long as the batch took, and at most maxRest.
	maxRest = 5 * time.Millisecond
)

// DeleteInBatches removes the keys in a range, however many, in key order and in small batches that
// leave room for other writes. It is not atomic: a key that is put meanwhile, in the part of the range
// that is done, stays.
//
// It returns how many keys it is known to have removed, even with an error, and is safe to repeat.
// Once it has removed any, its error matches raftnode.ErrOutcomeUnknown, and never ErrNotApplied.
// The only option is [WithFence], which each batch checks.
func (m *Manager) DeleteInBatches(ctx context.Context, keys Keys, options ...WriteOption) (deleted int, err error) {
	if w := new(write).with(options); w.idempotencyKey != "" {
		return 0, rsm.NotApplied(rsm.Errorf(rsm.ErrInvalid, "delete %v in batches: it takes no idempotency key, and is safe to repeat without", keys))
	}
	for rest := keys.encode(); ; {
		began := time.Now()
		batch, _, err := m.deleteUpTo(ctx, rest, deleteBatch, options)
		if err != nil {
			if deleted > 0 { // ErrNotApplied would promise that nothing has changed.
				err = rsm.OutcomeUnknown(err)
			}
			return deleted, fmt.Errorf("delete %v: the batch after %d keys: %w", keys, deleted, err)
		}
		if deleted += int(batch.GetCount()); !batch.GetMore() {
			return deleted, nil
		}
		rest = kvproto.Rest(rest, batch.GetEntries()[0].GetKey(), false)
		rsm.Sleep(ctx, min(time.Since(began)/2, maxRest))
	}
}
