package kv_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

// fill puts n keys under "k/" in one entry.
func (s *store) fill(n int, value []byte) {
	var puts []rsmtest.Step
	for i := range n {
		puts = append(puts, s.log.Step(rsm.Command{Service: rsm.KV, Body: putOf(fmt.Sprintf("k/%06d", i), value, 0)}))
	}
	s.log.Commit(puts...)
}

type countedReads struct {
	rsm.Reader
	n int
}

func (c *countedReads) Get(key []byte) ([]byte, bool, error) { c.n++; return c.Reader.Get(key) }

func TestPastVersionOfABusyKeyTakesFewReads(t *testing.T) {
	const versions = 10_000
	s := newStore(t)
	for i := range versions {
		s.put("k", []byte(strconv.Itoa(i+1)), 0)
	}
	for revision := uint64(1); revision <= versions; revision += 37 {
		reads := &countedReads{Reader: s.log.State()}
		answer, err := s.service.Query(rsm.NewView(reads, rsm.KV, 0), encode(&wire.KVQuery{Kind: wire.KVQuery_KIND_GET, Key: []byte("k"), Revision: revision}))
		must(t, err)
		var page wire.KVPage
		must(t, rsm.Decode(answer, "page", &page))
		if got := string(page.GetEntries()[0].GetRecord().GetValue()); got != fmt.Sprint(revision) || reads.n > 50 {
			t.Fatalf("revision %d has %q, after %d reads", revision, got, reads.n)
		}
	}
}

func TestPagesShowOneRevisionOrFail(t *testing.T) {
	s := newStore(t)
	s.fill(4, []byte("old"))
	var seen string
	var last error
	for page, err := range s.Pages(t.Context(), "k/", kv.PageSize(1)) {
		if last = err; err != nil {
			break
		}
		seen += fmt.Sprintf("%s=%s ", page.Entries[0].Key[7:], page.Entries[0].Value)
		_, revision, err := s.DeleteRange(t.Context(), kv.Prefix("k/"))
		must(t, err)
		if s.put("k/0000005", nil, 0); page.Entries[0].Key == "k/000002" {
			must(t, s.TrimHistory(t.Context(), revision))
		}
	}
	if seen != "0=old 1=old 2=old " || !errors.Is(last, kv.ErrHistoryGone) {
		t.Errorf("got %s, and then %v", seen, last)
	}
}

func TestHistoryIsTrimmedByAgeWhoeverLeads(t *testing.T) {
	s, start := newStore(t), time.Unix(1_800_000_000, 0)
	oldestAfter := func(d time.Duration) uint64 {
		s.restart()
		s.trim(start.Add(d))
		return s.history().Oldest
	}
	s.put("k", nil, 0)
	first := s.revision(t, "k")
	oldestAfter(0)
	s.put("k", nil, 0)
	for _, step := range []struct {
		after time.Duration
		want  uint64
	}{{30 * time.Minute, 0}, {59 * time.Minute, 0}, {time.Hour, first}, {89 * time.Minute, first}, {90 * time.Minute, s.revision(t, "k")}} {
		if got := oldestAfter(step.after); got != step.want {
			t.Errorf("after %v the oldest revision is %d, want %d", step.after, got, step.want)
		}
	}
	if steps := s.trim(start.Add(100 * time.Hour)); steps > 0 || s.stored("hd") > 0 {
		t.Errorf("with nothing left to trim there were %d steps, and %d records", steps, s.stored("hd"))
	}

	s.put("k", nil, 0)
	oldestAfter(1000 * time.Hour) // This leader's clock is far ahead.
	if oldestAfter(101 * time.Hour); oldestAfter(102*time.Hour) != s.revision(t, "k") {
		t.Error("a mark from a clock that was ahead keeps the history")
	}
}

func TestHistoryIsTrimmedBySizeInSmallSteps(t *testing.T) {
	s := newStore(t)
	s.fill(2000, make([]byte, 100))
	if deleted, err := s.DeleteInBatches(t.Context(), kv.Prefix("k/")); deleted != 2000 || err != nil || s.stored("k") > 0 {
		t.Fatalf("deleted %d, %v", deleted, err)
	}
	must(t, s.SetRetention(t.Context(), kv.Retention{Bytes: 64 << 10}))
	steps, h := s.trim(time.Now()), s.history()
	if h.Bytes > 64<<10 || h.Bytes < 32<<10 || steps < 8 || h.Retention != (kv.Retention{Age: time.Hour, Bytes: 64 << 10}) {
		t.Errorf("after %d steps the history is %+v", steps, h)
	}
	if n, err := s.Count(t.Context(), kv.Prefix("k/"), kv.AtRevision(h.Oldest)); err != nil || n == 0 || s.stored("hd") != 2*n {
		t.Errorf("the oldest revision has %d keys, %v, and %d records are stored", n, err, s.stored("hd"))
	}
}

func TestRequestPastALimitChangesNothing(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	s.fill(kv.MaxDeletedKeys+1, nil)
	for i := range 4 {
		s.put(fmt.Sprint("large/", i), make([]byte, kv.MaxValueBytes), 0)
	}
	latest, put := s.history().Latest, kv.Put{Key: "x"}
	txn := func(ops ...kv.Op) error { _, err := s.Txn(ctx, kv.Txn{Then: ops}); return err }
	repeated := func(n int, op kv.Op) (ops []kv.Op) {
		for range n {
			ops = append(ops, op)
		}
		return append(ops, put)
	}
	endless := kv.Txn{Then: make([]kv.Op, 1)}
	endless.Then[0] = &endless
	_, _, prefix := s.DeleteRange(ctx, kv.Prefix("k/"))
	_, _, unset := s.DeleteRange(ctx, kv.Keys{})
	_, keyed := s.DeleteInBatches(ctx, kv.Prefix("k/"), kv.WithIdempotencyKey("once"))
	_, leased := s.Txn(ctx, kv.Txn{}, kv.WithLease(1))
	_, fenced := s.Txn(ctx, kv.Txn{Then: []kv.Op{put}}, kv.WithFence(kv.Fence{Key: "lock", Token: 1}))
	_, blank := s.Txn(ctx, kv.Txn{If: []kv.Condition{{}}})
	for want, errs := range map[error][]error{
		rsm.ErrLimit: {
			prefix, txn(repeated(kv.MaxTxnOps, kv.Count{Keys: kv.Key("a")})...), txn(endless), txn(repeated(10, kv.Count{Keys: kv.Prefix("k/")})...),
			txn(repeated(17, kv.Count{Keys: kv.Prefix("large/")})...), txn(put, kv.Range{Keys: kv.Prefix("large/")}), txn(kv.Range{Keys: kv.Prefix("large/")}),
			txn(kv.Delete{Keys: kv.Prefix("large/"), Previous: true}), txn(kv.Put{Key: "x", Value: make([]byte, kv.MaxValueBytes+1)}),
		},
		rsm.ErrInvalid: {
			unset, keyed, leased, blank, txn(nil), txn(kv.Put{}), txn(put, put), txn(kv.Range{Keys: kv.Key("a"), Limit: -1}),
			s.SetRetention(ctx, kv.Retention{Age: 60}), s.SetRetention(ctx, kv.Retention{Bytes: -1}),
		},
		kv.ErrFenced:         {fenced},
		kv.ErrFutureRevision: {s.TrimHistory(ctx, latest+1)},
	} {
		for i, err := range errs {
			if !errors.Is(err, want) || !errors.Is(err, rsm.ErrNotApplied) {
				t.Errorf("case %d of %q: %v", i, want, err)
			}
		}
	}
	if page, err := s.Range(ctx, kv.Range{Keys: kv.Prefix("")}); err != nil || len(page.Entries) != kv.MaxDeletedKeys+5 || page.Revision != latest {
		t.Errorf("%d keys are left at revision %d, %v", len(page.Entries), page.Revision, err)
	}
}

func TestMirrorListsAgainAfterAGap(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := newStore(t)
		s.fill(2, nil)
		mirror, err := s.Mirror(t.Context(), "k/")
		must(t, err)
		want := func(keys string) {
			t.Helper()
			must(t, mirror.Await(t.Context(), s.history().Latest))
			got := ""
			for _, e := range mirror.Page().Entries {
				got += e.Key[len(e.Key)-1:]
			}
			if got != keys || mirror.Err() != nil {
				t.Fatalf("the mirror has %q, %v; want %q", got, mirror.Err(), keys)
			}
		}
		changed := mirror.Changed()
		s.put("k/a", nil, 0)
		<-changed
		s.put("other", nil, 0)
		want("01a")

		service := s.service
		s.restart() // Another replica makes changes, and trims them, and the mirror's then gets a snapshot.
		_, revision, err := s.DeleteRange(t.Context(), kv.Between("k/", "k/a"))
		must(t, errors.Join(err, s.TrimHistory(t.Context(), revision)))
		s.service = service
		s.reload()
		want("a")

		mirror.Close()
		if _, found := mirror.Get("k/a"); !found || !errors.Is(mirror.Await(t.Context(), revision+9), rsm.ErrClosed) {
			t.Errorf("once it is closed, it has the key: %t, and the error %v", found, mirror.Err())
		}
	})
}
