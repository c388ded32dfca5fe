package leasesvc

import (
	"flag"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease"
)

var soak = flag.Bool("soak", false, "measure the heap at 20 million leases")

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// measureHeap returns the bytes that an index takes for each of the leases it was
// given, when it is full and when one in keep is left.
func measureHeap(leases, keep int) (full, thinned float64) {
	base := liveHeap()
	x, random := &index{}, rand.New(rand.NewPCG(1, 2))
	for id := lease.ID(1); id <= lease.ID(leases); id++ {
		ttl := leaseproto.FromMillis(leaseproto.ToMillis(lease.MinTTL) + random.Uint64N(leaseproto.ToMillis(time.Hour)))
		x.add(id, record{deadline: rsm.Time(ttl), ttl: ttl})
	}
	full = float64(liveHeap()-base) / float64(leases)

	for id := lease.ID(1); id <= lease.ID(leases); id++ {
		if id%lease.ID(keep) != 0 {
			x.table.remove(id)
		}
		if id%batchSize == 0 {
			x.advance(0, firedPerCommit+firedPerChange*batchSize)
		}
	}
	thinned = float64(liveHeap()-base) / float64(leases)
	runtime.KeepAlive(x)
	return full, thinned
}

func TestHeapFollowsTheNumberOfLeases(t *testing.T) {
	full, thinned := measureHeap(300_000, 1000)
	if full > 32 || thinned > full/25 {
		t.Errorf("%.1f B a lease when full, and %.2f B with one in a thousand left", full, thinned)
	}
}

func BenchmarkHeapPerLease(b *testing.B) {
	leases := 2_000_000
	if *soak {
		leases = 20_000_000
	}
	for b.Loop() {
		full, thinned := measureHeap(leases, 1000)
		b.ReportMetric(full, "B/lease")
		b.ReportMetric(thinned*1000, "B/survivor")
	}
}

// benchmarkApply applies a command over and over, 128 to a transaction, whose
// writes go nowhere.
func benchmarkApply(b *testing.B, s *Service, command []byte) {
	b.Helper()
	b.ReportAllocs()
	apply := func(tx *rsm.Tx) ([]byte, error) { return s.Apply(tx, command) }
	t := rsm.Begin(&rsmtest.State{})
	for i := 1; b.Loop(); i++ {
		if _, err := t.Run(rsm.Leases, rsm.Stamp{}, apply); err != nil {
			b.Fatal(err)
		}
		if i%128 == 0 {
			s.Committed(0)
			t = rsm.Begin(&rsmtest.State{})
		}
	}
}

func BenchmarkApplyGrant(b *testing.B) { benchmarkApply(b, New(), grantOf(1, time.Hour)) }

func BenchmarkApplyRenew(b *testing.B) {
	r := newReplica(b)
	benchmarkApply(b, r.service, commandOf(kindRenew, r.grant(1, time.Hour)))
}
