package kvsvc

import (
	"bytes"
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// plan is what a transaction will do, as decided from the state before it. Making one writes nothing,
// so the same plan also tells which keys must be authorized.
type plan struct {
	scanner
	outcome wire.KVOutcome
	// steps has the operations to run, in order, with those of nested transactions in their place.
	steps []step
	// deleted has the keys that the steps delete.
	deleted map[string]bool
	// compared, if set, is called with each key that a condition looks at.
	compared func(key []byte)
	// resolve returns the lease that has an etcd ID, or zero. Only a transaction with a put needs it.
	resolve func(etcdID int64) lease.ID
}

type step struct {
	op      *wire.KVOp
	outcome *wire.KVOutcome
	// toDelete has, for a delete, the keys that it finds and that no earlier step deletes.
	toDelete []item
	// These are what a put stores.
	value []byte
	lease lease.ID
}

// item is a key and its encoded record.
type item struct{ key, stored []byte }

// decide makes the plan. Its error is for the caller to reject the transaction with.
func (p *plan) decide(txn *wire.KVTxn) error {
	if err := p.choose(txn, &p.outcome); err != nil {
		return err
	}
	return p.checkOverlaps()
}

// choose checks a transaction's conditions, and adds the steps of the branch that they select.
func (p *plan) choose(txn *wire.KVTxn, outcome *wire.KVOutcome) (err error) {
	if outcome.Succeeded, err = p.allHold(txn.GetConditions()); err != nil {
		return err
	}
	for _, op := range kvproto.Branch(txn, outcome.GetSucceeded()) {
		s := step{op: op, outcome: &wire.KVOutcome{}}
		outcome.Outcomes = append(outcome.Outcomes, s.outcome)
		if err := p.add(s); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) add(s step) (err error) {
	switch s.op.GetKind() {
	case wire.KVOp_KIND_TXN:
		return p.choose(s.op.GetTxn(), s.outcome)
	case wire.KVOp_KIND_DELETE:
		err = p.findToDelete(&s)
	case wire.KVOp_KIND_PUT:
		err = p.findToPut(&s)
	default:
		_, err = momentAt(p.view, s.op.GetRevision())
	}
	p.steps = append(p.steps, s)
	return err
}

// findToPut fills in what a put stores.
func (p *plan) findToPut(s *step) error {
	op, key := s.op, s.op.GetKeys().GetStart()
	s.value, s.lease = op.GetValue(), lease.ID(op.GetLease())
	if p.etcd && s.lease != 0 {
		if s.lease = p.resolve(int64(op.GetLease())); s.lease == 0 {
			return rsm.Errorf(lease.ErrNotFound, "no lease has the etcd ID %d", int64(op.GetLease()))
		}
	}
	if !op.GetKeepValue() && !op.GetKeepLease() {
		return nil
	}
	stored := moment{view: p.view}.get(key)
	if stored == nil {
		return kvproto.ErrNotFound
	}
	old := decodeRecord(p.view, key, stored)
	if op.GetKeepValue() {
		s.value = old.GetValue()
	}
	if op.GetKeepLease() {
		s.lease = lease.ID(old.GetLease())
	}
	return p.charge(key, stored)
}

// batchBytes is the weight at which a delete with a limit stops, if it has not reached the limit.
const batchBytes = 1 << 20

var errTooManyDeleted = rsm.Errorf(rsm.ErrLimit,
	"the request would delete over %d keys at once, which is the limit: delete them in batches", kvproto.MaxDeletedKeys)

// findToDelete fills in the keys of a delete. One with a limit is a batch of a larger delete, and its
// outcome says whether keys are left.
func (p *plan) findToDelete(s *step) error {
	if p.deleted == nil {
		p.deleted = map[string]bool{}
	}
	limit, size := int(s.op.GetLimit()), 0
	tooMany := func() bool { return !p.etcd && len(p.deleted) > kvproto.MaxDeletedKeys }
	err := p.each(moment{view: p.view}, s.op.GetKeys(), false, func(key, stored []byte) bool {
		if limit > 0 && (len(s.toDelete) == limit || size >= batchBytes) {
			s.outcome.More = true
			return false
		}
		if !p.deleted[string(key)] {
			p.deleted[string(key)] = true
			s.toDelete = append(s.toDelete, item{bytes.Clone(key), bytes.Clone(stored)})
			size += len(key) + len(stored)
		}
		return !tooMany()
	})
	if tooMany() {
		return errTooManyDeleted
	}
	return err
}

// checkOverlaps refuses a plan that changes a key twice, since a key has one version at a revision.
func (p *plan) checkOverlaps() error {
	var puts [][]byte
	for _, s := range p.steps {
		if s.op.GetKind() == wire.KVOp_KIND_PUT {
			puts = append(puts, s.op.GetKeys().GetStart())
		}
	}
	slices.SortFunc(puts, bytes.Compare)
	for i := 1; i < len(puts); i++ {
		if bytes.Equal(puts[i-1], puts[i]) {
			return changedTwice("the transaction puts %s twice", puts[i])
		}
	}
	for _, s := range p.steps {
		if s.op.GetKind() != wire.KVOp_KIND_DELETE {
			continue
		}
		// If any put is in the range, the first one from its start is.
		i, _ := slices.BinarySearchFunc(puts, s.op.GetKeys().GetStart(), bytes.Compare)
		if i < len(puts) && kvproto.Contains(s.op.GetKeys(), puts[i]) {
			return changedTwice("the transaction both puts and deletes %s", puts[i])
		}
	}
	return nil
}

func changedTwice(format string, key []byte) error {
	return rsm.Mark(rsm.Errorf(rsm.ErrInvalid, format, kvproto.Quote(string(key))), kvproto.ErrChangedTwice)
}
