package leasesvc

import (
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
)

func TestLoadingWalksEndedLeasesInShortStepsAndLeapsEachEpochsJump(t *testing.T) {
	const thinned = 10 * loadSpan * pageSize
	r := newReplica(t)
	ids := []lease.ID{r.grant(1, time.Hour)}
	// Each epoch ends with leases that are gone. But one grants none at all, so
	// that two jumps end in the same page.
	for epoch, floor := range []lease.ID{1 << 40, 1 << 50, 1<<50 + 5, 1 << 51} {
		if epoch != 2 {
			r.setCounters(counters{lastID: ids[len(ids)-1] + thinned, count: len(ids)})
		}
		if r.beginEpoch(floor); epoch != 1 {
			ids = append(ids, r.grant(1, time.Hour))
		}
	}
	r.restart()

	x := &r.service.index
	for steps, more := 0, true; more; steps++ {
		if more = r.warm(); steps > 4*thinned/(loadSpan*pageSize) {
			t.Fatalf("loading is still at page %d", x.loadedFrom)
		} else if !more && steps < 3*thinned/(loadSpan*pageSize) {
			t.Fatalf("loading crossed the ended leases in only %d steps", steps)
		}
	}
	if x.table.len != len(ids) {
		t.Fatalf("%d of the leases %v were loaded", x.table.len, ids)
	}
}

func TestEmptyPageIsReadOnceDuringLoading(t *testing.T) {
	r := newReplica(t)
	r.setCounters(counters{lastID: 4 * pageSize})
	r.grant(1, time.Hour)
	r.restart()
	r.apply(commandOf(kindRenew, pageSize))
	must(t, tryApply(r.service, brokenDisk{}, commandOf(kindRenew, idRange(pageSize, pageSize)...)))
}

func TestBatchOfScatteredLeasesIsHalfAsLong(t *testing.T) {
	const jumps = batchSize/turnLength - 1 // The backlog changes ends after each turn.
	for stride, want := range map[lease.ID]int{1: batchSize - jumps, 2: batchSize/2 + 1} {
		var x index
		for i := range lease.ID(2 * batchSize) {
			x.table.add(1+i*stride, record{ttl: time.Second})
			x.backlog.push(1+i*stride, time.Second, 0)
		}
		if got := len(x.takeBatch()); got != want {
			t.Errorf("of leases %d apart, a batch took %d, want %d", stride, got, want)
		}
	}
}
