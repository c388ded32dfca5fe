package kvsvc

import (
	"iter"
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
)

// Affects implements [rsm.Affecter]. For a put that attaches its key to a lease, it yields the
// references on that lease for which the caller needs permission. For a transaction it also yields the
// keys that are found in its ranges.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	var c wire.KVCommand
	var all []rsm.Reference
	switch {
	case decodeCommand(command, &c) != nil || kvproto.ValidateCommand(&c) != nil:
	case c.GetLease() != 0:
		return s.leases.AffectedByPut(view, lease.ID(c.GetLease()), caller)
	case c.GetTxn() != nil:
		p := plan{scanner: newScanner(view, c.GetTxn()), resolve: func(etcdID int64) lease.ID { return leasesvc.ResolveIn(view, etcdID) }}
		all, _ = s.decideAffected(&p, c.GetTxn(), caller) // Apply rejects the transaction with the error.
	}
	return slices.Values(all)
}

// ChecksAffected implements [rsm.AffectedChecker], so that Apply plans a transaction only once.
func (*Service) ChecksAffected() {}

// checkLeaseGuard rejects a put if its lease has other references than were authorized.
func (s *Service) checkLeaseGuard(tx *rsm.Tx, id lease.ID) error {
	guard := tx.Stamp().Guard
	if len(guard.GetCaller()) == 0 || id == 0 {
		return nil
	}
	return rsm.CheckAffected(guard, s.leases.AffectedByPut(&tx.View, id, guard.GetCaller()))
}

// decideGuarded makes a transaction's plan, and rejects one that would affect anything but what was authorized.
func (s *Service) decideGuarded(p *plan, txn *wire.KVTxn, guard *wire.Guard) error {
	if len(guard.GetCaller()) == 0 {
		if err := p.decide(txn); err != nil {
			return rsm.Reject(err)
		}
		return nil
	}
	affected, err := s.decideAffected(p, txn, guard.GetCaller())
	if err != nil {
		return rsm.Reject(err)
	}
	return rsm.CheckAffected(guard, slices.Values(affected))
}

// decideAffected makes a transaction's plan, and returns what it affects without naming it: the keys in its
// ranges, and what is on the leases of its puts. With an error it returns nothing.
func (s *Service) decideAffected(p *plan, txn *wire.KVTxn, caller []byte) ([]rsm.Reference, error) {
	named := map[string]bool{}
	for c := range kvproto.Conditions(txn) {
		if kvproto.IsSingle(c.GetKeys()) {
			named[string(c.GetKeys().GetStart())] = true
		}
	}
	var all []rsm.Reference
	read := func(key []byte) {
		if !named[string(key)] {
			all = append(all, rsm.Reference{Service: rsm.KV, Name: string(key), Read: true})
		}
	}
	p.compared = read
	if err := p.decide(txn); err != nil {
		return nil, err
	}
	// The ranges are read again when the plan runs, and must count against its limits only then.
	defer func(before scanner) { p.scanner = before }(p.scanner)
	seen := map[lease.ID]bool{}
	for _, step := range p.steps {
		op, id := step.op, step.lease
		switch {
		case op.GetKind() == wire.KVOp_KIND_PUT && id != 0 && !seen[id]:
			seen[id] = true
			all = slices.AppendSeq(all, s.leases.AffectedByPut(p.view, id, caller))
			if len(all) > kvproto.MaxScannedKeys {
				return nil, errScansTooMuch
			}
		case kvproto.IsSingle(op.GetKeys()): // It names its key.
		case isRead(op):
			if err := p.couldRead(op, read); err != nil {
				return nil, err
			}
		default: // It deletes a range.
			for _, found := range step.toDelete {
				all = append(all, rsm.Reference{Service: rsm.KV, Name: string(found.key)})
				if op.GetPrevious() {
					read(found.key)
				}
			}
		}
	}
	return all, nil
}

// couldRead visits the keys that a range or a count may find, whichever of the plan's deletes come
// before it. So a key that the plan deletes does not count towards the range's limit. The keys that
// the plan puts are left out, since the transaction names them.
func (p *plan) couldRead(op *wire.KVOp, visit func(key []byte)) error {
	m, err := momentAt(p.view, op.GetRevision())
	if err != nil {
		return err
	}
	limited, kept := !kvproto.Counts(op) && op.GetLimit() != 0, 0
	return p.each(m, op.GetKeys(), op.GetReverse(), func(key, _ []byte) bool {
		visit(key)
		if !p.deleted[string(key)] {
			kept++
		}
		return !limited || kept != int(op.GetLimit())
	})
}
