package leasesvc

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// as commits a step of the attaching service, as a command from an authorized caller.
func (r *replica) as(caller string, step func(*rsm.Tx) error) {
	r.t.Helper()
	tx, stamp := rsm.Begin(r.log.State()), rsm.Stamp{Guard: &wire.Guard{Caller: []byte(caller)}}
	_, err := tx.Run(attacher, stamp, func(tx *rsm.Tx) ([]byte, error) { return nil, step(tx) })
	must(r.t, errors.Join(err, tx.Flush(r.log.State())))
	r.service.Committed(0)
}

func (r *replica) grantAs(caller string) (id lease.ID) {
	r.as(caller, func(tx *rsm.Tx) (err error) {
		id, err = r.service.Grant(tx, time.Hour)
		return err
	})
	return id
}

func TestOthersNeedPermissionToTakeMoreThanHalfOfALease(t *testing.T) {
	r := newReplica(t)
	id := r.grantAs("alice")
	asked := func(caller string) []rsm.Reference {
		return slices.Collect(r.service.AffectedByPut(rsm.NewView(r.log.State(), rsm.KV, 0), id, []byte(caller)))
	}
	attach := func(refs ...string) {
		r.as("bob", func(tx *rsm.Tx) error { _, err := r.attachStep(id, refs...).Apply(tx); return err })
	}
	if attach(refs(lease.MaxAttachments/2 - 1)...); asked("bob") != nil {
		t.Errorf("below half, bob is asked about %v", asked("bob"))
	}
	attach("one more")
	if want := []rsm.Reference{{Service: rsm.KV, Name: "quorate/lease/1"}}; !slices.Equal(asked("bob"), want) || asked("alice") != nil {
		t.Errorf("at half, bob is asked about %v, and alice about %d keys", asked("bob"), len(asked("alice")))
	}
}

func TestRevocationOfManyLeasesAffectsOnlyThoseThatItEnds(t *testing.T) {
	r := newReplica(t)
	var ids []lease.ID
	for range 5 {
		id := r.grantAs("")
		r.as("", func(tx *rsm.Tx) error { _, err := r.attachStep(id, refs(60)...).Apply(tx); return err })
		ids = append(ids, id, id)
	}
	command := commandOf(kindRevoke, ids...)
	affected := func(protocol uint32) int {
		r.setProtocol(protocol)
		return len(slices.Collect(r.service.Affects(rsm.NewView(r.log.State(), rsm.Leases, 0), command, []byte("bob"))))
	}
	unguarded, guarded := affected(1), affected(rsm.GuardProtocol)
	if r.apply(command); unguarded != 300 || guarded != 120 || len(r.ended) != guarded {
		t.Errorf("%d references are affected without a guard and %d with one, and %d were released", unguarded, guarded, len(r.ended))
	}
}

func TestOwnerIsStoredOnlyForACallerAndEndsWithItsLease(t *testing.T) {
	r := newReplica(t)
	wantOwners := func(want int) {
		t.Helper()
		n := 0
		for range rsm.NewView(r.log.State(), rsm.Leases, 0).Prefix([]byte{ownerSpace}) {
			n++
		}
		if n != want {
			t.Fatalf("%d owners are stored, want %d", n, want)
		}
	}
	r.grantAs("")
	wantOwners(0)
	id := r.grantAs("alice")
	r.restart()
	r.apply(commandOf(kindRenew, id))
	wantOwners(1)
	r.restart()
	must(t, r.Revoke(t.Context(), id))
	wantOwners(0)
}
