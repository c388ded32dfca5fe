package leasesvc

import (
	"slices"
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

func TestBatchOfScatteredRecordsIsHalfAsLong(t *testing.T) {
	const records = batchCost / recordCost
	const jumps = records/turnLength - 1 // The backlog changes ends after each turn.
	for stride, want := range map[lease.ID]int{1: records - jumps, 2: records/2 + 1} {
		var x index
		for i := range lease.ID(2 * records) {
			x.table.add(1+i*stride, record{ttl: time.Second})
			x.backlog.push(1+i*stride, time.Second, 0)
		}
		if got := len(x.takeBatch(&counters{}).ids); got != want {
			t.Errorf("of leases %d apart, a batch took %d, want %d", stride, got, want)
		}
	}
}

func TestBatchTakesTheOverdueNeighboursThatHaveNoAttachments(t *testing.T) {
	var x index
	for i, r := range []record{{}, {}, {attachments: 1}, {deadline: 1}, {}, {}} {
		r.ttl = time.Second
		x.table.add(lease.ID(1+i), r)
	}
	x.table.add(blockSize, record{ttl: time.Second})
	x.backlog.push(2, time.Second, 0)
	x.backlog.push(5, time.Second, 0)
	if b := x.takeBatch(&counters{blocksFrom: 2}); !slices.Equal(b.ids, []uint64{5, 2, 6}) || !slices.Equal(b.taken, []lease.ID{5, 2}) {
		t.Errorf("the batch is %+v", b)
	}
}
