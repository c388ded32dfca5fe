package kv_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

func longKey(i int) string { return fmt.Sprintf("%0*d", kv.MaxKeyBytes, i) }

// Past what one command may add to the history, each key is written once, to delete it.
func TestEndOfALeaseThatIsTooLargeForTheHistoryDropsItAndStaysSmall(t *testing.T) {
	keys := 8400
	s := newStore(t)
	id := s.grant(time.Hour)
	var puts []rsmtest.Step
	for i := range keys {
		puts = append(puts, s.log.Step(rsm.Command{Service: rsm.KV, Body: putOf(longKey(i), nil, id)}))
	}
	s.log.Commit(puts...)
	revoke := rsm.Encode(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REVOKE, Ids: []uint64{uint64(id)}})

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	tx, at := rsm.Begin(s.log.State()), uint64(2*keys)
	result, err := tx.Run(rsm.Leases, rsm.Stamp{Position: at}, s.log.Step(rsm.Command{Service: rsm.Leases, Body: revoke}).Apply)
	tx.Digest(0, result, err)
	runtime.ReadMemStats(&after)
	must(t, err)
	// The test's own state copies each key twice.
	if allocated, job := int(after.TotalAlloc-before.TotalAlloc), keys*kv.MaxKeyBytes; tx.Size() > job*5/4 || allocated > 4*job {
		t.Errorf("deleting %d bytes of keys wrote %d bytes, and allocated %d", job, tx.Size(), allocated)
	}
	must(t, tx.Flush(s.log.State()))
	s.restart()
	if _, err := s.Get(t.Context(), longKey(0), kv.AtRevision(at-1)); !errors.Is(err, kv.ErrHistoryGone) || s.history().Oldest != at {
		t.Errorf("before the end of the lease: %v, with the history %+v", err, s.history())
	}
	if s.trim(time.Now()); s.stored("khd") != 0 || s.history().Bytes != 0 {
		t.Errorf("%d records are left, and the history is %+v", s.stored("khd"), s.history())
	}
}
