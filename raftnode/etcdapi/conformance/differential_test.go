package conformance

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

var (
	soak      = flag.Bool("soak", false, "compare with etcd for many more seeds")
	firstSeed = flag.Uint64("first", 1, "the first seed")
)

const stepsPerSeed = 1500

// rareCases must each occur in some seed, or else the generator has stopped reaching them.
var rareCases = []string{
	"Range between our revisions", "RangeStream between our revisions", "Txn between our revisions", "Watch between our revisions",
	"Range: mvcc: required revision has been compacted", "Range: mvcc: required revision is a future revision",
	"Range: key is not provided", "Range: invalid sort option", "a range cut by its limit", "a sorted range cut by its limit",
	"RangeStream: RangeStream does not support custom sort orders", "a stream of ours with several responses",
	"Put: key not found", "Put: requested lease not found", "Put: value is provided", "Put: lease is provided",
	"Put: request is too large", "Put: grpc: received message larger than max",
	"Txn: duplicate key given in txn request", "Txn: too many operations in txn request", "Txn: requested lease not found",
	"Txn: key not found", "Txn: mvcc: required revision has been compacted", "a nested transaction that wrote",
	"Compact", "Compact: mvcc: required revision has been compacted", "Compact: mvcc: required revision is a future revision",
	"a lease with a chosen ID", "a lease with the server's ID", "LeaseGrant: lease already exists", "LeaseGrant: too large lease TTL",
	"LeaseRevoke: requested lease not found", "a revocation that deleted keys", "a lease with several keys", "a renewal", "a renewal of no lease",
	"Watch: compacted", "Watch: mvcc: duplicate watch ID provided on the WatchStream", "Watch: mvcc: watcher range is empty",
	"a watch of the future", "a watch cancelled", "a fragment of ours",
	"an event with the previous value", "an event at the compacted revision", "an event that passed a filter",
}

func TestRandomRequestsGetTheAnswersThatEtcdGives(t *testing.T) {
	t.Parallel()
	seeds := uint64(3)
	if *soak {
		seeds = 100
	}
	var mu sync.Mutex
	reached, ran := map[string]int{}, uint64(0)
	t.Cleanup(func() {
		for _, what := range slices.Sorted(maps.Keys(reached)) {
			t.Logf("%8d %s", reached[what], what)
		}
		for _, what := range rareCases {
			if ran == seeds && reached[what] == 0 {
				t.Errorf("no seed has reached %q", what)
			}
		}
	})
	for i := range seeds {
		t.Run(fmt.Sprint("seed ", *firstSeed+i), func(t *testing.T) {
			t.Parallel()
			p := newPair(t, *firstSeed+i)
			large := p.IntN(stepsPerSeed)
			for step := range stepsPerSeed {
				if p.step(); step == large {
					p.useLargeValues()
				}
			}
			p.compareEvents()
			p.watch(&pb.WatchCreateRequest{Key: []byte("a")}) // A response too many would come before this one's.

			mu.Lock()
			defer mu.Unlock()
			ran++
			for what, n := range p.reached {
				reached[what] += n
			}
		})
	}
}

func (p *pair) step() {
	switch n := p.IntN(200); {
	case n < 45:
		p.read(pb.KV_Range_FullMethodName, p.rangeRequest())
	case n < 57:
		p.read(pb.KV_RangeStream_FullMethodName, p.rangeRequest())
	case n < 100:
		p.put(p.putRequest())
	case n < 108:
		call(p, pb.KV_DeleteRange_FullMethodName, p.deleteRequest(), new(pb.DeleteRangeResponse))
	case n < 160:
		p.txn()
	case n < 162:
		p.compact()
	case n < 187:
		p.leaseStep()
	case n < 198 && len(p.watches.open) < 12:
		p.watch(p.watchRequest())
	default:
		p.compareEvents()
		for _, id := range append(p.openWatches(), 77) {
			if p.oneIn(2) {
				p.cancel(id)
			}
		}
	}
}

func (p *pair) read(method string, r *pb.RangeRequest) {
	more := call(p, method, r, new(pb.RangeResponse)).GetMore()
	p.note("a range cut by its limit", more)
	p.note("a sorted range cut by its limit", more && r.GetSortTarget() != pb.RangeRequest_KEY)
}

func (p *pair) put(r *pb.PutRequest) { call(p, pb.KV_Put_FullMethodName, r, new(pb.PutResponse)) }

func (p *pair) txn() {
	for _, op := range call(p, pb.KV_Txn_FullMethodName, p.txnRequest(0), new(pb.TxnResponse)).GetResponses() {
		p.note("a nested transaction that wrote", op.GetResponseTxn() != nil && len(within[*pb.PutResponse](op)) > 0)
	}
}

func (p *pair) compact() {
	p.compareEvents() // What a watch that is behind gets after a compaction depends on timing.
	r := &pb.CompactionRequest{Revision: p.revision(), Physical: true}
	if p.oneIn(4) {
		r.Revision = pick(&p.generator, p.compacted, p.latest()+1)
	}
	if call(p, pb.KV_Compact_FullMethodName, r, new(pb.CompactionResponse)) != nil {
		p.compacted, p.compactedToZero = r.GetRevision(), r.GetRevision() == 0
	}
}

func (p *pair) leaseStep() {
	switch n := p.IntN(25); {
	case n == 0:
		// A short lease may expire at any step, so it is revoked at once, whether or not it still exists.
		const id = leastChosenID
		call(p, pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: id, TTL: p.Int64N(6) - 2}, new(pb.LeaseGrantResponse))
		for _, conn := range []*grpc.ClientConn{p.etcd, p.ours} {
			_ = p.exchange(conn, pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: id}, new(pb.LeaseRevokeResponse))
		}
	case n < 6:
		r := p.grantRequest()
		if granted := call(p, pb.Lease_LeaseGrant_FullMethodName, r, new(pb.LeaseGrantResponse)); granted != nil {
			p.granted = append(p.granted, granted.GetID())
			p.note("a lease with a chosen ID", r.GetID() != 0)
			p.note("a lease with the server's ID", r.GetID() == 0)
		}
	case n < 10:
		before := p.latest()
		call(p, pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: p.leaseOrNone()}, new(pb.LeaseRevokeResponse))
		p.note("a revocation that deleted keys", p.latest() > before)
	case n < 18:
		r := &pb.LeaseTimeToLiveRequest{ID: p.leaseOrNone(), Keys: !p.oneIn(4)}
		p.note("a lease with several keys", len(call(p, pb.Lease_LeaseTimeToLive_FullMethodName, r, new(pb.LeaseTimeToLiveResponse)).GetKeys()) > 1)
	case n < 23:
		renewed := call(p, pb.Lease_LeaseKeepAlive_FullMethodName, &pb.LeaseKeepAliveRequest{ID: p.leaseOrNone()}, new(pb.LeaseKeepAliveResponse))
		p.note("a renewal", renewed.GetTTL() > 0)
		p.note("a renewal of no lease", renewed.GetTTL() == 0)
	default:
		call(p, pb.Lease_LeaseLeases_FullMethodName, new(pb.LeaseLeasesRequest), new(pb.LeaseLeasesResponse))
	}
}

func (p *pair) leaseOrNone() int64 {
	if p.oneIn(30) {
		return 0
	}
	return p.lease()
}

// useLargeValues makes answers of several pages and fragments, and requests around the limit of size. It then
// compacts them away, since they would slow down the rest of the run.
func (p *pair) useLargeValues() {
	const limit = 1536 << 10
	all := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}
	p.compareEvents()
	for _, id := range p.openWatches() {
		p.cancel(id)
	}
	for _, fragment := range []bool{true, false} {
		p.watch(&pb.WatchCreateRequest{Key: all.GetKey(), RangeEnd: all.GetRangeEnd(), PrevKv: true, Fragment: fragment})
	}
	for i, size := range []int{limit - 100, 1 << 20, 900 << 10, 1 << 20, limit + 1, 3 << 20} {
		p.put(p.largePut(keys[i+1], size))
	}
	for _, method := range []string{pb.KV_Range_FullMethodName, pb.KV_RangeStream_FullMethodName} {
		p.read(method, all)
		p.read(method, p.rangeRequest())
	}
	call(p, pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeRequest{Key: all.GetKey(), RangeEnd: all.GetRangeEnd(), PrevKv: true}, new(pb.DeleteRangeResponse))
	p.compareEvents()
	if call(p, pb.KV_Compact_FullMethodName, &pb.CompactionRequest{Revision: p.latest(), Physical: true}, new(pb.CompactionResponse)) != nil {
		p.compacted = p.latest()
	}
}
