package etcdapi

import (
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
)

// This file translates the key service's requests from etcd's, once validate.go has checked them.

// keyRange returns the keys that etcd's key and range_end stand for: one key if there is no end, and all from
// the key on if the end is a zero byte. A bound that is longer than any key is cut to one that is equivalent.
func keyRange(key, end []byte) *wire.KVRange {
	clip := func(bound []byte) []byte { return bound[:min(len(bound), kvproto.MaxKeyBytes+1)] }
	switch {
	case len(end) == 0:
		end = slices.Concat(key, []byte{0})
	case len(end) == 1 && end[0] == 0:
		end = nil
	}
	return &wire.KVRange{Start: clip(key), End: clip(end)}
}

var sortFields = map[pb.RangeRequest_SortTarget]wire.KVCondition_Field{
	pb.RangeRequest_KEY:     wire.KVCondition_FIELD_UNSPECIFIED,
	pb.RangeRequest_VERSION: wire.KVCondition_FIELD_VERSION,
	pb.RangeRequest_CREATE:  wire.KVCondition_FIELD_CREATED,
	pb.RangeRequest_MOD:     wire.KVCondition_FIELD_REVISION,
	pb.RangeRequest_VALUE:   wire.KVCondition_FIELD_VALUE,
}

func isFiltered(r *pb.RangeRequest) bool {
	return r.GetMinModRevision()|r.GetMaxModRevision()|r.GetMinCreateRevision()|r.GetMaxCreateRevision() != 0
}

func rangeOp(r *pb.RangeRequest) *wire.KVOp {
	op := &wire.KVOp{Kind: wire.KVOp_KIND_COUNT, Keys: keyRange(r.GetKey(), r.GetRangeEnd()), Revision: uint64(max(r.GetRevision(), 0))}
	if r.GetCountOnly() {
		return op
	}
	op.Kind, op.KeysOnly, op.Reverse = wire.KVOp_KIND_RANGE, r.GetKeysOnly(), r.GetSortOrder() == pb.RangeRequest_DESCEND
	op.Limit = uint32(min(max(r.GetLimit(), 0), math.MaxInt32/2))
	op.Total = op.GetLimit() > 0
	if r.GetSortTarget() == pb.RangeRequest_KEY && !isFiltered(r) {
		return op
	}
	op.Total, op.Selection = true, &wire.KVSelection{
		Order:       sortFields[r.GetSortTarget()],
		MinRevision: r.GetMinModRevision(), MaxRevision: r.GetMaxModRevision(),
		MinCreated: r.GetMinCreateRevision(), MaxCreated: r.GetMaxCreateRevision(),
	}
	if r.GetSortOrder() == pb.RangeRequest_NONE && !isFiltered(r) && op.GetLimit() > 0 {
		op.Selection.Among = op.GetLimit() + 1 // Given a target and no order, etcd sorts only these.
	}
	return op
}

func putOp(r *pb.PutRequest) *wire.KVOp {
	return &wire.KVOp{
		Kind: wire.KVOp_KIND_PUT, Keys: &wire.KVRange{Start: r.GetKey(), End: slices.Concat(r.GetKey(), []byte{0})},
		Value: r.GetValue(), Lease: uint64(r.GetLease()), Previous: r.GetPrevKv(), KeepValue: r.GetIgnoreValue(), KeepLease: r.GetIgnoreLease(),
	}
}

func deleteOp(r *pb.DeleteRangeRequest) *wire.KVOp {
	return &wire.KVOp{Kind: wire.KVOp_KIND_DELETE, Keys: keyRange(r.GetKey(), r.GetRangeEnd()), Previous: r.GetPrevKv()}
}

// only returns the transaction that has one operation.
func only(op *wire.KVOp) *wire.KVTxn { return &wire.KVTxn{Then: []*wire.KVOp{op}, Etcd: true} }

func txnOf(r *pb.TxnRequest) *wire.KVTxn {
	txn := &wire.KVTxn{Then: opsOf(r.GetSuccess()), Otherwise: opsOf(r.GetFailure()), Etcd: true}
	for _, c := range r.GetCompare() {
		txn.Conditions = append(txn.Conditions, conditionOf(c))
	}
	return txn
}

func opsOf(requests []*pb.RequestOp) []*wire.KVOp {
	ops := make([]*wire.KVOp, len(requests))
	for i, request := range requests {
		switch r := request.GetRequest().(type) {
		case *pb.RequestOp_RequestRange:
			ops[i] = rangeOp(r.RequestRange)
		case *pb.RequestOp_RequestPut:
			ops[i] = putOp(r.RequestPut)
		case *pb.RequestOp_RequestDeleteRange:
			ops[i] = deleteOp(r.RequestDeleteRange)
		case *pb.RequestOp_RequestTxn:
			ops[i] = &wire.KVOp{Kind: wire.KVOp_KIND_TXN, Txn: txnOf(r.RequestTxn)}
		}
	}
	return ops
}

var comparisons = map[pb.Compare_CompareResult]wire.KVCondition_Comparison{
	pb.Compare_EQUAL:     wire.KVCondition_COMPARISON_EQUAL,
	pb.Compare_NOT_EQUAL: wire.KVCondition_COMPARISON_NOT_EQUAL,
	pb.Compare_LESS:      wire.KVCondition_COMPARISON_LESS,
	pb.Compare_GREATER:   wire.KVCondition_COMPARISON_GREATER,
}

func conditionOf(c *pb.Compare) *wire.KVCondition {
	condition := &wire.KVCondition{Keys: keyRange(c.GetKey(), c.GetRangeEnd()), Comparison: comparisons[c.GetResult()]}
	switch c.GetTarget() {
	case pb.Compare_VALUE:
		condition.Field, condition.Value = wire.KVCondition_FIELD_VALUE, c.GetValue()
	case pb.Compare_MOD:
		condition.Field, condition.Number = wire.KVCondition_FIELD_REVISION, uint64(c.GetModRevision())
	case pb.Compare_CREATE:
		condition.Field, condition.Number = wire.KVCondition_FIELD_CREATED, uint64(c.GetCreateRevision())
	case pb.Compare_VERSION:
		condition.Field, condition.Number = wire.KVCondition_FIELD_VERSION, uint64(c.GetVersion())
	case pb.Compare_LEASE:
		condition.Field, condition.Number = wire.KVCondition_FIELD_LEASE, uint64(c.GetLease())
	}
	return condition
}
