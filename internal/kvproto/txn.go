package kvproto

import (
	"cmp"
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Package kv publishes and documents these limits of a transaction.
const (
	MaxTxnOps       = 1000
	MaxDeletedKeys  = 10_000
	MaxScannedKeys  = 100_000
	MaxScannedBytes = 64 << 20
	// MaxAnswerBytes also bounds a page of a listing. With the nine bytes at most that frame each of
	// MaxScannedKeys entries, it is under the 4 MiB that a reply may have.
	MaxAnswerBytes = 3 << 20
)

// Branch returns the operations that a transaction runs, given whether its conditions hold.
func Branch(txn *wire.KVTxn, succeeded bool) []*wire.KVOp {
	if succeeded {
		return txn.GetThen()
	}
	return txn.GetOtherwise()
}

// Ops yields every operation of a transaction, in either branch and at any depth.
func Ops(txn *wire.KVTxn) iter.Seq[*wire.KVOp] {
	return func(yield func(*wire.KVOp) bool) { yieldOps(txn, yield) }
}

func yieldOps(txn *wire.KVTxn, yield func(*wire.KVOp) bool) bool {
	for _, branch := range [][]*wire.KVOp{txn.GetThen(), txn.GetOtherwise()} {
		for _, op := range branch {
			if !yield(op) || op.GetTxn() != nil && !yieldOps(op.GetTxn(), yield) {
				return false
			}
		}
	}
	return true
}

// Conditions yields every condition of a transaction, at any depth.
func Conditions(txn *wire.KVTxn) iter.Seq[*wire.KVCondition] {
	return func(yield func(*wire.KVCondition) bool) {
		own := func(txn *wire.KVTxn) bool {
			for _, c := range txn.GetConditions() {
				if !yield(c) {
					return false
				}
			}
			return true
		}
		_ = own(txn) && yieldOps(txn, func(op *wire.KVOp) bool { return own(op.GetTxn()) })
	}
}

// Writes reports whether any operation of a transaction is a put or a delete.
func Writes(txn *wire.KVTxn) bool {
	for op := range Ops(txn) {
		if op.GetKind() == wire.KVOp_KIND_PUT || op.GetKind() == wire.KVOp_KIND_DELETE {
			return true
		}
	}
	return false
}

// Lone returns the operation of a transaction that has nothing else, or nil.
func Lone(txn *wire.KVTxn) *wire.KVOp {
	if len(txn.GetThen()) != 1 || len(txn.GetConditions())+len(txn.GetOtherwise()) > 0 {
		return nil
	}
	return txn.GetThen()[0]
}

// Counts reports whether the outcome of a read depends on every key in its range, and not only on those
// that it returns.
func Counts(op *wire.KVOp) bool {
	return op.GetKind() == wire.KVOp_KIND_COUNT || op.GetTotal() || op.GetSelection() != nil
}

// EtcdLease returns the etcd ID of a record's lease, or zero if it has none.
func EtcdLease(r *wire.KVRecord) int64 { return cmp.Or(r.GetLeaseAlias(), int64(r.GetLease())) }

// These tell two refusals of a transaction from the others.
var (
	ErrAnswerTooLarge = rsm.NewError("kv-answer-too-large", "the answer is too large")
	ErrChangedTwice   = rsm.NewError("kv-changed-twice", "a key would be changed twice")
)

// ErrTooManyOps is the error for a transaction past [MaxTxnOps].
var ErrTooManyOps = rsm.Errorf(rsm.ErrLimit, "the transaction has over %d conditions and operations, which is the limit", MaxTxnOps)

func validateTxn(txn *wire.KVTxn) error {
	n := 0
	for op := range Ops(txn) {
		if n++; n > MaxTxnOps {
			return ErrTooManyOps
		}
		if op.GetKind() == wire.KVOp_KIND_DELETE && op.GetLimit() != 0 && op != Lone(txn) {
			return rsm.UnknownForm("transaction")
		}
		if err := validateOp(op, txn.GetEtcd()); err != nil {
			return err
		}
	}
	for c := range Conditions(txn) {
		if n++; n > MaxTxnOps {
			return ErrTooManyOps
		}
		if err := validateCondition(c, txn.GetEtcd()); err != nil {
			return err
		}
	}
	return nil
}

func validateOp(op *wire.KVOp, etcd bool) error {
	order := op.GetSelection().GetOrder()
	if (op.GetKind() == wire.KVOp_KIND_TXN) != (op.GetTxn() != nil) || order < 0 || order > wire.KVCondition_FIELD_VERSION {
		return rsm.UnknownForm("transaction")
	}
	switch op.GetKind() {
	case wire.KVOp_KIND_TXN:
		return nil
	case wire.KVOp_KIND_RANGE, wire.KVOp_KIND_COUNT, wire.KVOp_KIND_DELETE:
		return validateRange(op.GetKeys())
	case wire.KVOp_KIND_PUT:
		if IsSingle(op.GetKeys()) {
			return cmp.Or(validateRange(op.GetKeys()), ValidateValue(op.GetValue(), etcd))
		}
	}
	return rsm.UnknownForm("transaction")
}

func validateCondition(c *wire.KVCondition, etcd bool) error {
	if c.GetField() < wire.KVCondition_FIELD_VALUE || c.GetField() > wire.KVCondition_FIELD_LEASE ||
		c.GetComparison() < wire.KVCondition_COMPARISON_EQUAL || c.GetComparison() > wire.KVCondition_COMPARISON_GREATER {
		return rsm.Errorf(rsm.ErrInvalid, "a condition has no field or no comparison that this build knows: make it with a method of Keys")
	}
	return cmp.Or(validateRange(c.GetKeys()), ValidateValue(c.GetValue(), etcd))
}

func validateRange(r *wire.KVRange) error {
	switch longest := max(len(r.GetStart()), len(r.GetEnd())); {
	case r == nil:
		return rsm.Errorf(rsm.ErrInvalid, "no keys are given: choose them with Key, Prefix, Between or From")
	case IsSingle(r):
		return ValidateKey(r.GetStart())
	case longest > MaxKeyBytes+1: // A bound may be the successor of the longest key.
		return rsm.Errorf(rsm.ErrLimit, "a bound of the range has %d bytes, and the limit for a key is 4 KiB", longest)
	}
	return nil
}
