package kv_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

func longKey(i int) string { return fmt.Sprintf("%0*d", kv.MaxKeyBytes, i) }

func (s *store) raiseProtocol(to uint32) {
	must(s.t, s.log.State().Set(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), rsm.Encode(&wire.Versions{Protocol: to})))
}

// longRecords counts the records in the state that have a long key in their own.
func (s *store) longRecords() (n int) {
	must(s.t, s.log.State().Scan(nil, []byte{0xff}, func(key, _ []byte) bool {
		n += len(key) / kv.MaxKeyBytes
		return true
	}))
	return n
}

func TestEndingALeaseWritesAndAllocatesEachKeyAboutOnce(t *testing.T) {
	const keys, job = 1000, 1000 * kv.MaxKeyBytes
	s := newStore(t)
	s.raiseProtocol(wire.Protocol)
	id := s.grant(time.Hour)
	for i := range keys {
		s.put(longKey(i), nil, id)
	}
	revoke := rsm.Encode(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REVOKE, Ids: []uint64{uint64(id)}})

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	tx := rsm.Begin(s.log.State())
	result, err := tx.Run(rsm.Leases, rsm.Stamp{Position: 2 * keys}, s.log.Step(rsm.Command{Service: rsm.Leases, Body: revoke}).Apply)
	tx.Digest(0, result, err)
	runtime.ReadMemStats(&after)
	must(t, err)
	if allocated := after.TotalAlloc - before.TotalAlloc; tx.Size() > job*5/4 || allocated > 3*job { // The test's own state copies each key once.
		t.Errorf("deleting %d bytes of keys wrote %d bytes, and allocated %d", job, tx.Size(), allocated)
	}
	if must(t, tx.Flush(s.log.State())); s.longRecords() != 0 {
		t.Errorf("%d records are left", s.longRecords())
	}
}

func TestLongKeysFollowTheirLeasesAcrossTheRaiseOfTheProtocol(t *testing.T) {
	s := newStore(t)
	first, second := s.grant(time.Hour), s.grant(time.Hour)
	wantRecords := func(want int) {
		t.Helper()
		if got := s.longRecords(); got != want {
			t.Fatalf("the state has %d records of the keys, want %d", got, want)
		}
	}
	s.raiseProtocol(1)
	for i := range 3 {
		s.put(longKey(i), nil, first)
	}
	wantRecords(3 * 3) // As v0.1.0 stores them: the record, its link and its attachment.

	s.raiseProtocol(2)
	for i, id := range []lease.ID{first, second, 0, first} {
		s.put(longKey(i), nil, id)
	}
	must(t, s.leases.Revoke(t.Context(), first))
	if entries, err := s.List(t.Context(), ""); err != nil || len(entries) != 2 || entries[0].Lease != second || entries[1].Lease != 0 {
		t.Fatalf("%d keys are left, %v", len(entries), err)
	}
	must(t, s.leases.Revoke(t.Context(), second))
	wantRecords(1)
}
