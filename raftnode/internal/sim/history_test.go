package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
)

// This file has the callers and the model's rules for transactions and for the history.

const historyIsKept = "the history is kept as its retention says"

// transact changes several keys if one has not changed since it was read. Its last put is sometimes on
// a lease that has ended, which must undo the rest.
func (c *caller) transact() {
	all := shuffled(c.dice, []string{"k/1", "k/2", "k/3"})
	entry, err := c.read(all[0])
	if err != nil || !c.protocolIsLatest() {
		return
	}
	id := lease.ID(c.IntN(len(c.w.model.leases)+2) * c.IntN(2))
	_, err = c.keys().Txn(c.ctx, kv.Txn{
		If:   []kv.Condition{kv.Key(all[0]).Revision(kv.Equal, entry.Revision)},
		Then: []kv.Op{kv.Put{Key: all[0], Value: []byte(c.name)}, kv.Delete{Keys: kv.Key(all[1])}, kv.Count{Keys: kv.Prefix("k/")}, kv.Put{Key: all[2], Lease: id}},
		Else: []kv.Op{kv.Delete{Keys: kv.Prefix("k/")}},
	})
	c.report(err, "transact on %v", all)
}

// anyRevision returns that of a change that has been made, or zero.
func (c *caller) anyRevision() uint64 {
	if changes := c.w.model.changes; len(changes) > 0 {
		return changes[c.IntN(len(changes))].Revision
	}
	return 0
}

func (c *caller) trim() {
	switch revision := c.anyRevision(); {
	case !c.protocolIsLatest():
	case c.oneIn(2):
		c.report(c.keys().TrimHistory(c.ctx, revision), "trim the history before %d", revision)
	default:
		c.report(c.keys().SetRetention(c.ctx, kv.Retention{Age: time.Second, Bytes: 4 << 10}), "keep little history")
	}
}

func (c *caller) readPast() {
	revision, reverse, model := c.anyRevision(), c.oneIn(2), &c.w.model
	if revision == 0 {
		return
	}
	page, err := c.keys().Range(c.ctx, kv.Range{Keys: kv.Prefix(""), Revision: revision, Reverse: reverse})
	if c.report(err, "list at revision %d", revision); err != nil {
		model.checkGone(err, revision)
		return
	}
	if reverse {
		slices.Reverse(page.Entries)
	}
	if model.checkKeys(c.name, "", revision, page.Entries); len(model.changesIn("", revision, c.readAt)) > 0 {
		c.w.count(pastRead)
	}
}

// listInPages checks that all the pages show one moment, though each may come from another host.
func (c *caller) listInPages() {
	if !c.protocolIsLatest() {
		return
	}
	var all kv.Page
	for page, err := range c.keys().Pages(c.ctx, "", kv.PageSize(1)) {
		if c.report(err, "list a page"); err != nil {
			c.w.model.checkGone(err, all.Revision)
			return
		}
		all.Entries, all.Revision = append(all.Entries, page.Entries...), page.Revision
		c.sleep(c.upTo(timeout / 10))
	}
	c.w.model.checkKeys(c.name, "", all.Revision, all.Entries)
}

// checkGone checks that a revision which a caller could not read from was not to be kept.
func (m *model) checkGone(err error, revision uint64) {
	switch {
	case errors.Is(err, kv.ErrFutureRevision):
		m.w.violate(linearizability, "revision %d is unknown to a reader: %v", revision, err)
	case !errors.Is(err, kv.ErrHistoryGone) || m.w.settings.Upgrade:
	case !m.retains && revision >= m.floor:
		m.w.violate(historyIsKept, "revision %d is to be kept, and a reader gets: %v", revision, err)
	default:
		m.w.count(historyGone)
	}
}

// checkTrimming checks that a short retention comes to leave no history.
func (c *caller) checkTrimming() {
	if w := c.w; w.model.retains {
		c.await("trimming", expiryBound, func() bool {
			if w.leader() == nil {
				return false
			}
			h, err := kvsvc.NewManager(insider{r: w.leader()}).History(c.ctx)
			return err == nil && h.Bytes == 0 && h.Oldest == h.Latest && !w.leader().storesLedgerChanges()
		})
	}
}

// changeKeys runs a command of the key service.
func (m *model) changeKeys(c *wire.KVCommand, stamp rsm.Stamp) (result []byte, rejection error) {
	switch c.GetKind() {
	case wire.KVCommand_KIND_TRIM:
		m.floor, m.retains = max(m.floor, c.GetTrim().GetFloor()), m.retains || c.GetTrim().GetRetention() != nil
		return nil, nil
	case wire.KVCommand_KIND_TXN:
		return m.transact(c.GetTxn(), stamp)
	}
	if err := m.write(c, stamp); err != nil {
		return nil, err
	}
	return rsm.Encode(&wire.KVResult{Revision: stamp.Position}), nil
}

// transact knows only the conditions and operations that [caller.transact] uses.
func (m *model) transact(txn *wire.KVTxn, stamp rsm.Stamp) ([]byte, error) {
	condition := txn.GetConditions()[0]
	outcome := &wire.KVOutcome{Succeeded: m.keys[string(condition.GetKeys().GetStart())].Revision == condition.GetNumber()}
	ops := kvproto.Branch(txn, outcome.GetSucceeded())
	if id := lease.ID(ops[len(ops)-1].GetLease()); id != 0 && m.status(id, stamp.Time) != wire.LeaseStatus_LEASE_STATUS_OK {
		return nil, lease.ErrNotFound
	}
	for _, op := range ops {
		own := &wire.KVOutcome{}
		if outcome.Outcomes = append(outcome.Outcomes, own); op.GetKind() == wire.KVOp_KIND_PUT {
			m.put(kv.Entry{Key: string(op.GetKeys().GetStart()), Value: op.GetValue(), Revision: stamp.Position, Lease: lease.ID(op.GetLease())})
			continue
		}
		for _, key := range sortedKeys(m.keys) {
			if !kvproto.Contains(op.GetKeys(), []byte(key)) {
				continue
			}
			if own.Count++; op.GetKind() == wire.KVOp_KIND_DELETE {
				m.delete(kv.Entry{Key: key, Revision: stamp.Position})
			}
		}
	}
	result := &wire.KVResult{Outcome: outcome}
	if len(m.changes) > 0 {
		result.Revision = m.changes[len(m.changes)-1].Revision
	}
	return rsm.Encode(result), nil
}
