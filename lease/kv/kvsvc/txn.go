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

func readsPast(op *wire.KVOp) bool { return isRead(op) && op.GetRevision() != 0 }

// queryTxn answers a transaction that has no write.
func queryTxn(view *rsm.View, txn *wire.KVTxn, paged bool) (*wire.KVResult, error) {
	p := plan{scanner: newScanner(view, txn)}
	p.paged, p.unlimited = paged, isRead(kvproto.Lone(txn))
	err := p.decide(txn)
	for i := 0; err == nil && i < len(p.steps); i++ {
		err = p.read(p.steps[i].op, p.steps[i].outcome)
	}
	return &wire.KVResult{Revision: readHead(view).GetRevision(), Outcome: &p.outcome}, err
}

func (s *Service) applyTxn(tx *rsm.Tx, txn *wire.KVTxn) ([]byte, error) {
	p := plan{scanner: newScanner(&tx.View, txn), resolve: func(etcdID int64) lease.ID { return s.leases.Resolve(tx, etcdID) }}
	if err := s.decideGuarded(&p, txn, tx.Stamp().Guard); err != nil {
		return nil, err
	}
	// The history gets this command's changes only at its end, so the past is read before any is made.
	if err := s.runSteps(tx, &p, readsPast); err != nil {
		return nil, err
	}
	if err := s.runSteps(tx, &p, func(op *wire.KVOp) bool { return !readsPast(op) }); err != nil {
		return nil, err
	}
	result := &wire.KVResult{Revision: s.head.GetRevision(), Outcome: &p.outcome}
	if s.running.tx != nil { // It has changed a key.
		if result.Revision = tx.Stamp().Position; txn.GetEtcd() {
			result.Before, s.head.Etcd = s.head.GetRevision(), true
		}
	}
	return rsm.Encode(result), nil
}

// runSteps runs, in order, the steps of a plan that are selected.
func (s *Service) runSteps(tx *rsm.Tx, p *plan, selected func(*wire.KVOp) bool) (err error) {
	for _, step := range p.steps {
		switch {
		case !selected(step.op):
		case isRead(step.op):
			if err := p.read(step.op, step.outcome); err != nil {
				return rsm.Reject(err)
			}
		case step.op.GetKind() == wire.KVOp_KIND_PUT:
			err = s.runPut(tx, &p.scanner, step)
		default:
			err = s.runDelete(tx, &p.scanner, step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) runPut(tx *rsm.Tx, scanner *scanner, step step) error {
	op, key := step.op, step.op.GetKeys().GetStart()
	previous := s.read(tx, key)
	if err := scanner.charge(key, previous); err != nil {
		return rsm.Reject(err)
	}
	if op.GetPrevious() && previous != nil && !scanner.answer(step.outcome, key, previous, false) {
		return rsm.Reject(scanner.errAnswerTooLarge())
	}
	return s.put(tx, key, previous, step.value, step.lease, scanner.etcd)
}

func (s *Service) runDelete(tx *rsm.Tx, scanner *scanner, step step) error {
	op, outcome := step.op, step.outcome
	outcome.Count = uint64(len(step.toDelete))
	for i, found := range step.toDelete {
		// The last key of a batch is returned, so that the next batch can start after it.
		endsBatch := outcome.GetMore() && i == len(step.toDelete)-1
		if (op.GetPrevious() || endsBatch) && !scanner.answer(outcome, found.key, found.stored, !op.GetPrevious()) {
			return rsm.Reject(scanner.errAnswerTooLarge())
		}
		if err := s.delete(tx, found.key, found.stored); err != nil {
			return err
		}
	}
	return nil
}
