package leasesvc

import (
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// spreadBlocks is how many blocks the leases of newSpreadReplica are in. They span several pages.
const spreadBlocks = 40

func newSpreadReplica(t failer) *replica {
	r := newReplica(t)
	r.grant(spreadBlocks*blockSize-1, time.Hour)
	return r
}

// renewSpread renews the lease at an offset in each of the ten oldest blocks, which uses the journal.
func (r *replica) renewSpread(offset lease.ID) {
	var ids []lease.ID
	for n := range blockNumber(10) {
		ids = append(ids, n.first()+offset)
	}
	r.apply(commandOf(kindRenew, ids...))
}

// remaining asks the service how long a lease has left in a view, and returns -1 if that fails.
func (r *replica) remaining(view *rsm.View, id lease.ID) time.Duration {
	var result wire.LeaseResult
	answer, err := r.service.Query(view, rsm.Encode(&wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LOOKUP, Ids: []uint64{uint64(id)}}))
	if err != nil || proto.Unmarshal(answer, &result) != nil {
		return -1
	}
	return time.Duration(result.GetRemainingNanos()[0])
}

// frozenView returns a view that later commits do not change.
func (r *replica) frozenView() *rsm.View {
	state := &rsmtest.State{}
	for key, value := range r.view().Prefix(nil) {
		must(r.t, state.Set(rsm.StoredKey(rsm.Leases, key), value))
	}
	return rsm.NewView(state, rsm.Leases, r.applier.clock)
}

func TestJournalStaysShortAndLosesNoRenewalAtAnyRestart(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newSpreadReplica(t)
		renewedAt := map[lease.ID]rsm.Time{}
		for i := range lease.ID(4 * spreadBlocks) {
			time.Sleep(time.Second)
			offset := 1 + i*i%(blockSize-1)
			r.renewSpread(offset)
			renewedAt[offset] = r.log.Now()
			if r.restart(); r.journalLength() > 2*spreadBlocks+1 {
				t.Fatalf("the journal has %d records", r.journalLength())
			}
			for id, at := range renewedAt {
				if got, want := r.remaining(r.view(), id), at.Add(time.Hour).Sub(r.log.Now()); got != want {
					t.Fatalf("after renewal %d, lease %v has %v left, want %v", i, id, got, want)
				}
			}
		}
		if j := r.service.overlay.counters.journal; j.next != 4*spreadBlocks {
			t.Errorf("not every renewal used the journal: %+v", j)
		}
	})
}

func TestQueryOfAViewFromBeforeASnapshotHasItsRenewals(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newSpreadReplica(t)
		time.Sleep(time.Minute)
		r.renewSpread(1)
		old := r.frozenView()
		for range 2 * spreadBlocks {
			time.Sleep(time.Second)
			r.renewSpread(2)
		}
		if r.reload(); r.remaining(old, 1) != time.Hour {
			t.Errorf("the lease has %v left", r.remaining(old, 1))
		}
	})
}

func TestLeaseIsNotOverdueInAViewThatIsAheadOfTheIndex(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		behind, ahead := newSpreadReplica(t), newSpreadReplica(t)
		time.Sleep(time.Hour - time.Second)
		behind.log.Commit()
		ahead.renewSpread(1)
		time.Sleep(time.Minute)
		if ahead.log.Commit(); behind.remaining(ahead.view(), 1) != time.Second {
			t.Errorf("the lease has %v left", behind.remaining(ahead.view(), 1))
		}
	})
}

// This is mostly for the race detector.
func TestQueriesRunBesideTheApplier(t *testing.T) {
	r := newSpreadReplica(t)
	r.renewSpread(1)
	view := r.frozenView()
	var queries sync.WaitGroup
	defer queries.Wait()
	queries.Go(func() {
		for range 1000 {
			if left := r.remaining(view, 1); left < time.Hour/2 {
				t.Errorf("the lease has %v left", left)
			}
		}
	})
	for range 10 {
		r.reload()
		r.renewSpread(1)
		r.warmWholly()
		r.grant(pageSize, time.Hour)
	}
}

func TestDamagedJournalIsReported(t *testing.T) {
	key := rsm.StoredKey(rsm.Leases, journalKey(0))
	for name, damage := range map[string]func(*rsmtest.State) error{
		"missing": func(s *rsmtest.State) error { return s.Delete(key) },
		"altered": func(s *rsmtest.State) error { return s.Set(key, []byte{0xff}) },
	} {
		r := newSpreadReplica(t)
		r.renewSpread(1)
		must(t, damage(r.log.State()))
		if err := New().Load(r.view()); err == nil || !strings.Contains(err.Error(), "renewals are missing or damaged") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// A checkpoint of small renewals leaves many obsolete records. Large ones that follow must not queue up behind those.
func TestLargeRenewalsShortenAJournalOfSmallOnes(t *testing.T) {
	r := newSpreadReplica(t)
	for range 2*spreadBlocks - 1 {
		r.renewSpread(1)
	}
	var ids []lease.ID
	for i := range lease.ID(spreadBlocks * renewalsPerBlock / 2) { // Two such commands complete a checkpoint.
		ids = append(ids, blockNumber(i%spreadBlocks).first()+1+i/spreadBlocks)
	}
	for range 4 {
		r.apply(commandOf(kindRenew, ids...))
	}
	if r.restart(); r.journalLength() > 4 {
		t.Errorf("the journal has %d records", r.journalLength())
	}
}
