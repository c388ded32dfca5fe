package leasesvc

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

func refs(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint("ref-", i)
	}
	return all
}

// tryApply runs a command in a transaction that is never committed.
func tryApply(s *Service, state rsm.Reader, command []byte) error {
	_, err := rsm.Begin(state).Run(rsm.Leases, rsm.Stamp{}, func(tx *rsm.Tx) ([]byte, error) { return s.Apply(tx, command) })
	return err
}

func TestRemainingIsAtMostTheTTLThoughAViewsTimeLagsItsState(t *testing.T) {
	r := newReplica(t)
	id := r.grantAs("")
	query := rsm.Encode(&wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LOOKUP, Ids: []uint64{uint64(id)}})
	answer, err := r.service.Query(rsm.NewView(r.log.State(), rsm.Leases, rsm.Time(-time.Second)), query)
	var result wire.LeaseResult
	if must(t, errors.Join(err, proto.Unmarshal(answer, &result))); time.Duration(result.GetRemainingNanos()[0]) != time.Hour {
		t.Errorf("a lease of an hour has %v left", time.Duration(result.GetRemainingNanos()[0]))
	}
}

func TestRenewalBeforeTheReapWins(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newReplica(t)
		id := r.grant(1, time.Second)
		time.Sleep(time.Second - 1)
		_, err := r.Renew(t.Context(), id)
		must(t, err)
		time.Sleep(time.Second - 1)
		r.apply(commandOf(kindReap, id))
		if _, err := r.Lookup(t.Context(), id); err != nil {
			t.Fatalf("a renewed lease was reaped: %v", err)
		}
	})
}

func TestOverdueLeaseIsDeadToRenewalsAndAttachments(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newReplica(t)
		id := r.grant(1, time.Second)
		time.Sleep(time.Second)
		if _, err := r.Renew(t.Context(), id); !errors.Is(err, lease.ErrNotFound) || !errors.Is(err, rsm.ErrNotApplied) {
			t.Errorf("Renew at the deadline: %v", err)
		}
		if err := r.attach(id, "late"); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("Attach at the deadline: %v", err)
		}
		if l, err := r.Lookup(t.Context(), id); err != nil || l.Remaining != 0 || r.service.Counts().Total != 1 {
			t.Errorf("Lookup before the reap = %+v, %v, with %d leases", l, err, r.service.Counts().Total)
		}
		r.apply(commandOf(kindReap, id))
		if _, err := r.Renew(t.Context(), id); !errors.Is(err, lease.ErrNotFound) || r.service.Counts().Total != 0 {
			t.Errorf("Renew after the reap: %v, with %d leases", err, r.service.Counts().Total)
		}
	})
}

func TestLoadingGoesNewestFirstAndKeepsWhatApplyChanged(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const leases = 8 * pageSize
		r := newReplica(t)
		r.grant(leases, time.Hour)
		time.Sleep(time.Minute)
		r.restart()
		if r.service.Counts().Total != leases || r.service.index.table.len > pageSize {
			t.Fatalf("after Load, Count is %d with %d in memory", r.service.Counts().Total, r.service.index.table.len)
		}
		if more := r.warm(); !more || r.service.index.table.hasPage(3) || !r.service.index.table.hasPage(7) {
			t.Fatal("the first step of loading did not read just the newest pages")
		}

		// These pages are loaded on demand, and one of them is emptied.
		r.apply(commandOf(kindRenew, 5))
		r.apply(commandOf(kindRevoke, idRange(3*pageSize, pageSize)...))
		r.warm()
		r.restart()
		r.apply(commandOf(kindRevoke, 6, 2*pageSize))
		r.warmWholly()

		x := &r.service.index
		filed := timesFiled(x)
		for _, id := range idRange(1, leases) {
			want := record{deadline: rsm.Time(time.Hour), ttl: time.Hour}
			if id == 5 {
				want.deadline = want.deadline.Add(time.Minute)
			} else if id == 6 || id == 2*pageSize || pageOf(id) == 3 {
				want = record{}
			}
			if got := x.table.get(id); got != want || want.exists() && filed[id] != 1 {
				t.Fatalf("lease %v is %+v and filed %d times, want %+v", id, got, filed[id], want)
			}
		}
	})
}

// brokenDisk fails every read.
type brokenDisk struct{}

var errDisk = errors.New("the disk is broken")

func (brokenDisk) Get([]byte) ([]byte, bool, error)                     { return nil, false, errDisk }
func (brokenDisk) Scan(_, _ []byte, _ func(_, _ []byte) bool) error     { return errDisk }
func (brokenDisk) ScanBack(_, _ []byte, _ func(_, _ []byte) bool) error { return errDisk }

func TestGrantReadsNothingEvenStraightAfterLoad(t *testing.T) {
	r := newReplica(t)
	r.grant(pageSize+10, time.Hour)
	r.restart()
	if err := tryApply(r.service, brokenDisk{}, grantOf(leaseproto.MaxPerRequest, time.Hour)); err != nil {
		t.Errorf("grant: %v", err)
	}
	if err := tryApply(r.service, brokenDisk{}, commandOf(kindRenew, 1)); !errors.Is(err, errDisk) {
		t.Errorf("renewing a lease whose page cannot be read: %v", err)
	}
}

func TestAttachmentsStopAtTheirLimit(t *testing.T) {
	r := newReplica(t)
	id := r.grant(1, time.Hour)
	must(t, r.attach(id, refs(lease.MaxAttachments)...))
	must(t, r.attach(id, "ref-0"))
	if err := r.attach(id, "one more"); !errors.Is(err, lease.ErrTooManyAttachments) || !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("attaching past the limit: %v", err)
	}
	if err := r.attach(r.grant(1, time.Hour), strings.Repeat("x", maxRefBytes+1)); !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("attaching a reference that is too long: %v", err)
	}
	must(t, r.Revoke(t.Context(), id))
	if got := len(r.released()); got != lease.MaxAttachments {
		t.Errorf("%d references were released, want %d", got, lease.MaxAttachments)
	}
}

func TestGrantsStopAtTheLimitOnLeases(t *testing.T) {
	r := newReplica(t)
	r.setCounters(counters{lastID: lease.MaxLeases, count: lease.MaxLeases - 1})
	if err := r.log.Commit(r.step(grantOf(2, time.Hour)))[0].Err; !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("granting two where one fits: %v", err)
	}
	if id := r.grant(1, time.Hour); id != lease.MaxLeases+1 {
		t.Errorf("the last lease that fits has ID %v", id)
	}
	if _, err := r.Grant(t.Context(), time.Hour); !errors.Is(err, rsm.ErrLimit) || !errors.Is(err, rsm.ErrNotApplied) {
		t.Errorf("granting past the limit: %v", err)
	}
}

func TestCommandStopsAtItsBudgetOfAttachments(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newReplica(t)
		ids := idRange(r.grant(6, time.Second), 6)
		for _, id := range ids {
			must(t, r.attach(id, refs(attachmentBudget/2)...))
		}
		const ok, deferred = wire.LeaseStatus_LEASE_STATUS_OK, wire.LeaseStatus_LEASE_STATUS_DEFERRED
		got := r.apply(commandOf(kindRevoke, ids[:3]...)).GetStatuses()
		if !slices.Equal(got, []wire.LeaseStatus{ok, ok, deferred}) {
			t.Errorf("revoking three gave %v", got)
		}
		time.Sleep(time.Second)
		r.apply(commandOf(kindReap, ids...))
		if left, back := r.service.Counts().Total, len(r.released()); left != 2 || back != 2*attachmentBudget {
			t.Errorf("%d leases are left and %d references released, want 2 and %d", left, back, 2*attachmentBudget)
		}
	})
}

func TestEachServiceGetsItsOwnReferencesBack(t *testing.T) {
	r := newReplica(t)
	id := r.grant(1, time.Hour)
	var got []string
	r.service.OnEnd(rsm.Membership, func(tx *rsm.Tx, id lease.ID, ref []byte) error {
		got = append(got, fmt.Sprintf("%v %v %s", tx.Service(), id, ref))
		if err := r.service.Attach(tx, id, ref); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("attaching to the lease that is ending: %v", err)
		}
		return r.service.Detach(tx, id, ref)
	})
	step := r.attachStep(id, "same")
	step.Service = rsm.Membership
	must(t, r.log.Commit(step)[0].Err)
	must(t, r.attach(id, "same"))
	must(t, r.Revoke(t.Context(), id))
	if !slices.Equal(got, []string{"membership 1 same"}) || len(r.released()) != 1 {
		t.Errorf("membership got %q, and the other service %v", got, r.released())
	}
}

func TestEndHookThatFailsRefusesOrIsMissingStopsTheNode(t *testing.T) {
	for want, hook := range map[string]func(*rsm.Tx, lease.ID, []byte) error{
		"out of order":   func(*rsm.Tx, lease.ID, []byte) error { return errors.New("out of order") },
		"may not refuse": func(*rsm.Tx, lease.ID, []byte) error { return rsm.Reject(errors.New("no")) },
		"does not run":   nil,
	} {
		r := newReplica(t)
		id := r.grant(1, time.Hour)
		must(t, r.attach(id, "ref"))
		r.service.OnEnd(attacher, hook)
		err := tryApply(r.service, r.log.State(), commandOf(kindRevoke, id))
		if err == nil || rsm.IsRejection(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a plain error with %q", err, want)
		}
	}
}

func TestDamagedRecordIsReported(t *testing.T) {
	r := newReplicaAt(t, 1)
	id := r.grant(1, time.Hour)
	must(t, r.log.State().Set(append([]byte{byte(rsm.Leases)}, idKey(recordSpace, id)...), []byte{0xff}))
	_, lookup := r.Lookup(t.Context(), id)
	load := New().Load(rsm.NewView(r.log.State(), rsm.Leases, 0))
	for _, err := range []error{lookup, load} {
		if err == nil || !strings.Contains(err.Error(), "lease 1 is damaged") {
			t.Errorf("got %v", err)
		}
	}
}

// commandsOfANewerBuild are ones that this build must refuse whole, not apply in part.
func commandsOfANewerBuild() [][]byte {
	return [][]byte{
		commandOf(kindTick+1, 1),
		protowire.AppendVarint(protowire.AppendTag(grantOf(1, time.Hour), 99, protowire.VarintType), 1),
	}
}

func TestUnknownCommandStopsTheNode(t *testing.T) {
	for _, command := range commandsOfANewerBuild() {
		err := tryApply(New(), &rsmtest.State{}, command)
		if err == nil || rsm.IsRejection(err) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("Apply(%x) = %v", command, err)
		}
	}
}

func TestCheckRefusesWhatMustNotReachTheLog(t *testing.T) {
	newer := commandsOfANewerBuild()
	for name, c := range map[string]struct {
		command []byte
		want    error
	}{
		"grants":         {grantOf(leaseproto.MaxPerRequest, lease.MinTTL), nil},
		"renewal":        {commandOf(kindRenew, 1), nil},
		"revocation":     {commandOf(kindRevoke, 1), nil},
		"empty":          {nil, rsm.ErrInvalid},
		"garbage":        {[]byte{0xff}, rsm.ErrInvalid},
		"reap":           {commandOf(kindReap, 1), rsm.ErrInvalid},
		"tick":           {commandOf(kindTick), rsm.ErrInvalid},
		"unknown kind":   {newer[0], rsm.ErrInvalid},
		"unknown field":  {newer[1], rsm.ErrInvalid},
		"no lease":       {commandOf(kindRenew), rsm.ErrInvalid},
		"grant with IDs": {slices.Concat(commandOf(kindGrant, 1), grantOf(1, time.Hour)), rsm.ErrInvalid},
		"too many":       {commandOf(kindRenew, idRange(1, leaseproto.MaxPerRequest+1)...), rsm.ErrLimit},
		"short TTL":      {grantOf(1, lease.MinTTL-time.Millisecond), lease.ErrTTLOutOfRange},
		"long TTL":       {grantOf(1, lease.MaxTTL+1), lease.ErrTTLOutOfRange},
		"vast TTL":       {rsm.Encode(&wire.LeaseCommand{Kind: kindGrant, TtlMillis: []uint64{1<<58 + 1000}}), lease.ErrTTLOutOfRange},
	} {
		if err := rsmtest.CheckRemote(New(), c.command); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestQueryRefusesWhatItCannotRead(t *testing.T) {
	for _, query := range [][]byte{nil, {0xff}, rsm.Encode(&wire.LeaseQuery{Kind: 2, Ids: []uint64{1}}), rsm.Encode(&wire.LeaseQuery{Kind: 1}), rsm.Encode(&wire.LeaseQuery{Kind: 3})} {
		if _, err := New().Query(rsm.NewView(&rsmtest.State{}, rsm.Leases, 0), query); !errors.Is(err, rsm.ErrInvalid) {
			t.Errorf("Query(%x): %v", query, err)
		}
	}
}

func TestDescribeNamesKindAndSubject(t *testing.T) {
	for want, command := range map[string][]byte{
		"grant a lease for 5s":           grantOf(1, 5*time.Second),
		"grant 3 leases for 1s":          grantOf(3, time.Second),
		"grant 2 leases for 1s to 1m0s":  slices.Concat(grantOf(1, time.Minute), grantOf(1, time.Second)),
		"renew lease 7":                  commandOf(kindRenew, 7),
		"revoke lease 7":                 commandOf(kindRevoke, 7),
		"reap 3 leases between 7 and 20": commandOf(kindReap, 8, 20, 7),
		"tick":                           commandOf(kindTick),
		"unknown command":                {0xff},
	} {
		if got := rsmtest.Describe(New(), command); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzCheckedCommandNeverStopsTheNode(f *testing.F) {
	for _, seed := range append(commandsOfANewerBuild(),
		grantOf(2, lease.MaxTTL), commandOf(kindRenew, 0, 1, 1<<64-1), commandOf(kindRevoke, 1, 1, 2), commandOf(kindReap, 1)) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		r := newReplica(t)
		must(t, r.attach(r.grant(3, time.Hour), "a", "b"))
		rsmtest.Describe(r.service, input)
		if _, err := r.log.Query(t.Context(), rsm.Query{Service: rsm.Leases, Body: input}); err != nil &&
			!errors.Is(err, rsm.ErrInvalid) && !errors.Is(err, rsm.ErrLimit) {
			t.Fatalf("as a query: %v", err)
		}
		if rsmtest.CheckRemote(r.service, input) != nil {
			return
		}
		r.apply(input)
		count := r.service.Counts().Total
		r.restart()
		if r.warmWholly(); r.service.index.table.len != count {
			t.Fatalf("%d leases loaded, and %d were counted", r.service.index.table.len, count)
		}
	})
}
