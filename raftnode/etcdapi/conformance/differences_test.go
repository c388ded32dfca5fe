package conformance

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// This file has every way in which the comparison lets us differ from etcd, apart from the numbering. Requests
// stay within our limits, which docs/etcd.md lists.

// leastChosenID is above the lease IDs that we choose in a run. Ours count up from 1, where etcd's are huge, so
// a caller that chooses a small one may find it in use.
const leastChosenID = 10_000

// refusedOnPurpose reports whether ours is an error that we give where etcd might not. The request then does
// not go to etcd.
func refusedOnPurpose(request proto.Message, ours error) bool {
	// etcd gives a meaning to a comparison of an unknown kind.
	if describe(ours) == "InvalidArgument: quorate: a comparison has an unknown target or result" {
		return slices.ContainsFunc(within[*pb.Compare](request), func(c *pb.Compare) bool {
			return c.GetTarget() > pb.Compare_LEASE || c.GetResult() > pb.Compare_NOT_EQUAL
		})
	}
	// A transaction cannot both put and delete a key. etcd has that rule too, but its check misses a delete with
	// no end, and a nested delete that follows a nested put.
	txn, ok := request.(*pb.TxnRequest)
	if !ok || describe(ours) != describe(rpctypes.ErrGRPCDuplicateKey) {
		return false
	}
	isNested := func(op proto.Message) bool {
		return !slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(outer *pb.RequestOp) bool {
			return op == outer.GetRequestPut() || op == outer.GetRequestDeleteRange()
		})
	}
	for _, put := range within[*pb.PutRequest](txn) {
		for _, del := range within[*pb.DeleteRangeRequest](txn) {
			key, endless := put.GetKey(), bytes.Equal(del.GetRangeEnd(), []byte{0})
			covered := bytes.Equal(key, del.GetKey()) || bytes.Compare(key, del.GetKey()) > 0 && (endless || bytes.Compare(key, del.GetRangeEnd()) < 0)
			if covered && (endless || isNested(put) && isNested(del)) {
				return true
			}
		}
	}
	return false
}

// avoided reports whether a request is one that we answer differently, so that it goes to neither server.
func (p *pair) avoided(method string, request proto.Message) bool {
	switch r := request.(type) {
	case *pb.RangeRequest:
		// Given a target and no order, etcd's stream sorts each chunk, and goes on from whichever key is then last.
		// So it may repeat keys and miscount them. Ours has what Range would answer.
		return method == pb.KV_RangeStream_FullMethodName && r.GetSortOrder() == pb.RangeRequest_NONE && r.GetSortTarget() != pb.RangeRequest_KEY
	case *pb.TxnRequest:
		// A negative revision means the latest. Only in a transaction, etcd may call it compacted instead.
		return slices.ContainsFunc(within[*pb.RangeRequest](r), func(r *pb.RangeRequest) bool { return r.GetRevision() < 0 })
	case *pb.CompactionRequest:
		// Compacting to zero does nothing. etcd refuses to do that twice.
		return r.GetRevision() == 0 && p.compacted == 0 && p.compactedToZero
	}
	return false
}

// addPreviousValues completes the first events of one of etcd's watches, if none has a previous value. etcd starts a
// watch before it notes that those are wanted, so under load it may send some events without. They are read from
// etcd here, as it would have read them.
func (p *pair) addPreviousValues(events []*mvccpb.Event) {
	if slices.ContainsFunc(events, func(e *mvccpb.Event) bool { return e.GetPrevKv() != nil }) {
		return
	}
	for _, event := range events {
		if kv := event.GetKv(); kv.GetVersion() != 1 && kv.GetModRevision() > p.compacted {
			before := new(pb.RangeResponse)
			check(p.t, p.exchange(p.etcd, pb.KV_Range_FullMethodName, &pb.RangeRequest{Key: kv.GetKey(), Revision: kv.GetModRevision() - 1}, before))
			for _, event.PrevKv = range before.GetKvs() {
				p.note("a previous value that etcd left out", true)
			}
		}
	}
}

// blur removes from an answer, of either server, what the two need not agree on.
func blur(answer proto.Message) {
	for _, h := range within[*pb.ResponseHeader](answer) {
		h.ClusterId, h.MemberId, h.RaftTerm = min(h.GetClusterId(), 1), min(h.GetMemberId(), 1), min(h.GetRaftTerm(), 1)
	}
	switch r := answer.(type) {
	case *pb.LeaseTimeToLiveResponse:
		// The keys are in no order, and some of the time has passed.
		slices.SortFunc(r.GetKeys(), bytes.Compare)
		if passed := r.GetGrantedTTL() - r.GetTTL(); r.GetTTL() > 0 && 0 <= passed && passed < 600 {
			r.TTL = r.GetGrantedTTL()
		}
	case *pb.LeaseLeasesResponse:
		// The leases are in no order.
		slices.SortFunc(r.GetLeases(), func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.GetID(), b.GetID()) })
	}
}
