package etcdapi

import (
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
)

// This file translates the key service's results into etcd's.

func keyValue(key []byte, r *wire.KVRecord) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{
		Key: key, Value: r.GetValue(), Lease: kvproto.EtcdLease(r),
		CreateRevision: int64(cmp.Or(r.GetCreated(), r.GetRevision())), ModRevision: int64(r.GetRevision()), Version: int64(r.GetRewrites() + 1),
	}
}

func keyValues(entries []*wire.KVEntry) []*mvccpb.KeyValue {
	kvs := make([]*mvccpb.KeyValue, len(entries))
	for i, e := range entries {
		kvs[i] = keyValue(e.GetKey(), e.GetRecord())
	}
	return kvs
}

// rangeResponse returns the response to r, but for its header.
func rangeResponse(r *pb.RangeRequest, outcome *wire.KVOutcome) *pb.RangeResponse {
	kvs := keyValues(outcome.GetEntries())
	if r.GetKeysOnly() && r.GetSortTarget() != pb.RangeRequest_VALUE {
		for _, kv := range kvs {
			kv.Lease = 0 // etcd answers these from an index that has no leases.
		}
	}
	return &pb.RangeResponse{Kvs: kvs, More: outcome.GetMore(), Count: max(int64(outcome.GetCount()), int64(len(kvs)))}
}

func putResponse(header *pb.ResponseHeader, outcome *wire.KVOutcome) *pb.PutResponse {
	response := &pb.PutResponse{Header: header}
	if previous := keyValues(outcome.GetEntries()); len(previous) > 0 {
		response.PrevKv = previous[0]
	}
	return response
}

func deleteResponse(header *pb.ResponseHeader, outcome *wire.KVOutcome) *pb.DeleteRangeResponse {
	return &pb.DeleteRangeResponse{Header: header, Deleted: int64(outcome.GetCount()), PrevKvs: keyValues(outcome.GetEntries())}
}

// txnResponder builds a transaction's response. As in etcd, each operation's header has only a revision: the
// transaction's own once a key has changed, and until then the one before it.
type txnResponder struct {
	result  *wire.KVResult
	changed bool
}

func (t *txnResponder) header() *pb.ResponseHeader {
	if t.changed {
		return &pb.ResponseHeader{Revision: int64(t.result.GetRevision())}
	}
	return &pb.ResponseHeader{Revision: int64(cmp.Or(t.result.GetBefore(), t.result.GetRevision()))}
}

func (t *txnResponder) respond(r *pb.TxnRequest, outcome *wire.KVOutcome) *pb.TxnResponse {
	response, branch := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: outcome.GetSucceeded()}, r.GetFailure()
	if response.GetSucceeded() {
		branch = r.GetSuccess()
	}
	for i, request := range branch {
		own, op := outcome.GetOutcomes()[i], &pb.ResponseOp{}
		switch r := request.GetRequest().(type) {
		case *pb.RequestOp_RequestRange:
			found := rangeResponse(r.RequestRange, own)
			found.Header = t.header()
			op.Response = &pb.ResponseOp_ResponseRange{ResponseRange: found}
		case *pb.RequestOp_RequestPut:
			t.changed = true
			op.Response = &pb.ResponseOp_ResponsePut{ResponsePut: putResponse(t.header(), own)}
		case *pb.RequestOp_RequestDeleteRange:
			t.changed = t.changed || own.GetCount() > 0
			op.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: deleteResponse(t.header(), own)}
		case *pb.RequestOp_RequestTxn:
			op.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: t.respond(r.RequestTxn, own)}
		}
		response.Responses = append(response.Responses, op)
	}
	return response
}
