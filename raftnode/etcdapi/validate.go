package etcdapi

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
)

// This file refuses the key requests that etcd refuses, with the same errors.

// maxTxnOps is etcd's default limit on each of a transaction's three lists. A nested transaction has what the
// longest of its parent's leaves.
const maxTxnOps = 128

func validateSize(write proto.Message) error {
	if proto.Size(write) > kvproto.MaxEtcdRequestBytes {
		return rpctypes.ErrGRPCRequestTooLarge
	}
	return nil
}

func validateKey(key []byte) error {
	if len(key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	return nil
}

func validateRange(r *pb.RangeRequest) error {
	_, known := sortFields[r.GetSortTarget()]
	if order := r.GetSortOrder(); !known || order < pb.RangeRequest_NONE || order > pb.RangeRequest_DESCEND {
		return cmp.Or(validateKey(r.GetKey()), rpctypes.ErrGRPCInvalidSortOption)
	}
	return validateKey(r.GetKey())
}

func validatePut(r *pb.PutRequest) error {
	err := validateKey(r.GetKey())
	switch {
	case err != nil:
	case r.GetIgnoreValue() && len(r.GetValue()) > 0:
		err = rpctypes.ErrGRPCValueProvided
	case r.GetIgnoreLease() && r.GetLease() != 0:
		err = rpctypes.ErrGRPCLeaseProvided
	}
	return err
}

func validateTxn(r *pb.TxnRequest, room int) error {
	if room -= max(len(r.GetCompare()), len(r.GetSuccess()), len(r.GetFailure())); room < 0 {
		return rpctypes.ErrGRPCTooManyOps
	}
	var err error
	for _, c := range r.GetCompare() {
		err = cmp.Or(err, validateCompare(c))
	}
	for _, op := range slices.Concat(r.GetSuccess(), r.GetFailure()) {
		err = cmp.Or(err, validateOp(op, room))
	}
	return err
}

// errUnknownCompare is not etcd's, which takes most such comparisons to hold. That would let a write
// through on a condition that nobody has checked.
var errUnknownCompare = status.Error(codes.InvalidArgument, "quorate: a comparison has an unknown target or result")

func validateCompare(c *pb.Compare) error {
	if _, known := comparisons[c.GetResult()]; !known || c.GetTarget() < pb.Compare_VERSION || c.GetTarget() > pb.Compare_LEASE {
		return errUnknownCompare
	}
	return validateKey(c.GetKey())
}

func validateOp(op *pb.RequestOp, room int) error {
	switch r := op.GetRequest().(type) {
	case *pb.RequestOp_RequestRange:
		return validateRange(r.RequestRange)
	case *pb.RequestOp_RequestPut:
		return validatePut(r.RequestPut)
	case *pb.RequestOp_RequestDeleteRange:
		return validateKey(r.RequestDeleteRange.GetKey())
	case *pb.RequestOp_RequestTxn:
		return validateTxn(r.RequestTxn, room)
	}
	return rpctypes.ErrGRPCKeyNotFound // It is etcd's error for an empty operation.
}

// validateChanges refuses a transaction that could change a key twice, whichever branches it would take.
func validateChanges(txn *wire.KVTxn) error {
	n := 0
	for range kvproto.Ops(txn) {
		n++
	}
	if n > kvproto.MaxTxnOps { // That also bounds the comparisons of pairs.
		return rpctypes.ErrGRPCTooManyOps
	}
	if _, clash := changesOf(txn); clash {
		return rpctypes.ErrGRPCDuplicateKey
	}
	return nil
}

// changesOf returns the puts and deletes in both branches of a transaction, and reports whether two that are in
// the same branch clash.
func changesOf(txn *wire.KVTxn) (all []*wire.KVOp, clash bool) {
	for _, branch := range [][]*wire.KVOp{txn.GetThen(), txn.GetOtherwise()} {
		first := len(all)
		for _, op := range branch {
			var own []*wire.KVOp
			switch op.GetKind() {
			case wire.KVOp_KIND_TXN:
				if own, clash = changesOf(op.GetTxn()); clash {
					return nil, true
				}
			case wire.KVOp_KIND_PUT, wire.KVOp_KIND_DELETE:
				own = []*wire.KVOp{op}
			}
			for _, a := range own {
				if slices.ContainsFunc(all[first:], func(b *wire.KVOp) bool { return overwrites(a, b) || overwrites(b, a) }) {
					return nil, true
				}
			}
			all = append(all, own...)
		}
	}
	return all, false
}

// overwrites reports whether put is a put of a key that the other operation changes too. Like etcd, it overlooks
// a delete with no end. If both do run, the key service refuses them.
func overwrites(put, other *wire.KVOp) bool {
	key, keys := put.GetKeys().GetStart(), other.GetKeys()
	return put.GetKind() == wire.KVOp_KIND_PUT && bytes.Compare(keys.GetStart(), key) <= 0 && bytes.Compare(key, keys.GetEnd()) < 0
}
