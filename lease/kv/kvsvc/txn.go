package kvsvc

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

func isRead(op *wire.KVOp) bool {
	return op.GetKind() == wire.KVOp_KIND_RANGE || op.GetKind() == wire.KVOp_KIND_COUNT
}

// queryTxn answers a transaction that has no write.
func queryTxn(view *rsm.View, txn *wire.KVTxn, paged bool) (*wire.KVResult, error) {
	p := plan{scanner: scanner{view: view, paged: paged, unlimited: isRead(kvproto.Lone(txn))}}
	err := p.decide(txn)
	for i := 0; err == nil && i < len(p.steps); i++ {
		err = p.read(p.steps[i].op, p.steps[i].outcome)
	}
	return &wire.KVResult{Revision: readHead(view).GetRevision(), Outcome: &p.outcome}, err
}

func (s *Service) applyTxn(tx *rsm.Tx, txn *wire.KVTxn) ([]byte, error) {
	if caller := tx.Stamp().Guard.GetCaller(); len(caller) > 0 {
		// If this fails, the guard covers none of the transaction's ranges.
		if _, err := s.affectedByTxn(&tx.View, txn, caller); err != nil {
			return nil, rsm.Reject(err)
		}
	}
	p := plan{scanner: scanner{view: &tx.View}}
	if err := p.decide(txn); err != nil {
		return nil, rsm.Reject(err)
	}
	// The history gets this command's changes only at its end, so the past is read before any is made.
	for _, past := range []bool{true, false} {
		for _, step := range p.steps {
			if past != (isRead(step.op) && step.op.GetRevision() != 0) {
				continue
			}
			if err := s.run(tx, &p.scanner, step); err != nil {
				return nil, err
			}
		}
	}
	result := &wire.KVResult{Revision: s.head.GetRevision(), Outcome: &p.outcome}
	if s.running.tx != nil {
		result.Revision = tx.Stamp().Position
	}
	return rsm.Encode(result), nil
}

func (s *Service) run(tx *rsm.Tx, scanner *scanner, step step) error {
	op, outcome := step.op, step.outcome
	if isRead(op) {
		if err := scanner.read(op, outcome); err != nil {
			return rsm.Reject(err)
		}
		return nil
	}
	if op.GetKind() == wire.KVOp_KIND_PUT {
		key := op.GetKeys().GetStart()
		previous := s.read(tx, key)
		if err := scanner.charge(key, previous); err != nil {
			return rsm.Reject(err)
		}
		if op.GetPrevious() && previous != nil && !scanner.answer(outcome, key, previous, false) {
			return rsm.Reject(errAnswerTooLarge)
		}
		return s.put(tx, key, previous, op.GetValue(), lease.ID(op.GetLease()))
	}
	outcome.Count = uint64(len(step.doomed))
	for i, doomed := range step.doomed {
		endsBatch := outcome.GetMore() && i == len(step.doomed)-1
		if (op.GetPrevious() || endsBatch) && !scanner.answer(outcome, doomed.key, doomed.stored, !op.GetPrevious()) {
			return rsm.Reject(errAnswerTooLarge)
		}
		if err := s.delete(tx, doomed.key, doomed.stored); err != nil {
			return err
		}
	}
	return nil
}
