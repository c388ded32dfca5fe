package kvsvc

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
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
}

type step struct {
	op      *wire.KVOp
	outcome *wire.KVOutcome
	// doomed has, for a delete, the keys that it finds and that no earlier step deletes.
	doomed []item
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

func (p *plan) choose(txn *wire.KVTxn, outcome *wire.KVOutcome) (err error) {
	outcome.Succeeded = true
	for _, c := range txn.GetConditions() {
		if outcome.Succeeded, err = p.holds(c); !outcome.GetSucceeded() {
			break
		}
	}
	for _, op := range kvproto.Branch(txn, outcome.GetSucceeded()) {
		if err != nil {
			break
		}
		s := step{op: op, outcome: &wire.KVOutcome{}}
		switch outcome.Outcomes = append(outcome.Outcomes, s.outcome); op.GetKind() {
		case wire.KVOp_KIND_TXN:
			err = p.choose(op.GetTxn(), s.outcome)
			continue
		case wire.KVOp_KIND_DELETE:
			err = p.findDoomed(&s)
		}
		p.steps = append(p.steps, s)
	}
	return err
}

// holds reports whether every key in a condition's range meets it. If there is none, the numbers are
// taken as zero, and no comparison of a value holds.
func (p *plan) holds(c *wire.KVCondition) (bool, error) {
	found, holds := false, true
	err := p.each(moment{view: p.view}, c.GetKeys(), false, func(key, stored []byte) bool {
		if p.compared != nil {
			p.compared(key)
		}
		found, holds = true, meets(c, decodeRecord(p.view, key, stored))
		return holds && !asksExistence(c)
	})
	if !found {
		holds = c.GetField() != wire.KVCondition_FIELD_VALUE && meets(c, nil)
	}
	return holds && err == nil, err
}

// asksExistence reports whether c is that the version is above zero. Every key meets that, so the
// first decides it.
func asksExistence(c *wire.KVCondition) bool {
	return c.GetField() == wire.KVCondition_FIELD_VERSION && c.GetComparison() == wire.KVCondition_COMPARISON_GREATER && c.GetNumber() == 0
}

func meets(c *wire.KVCondition, r *wire.KVRecord) bool {
	var order int
	switch c.GetField() {
	case wire.KVCondition_FIELD_VALUE:
		order = bytes.Compare(r.GetValue(), c.GetValue())
	case wire.KVCondition_FIELD_REVISION:
		order = cmp.Compare(r.GetRevision(), c.GetNumber())
	case wire.KVCondition_FIELD_CREATED:
		order = cmp.Compare(created(r), c.GetNumber())
	case wire.KVCondition_FIELD_VERSION:
		order = cmp.Compare(r.GetRewrites()+min(r.GetRevision(), 1), c.GetNumber())
	default:
		order = cmp.Compare(r.GetLease(), c.GetNumber())
	}
	switch c.GetComparison() {
	case wire.KVCondition_COMPARISON_EQUAL:
		return order == 0
	case wire.KVCondition_COMPARISON_NOT_EQUAL:
		return order != 0
	case wire.KVCondition_COMPARISON_LESS:
		return order < 0
	default:
		return order > 0
	}
}

// batchBytes is the weight at which a delete with a limit stops, if it has not reached the limit.
const batchBytes = 1 << 20

var errTooManyDeleted = rsm.Errorf(rsm.ErrLimit,
	"the request would delete over %d keys at once, which is the limit: delete them in batches", kvproto.MaxDeletedKeys)

func (p *plan) findDoomed(s *step) error {
	if p.deleted == nil {
		p.deleted = map[string]bool{}
	}
	limit, size := int(s.op.GetLimit()), 0
	err := p.each(moment{view: p.view}, s.op.GetKeys(), false, func(key, stored []byte) bool {
		if s.outcome.More = limit > 0 && (len(s.doomed) == limit || size >= batchBytes); !s.outcome.GetMore() && !p.deleted[string(key)] {
			p.deleted[string(key)], size = true, size+len(key)+len(stored)
			s.doomed = append(s.doomed, item{bytes.Clone(key), bytes.Clone(stored)})
		}
		return !s.outcome.GetMore() && len(p.deleted) <= kvproto.MaxDeletedKeys
	})
	if len(p.deleted) > kvproto.MaxDeletedKeys {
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
			return rsm.Errorf(rsm.ErrInvalid, "the transaction puts %s twice", kvproto.Quote(string(puts[i])))
		}
	}
	for _, s := range p.steps {
		if s.op.GetKind() != wire.KVOp_KIND_DELETE {
			continue
		}
		if i, _ := slices.BinarySearchFunc(puts, s.op.GetKeys().GetStart(), bytes.Compare); i < len(puts) && kvproto.Contains(s.op.GetKeys(), puts[i]) {
			return rsm.Errorf(rsm.ErrInvalid, "the transaction both puts and deletes %s", kvproto.Quote(string(puts[i])))
		}
	}
	return nil
}
