package leasesvc

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func TestEachCallersCountFollowsItsAttachmentsAndEndsWithTheLease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newReplica(t)
		id, tx, attachedBy := r.grant(1, time.Hour), rsm.Begin(r.log.State()), map[string]string{}
		as := func(caller string, step func(*rsm.Tx) error) {
			stamp := rsm.Stamp{Guard: &wire.Guard{Caller: []byte(caller)}}
			_, err := tx.Run(owner, stamp, func(tx *rsm.Tx) ([]byte, error) { return nil, step(tx) })
			must(t, err)
		}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			ref := rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "reference")
			if caller := rapid.SampledFrom([]string{"alice", "bob", ""}).Draw(t, "caller"); rapid.Bool().Draw(t, "attach") {
				as(caller, func(tx *rsm.Tx) error { return r.service.Attach(tx, id, []byte(ref)) })
				attachedBy[ref] = caller
			} else {
				as(caller, func(tx *rsm.Tx) error { return r.service.Detach(tx, id, []byte(ref)) })
				delete(attachedBy, ref)
			}
			want := true
			for _, caller := range attachedBy {
				want = want && caller == "alice"
			}
			if got := r.service.AllAttachedBy(&tx.Tx(owner).View, id, []byte("alice")); got != want {
				t.Fatalf("with the attachments %v, all are alice's: %v", attachedBy, got)
			}
		}
		as("", func(tx *rsm.Tx) error { return r.service.Revoke(tx, id) })
		for key := range tx.Tx(rsm.Leases).Prefix([]byte{tallySpace}) {
			t.Fatalf("the count %x has outlived its lease", key)
		}
	})
}
