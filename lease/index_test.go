package lease

import (
	"testing"
	"time"
)

func TestFillWalksEndedLeasesInShortStepsAndLeapsGaps(t *testing.T) {
	const thinned, jumped = 10 * fillSpan * pageSize, 1 << 50
	r := newReplica(t)
	ids := []ID{r.grant(1, time.Hour)}
	for _, last := range []ID{thinned, jumped} {
		r.setCounters(counters{lastID: last, count: len(ids)})
		ids = append(ids, r.grant(1, time.Hour))
	}
	r.restart()

	x, leaps := &r.service.index, 0
	for steps, more := 0, true; more; steps++ {
		from := x.filledFrom
		if more = r.warm(); from-x.filledFrom > fillSpan {
			leaps++
			if x.filledFrom < pageOf(thinned) {
				t.Fatalf("one step went from page %d to %d", from, x.filledFrom)
			}
		}
		if steps > 2*fillGap/fillSpan {
			t.Fatalf("the fill is still at page %d", x.filledFrom)
		}
	}
	if leaps != 1 || x.table.len != len(ids) {
		t.Fatalf("%d of the leases %v were loaded, in %d leaps", x.table.len, ids, leaps)
	}
}

func TestEmptyPageIsReadOnceDuringTheFill(t *testing.T) {
	r := newReplica(t)
	r.setCounters(counters{lastID: 4 * pageSize})
	r.grant(1, time.Hour)
	r.restart()
	r.apply(commandOf(kindRenew, pageSize))
	must(t, tryApply(r.service, brokenDisk{}, commandOf(kindRenew, idRange(pageSize, pageSize)...)))
}
