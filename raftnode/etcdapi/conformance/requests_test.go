package conformance

import (
	"bytes"
	"math"
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// generator makes random requests, some of them invalid, in etcd's numbers.
type generator struct {
	*rand.Rand
	*numbering
	// granted has every lease that has been granted, whether or not it has ended.
	granted []int64
}

// keys are few, so that requests meet. With more than 12, etcd's sort would leave ties in no fixed order.
var keys = []string{"\x00", "a", "a\x00", "a/1", "a/2", "b", "b\xff", "c", "é", "\xff", "\xff\xff"}

// farFuture is a revision that no run reaches.
const farFuture = 1 << 50

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) key() []byte {
	if g.oneIn(150) {
		return nil
	}
	return []byte(pick(g, keys...))
}

func (g *generator) keyRange() (key, end []byte) {
	switch key = g.key(); g.IntN(8) {
	case 0, 1:
		return key, nil
	case 2:
		return key, []byte{0}
	case 3:
		return []byte{0}, []byte{0}
	case 4:
		return []byte("a"), []byte("b")
	case 5:
		return key, g.key() // It may be empty or inverted.
	}
	return []byte(pick(g, keys[:4]...)), []byte(pick(g, keys[6:]...))
}

func (g *generator) value() []byte { return []byte(pick(g, "", "0", "1", "10", "2", "\x00", "\xff")) }

// revision favours the edges: the latest, the last compacted, and their neighbours.
func (g *generator) revision() int64 {
	switch g.IntN(12) {
	case 0:
		return pick[int64](g, -1, 0, 1, farFuture)
	case 1, 2:
		return g.compacted + g.Int64N(3) - 1
	case 3, 4:
		return g.latest() + g.Int64N(3) - 1
	case 5:
		return g.Int64N(g.latest() + 1)
	}
	return g.compacted + g.Int64N(g.latest()-g.compacted+1)
}

func (g *generator) sometimes(n int, number func() int64) int64 {
	if g.oneIn(n) {
		return number()
	}
	return 0
}

func (g *generator) chosenLease() int64 {
	return pick[int64](g, leastChosenID+1, leastChosenID+2, 1<<32, 0x694d_8a3c_11f0_2b07, math.MaxInt64, -5, math.MinInt64)
}

func (g *generator) lease() int64 {
	if len(g.granted) == 0 || g.oneIn(10) {
		return g.chosenLease()
	}
	return pick(g, g.granted[max(len(g.granted)-4, 0):]...)
}

func (g *generator) rangeRequest() *pb.RangeRequest {
	r := &pb.RangeRequest{Revision: g.sometimes(2, g.revision), Serializable: g.oneIn(4), KeysOnly: g.oneIn(4), CountOnly: g.oneIn(10)}
	r.Key, r.RangeEnd = g.keyRange()
	if g.oneIn(2) {
		r.Limit = pick[int64](g, 1, 1, 2, 2, 3, 5, 100, -1, 1<<32, math.MaxInt64)
	}
	if g.oneIn(2) {
		r.SortOrder, r.SortTarget = pb.RangeRequest_SortOrder(g.IntN(3)), pb.RangeRequest_SortTarget(g.IntN(5))
	}
	if g.oneIn(100) {
		r.SortOrder, r.SortTarget = pick[pb.RangeRequest_SortOrder](g, -1, 0, 3), pick[pb.RangeRequest_SortTarget](g, -1, 0, 5)
	}
	if g.oneIn(4) {
		r.MinModRevision, r.MaxModRevision = g.sometimes(3, g.revision), g.sometimes(3, g.revision)
		r.MinCreateRevision, r.MaxCreateRevision = g.sometimes(3, g.revision), g.sometimes(3, g.revision)
	}
	return r
}

func (g *generator) putRequest() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), PrevKv: g.oneIn(2), IgnoreValue: g.oneIn(10), IgnoreLease: g.oneIn(10)}
	if !r.GetIgnoreValue() || g.oneIn(8) {
		r.Value = g.value()
	}
	if !r.GetIgnoreLease() || g.oneIn(3) {
		r.Lease = g.sometimes(3, g.lease)
	}
	return r
}

func (g *generator) largePut(key string, size int) *pb.PutRequest {
	return &pb.PutRequest{Key: []byte(key), Value: bytes.Repeat([]byte{byte(g.IntN(256))}, size), PrevKv: g.oneIn(2)}
}

func (g *generator) deleteRequest() *pb.DeleteRangeRequest {
	r := &pb.DeleteRangeRequest{Key: g.key(), PrevKv: g.oneIn(2)}
	if g.oneIn(4) {
		r.Key, r.RangeEnd = g.keyRange()
	}
	return r
}

func (g *generator) compare() *pb.Compare {
	c := &pb.Compare{Key: g.key(), Result: pb.Compare_CompareResult(g.IntN(4)), Target: pb.Compare_CompareTarget(g.IntN(5))}
	if g.oneIn(4) {
		c.Key, c.RangeEnd = g.keyRange()
	}
	operand := c.GetTarget()
	if g.oneIn(20) {
		operand = pb.Compare_CompareTarget(g.IntN(6)) // It is of another kind, or missing.
	}
	switch operand {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.Int64N(5) - 1}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: g.sometimes(2, g.revision)}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: g.revision()}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: g.value()}
	case pb.Compare_LEASE:
		// The IDs that the two servers choose are in no common order, but all are above zero.
		if c.TargetUnion = (&pb.Compare_Lease{}); c.GetResult() == pb.Compare_EQUAL || c.GetResult() == pb.Compare_NOT_EQUAL {
			c.TargetUnion = &pb.Compare_Lease{Lease: g.sometimes(2, g.lease)}
		}
	}
	if g.oneIn(100) {
		c.Result = 9
	} else if g.oneIn(100) {
		c.Target = 9
	}
	return c
}

func (g *generator) txnRequest(depth int) *pb.TxnRequest {
	r := &pb.TxnRequest{Success: g.ops(depth), Failure: g.ops(depth)}
	for range g.IntN(3) {
		r.Compare = append(r.Compare, g.compare())
	}
	if g.oneIn(40) { // Bring it near to the limit, which nesting lowers.
		for n := 124 + g.IntN(7); len(r.GetCompare()) < n; {
			r.Compare = append(r.Compare, &pb.Compare{Key: []byte("never")})
		}
	}
	return r
}

func (g *generator) ops(depth int) []*pb.RequestOp {
	ops := make([]*pb.RequestOp, g.IntN(4))
	for i := range ops {
		ops[i] = new(pb.RequestOp)
		switch n := g.IntN(200); {
		case n == 0: // It stays empty.
		case n < 80:
			ops[i].Request = &pb.RequestOp_RequestPut{RequestPut: g.putRequest()}
		case n < 110:
			ops[i].Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: g.deleteRequest()}
		case n < 140 && depth < 2:
			ops[i].Request = &pb.RequestOp_RequestTxn{RequestTxn: g.txnRequest(depth + 1)}
		default:
			r := g.rangeRequest()
			if g.oneIn(2) {
				r.Revision = 0
			}
			// Nobody can name our revision of this very transaction beforehand.
			for _, bound := range []*int64{&r.MinModRevision, &r.MaxModRevision, &r.MinCreateRevision, &r.MaxCreateRevision} {
				*bound = min(*bound, g.latest())
			}
			ops[i].Request = &pb.RequestOp_RequestRange{RequestRange: r}
		}
	}
	return ops
}

// grantRequest asks for a lease that outlasts the run, unless its TTL is invalid.
func (g *generator) grantRequest() *pb.LeaseGrantRequest {
	return &pb.LeaseGrantRequest{ID: g.sometimes(2, g.chosenLease), TTL: pick[int64](g, 3600, 3601, 86_400, 86_400, 400*86_400, 9e9, 9e9+1)}
}

func (g *generator) watchRequest() *pb.WatchCreateRequest {
	r := &pb.WatchCreateRequest{PrevKv: g.oneIn(2), Fragment: g.oneIn(3), ProgressNotify: g.oneIn(4)}
	r.Key, r.RangeEnd = g.keyRange()
	if g.oneIn(10) {
		r.StartRevision = pick(g, -1, g.compacted, farFuture)
	} else if !g.oneIn(4) {
		r.StartRevision = g.revision()
	}
	if g.oneIn(3) {
		r.WatchId = pick[int64](g, 1, 2, 3, 5, 100, math.MaxInt64)
	}
	for g.oneIn(4) {
		r.Filters = append(r.Filters, pb.WatchCreateRequest_FilterType(g.IntN(3)))
	}
	return r
}
