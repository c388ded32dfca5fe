package leasesvc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// failingConn lets some commands through, and fails the rest.
type failingConn struct {
	rsm.Conn
	left int
	err  error
}

func (c *failingConn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if c.left--; c.left < 0 {
		return nil, c.err
	}
	return c.Conn.Propose(ctx, command)
}

// verdict names each of the three sentinels that err matches.
func verdict(err error) string {
	if err == nil {
		return "done"
	}
	var words []string
	for _, kind := range []error{lease.ErrPartial, rsm.ErrOutcomeUnknown, rsm.ErrNotApplied} {
		if errors.Is(err, kind) {
			words = append(words, kind.Error())
		}
	}
	return strings.Join(words, " and ")
}

// account writes outcomes as runs, such as "2 done, 1 not applied".
func account(outcomes []lease.Outcome) string {
	var runs []string
	for len(outcomes) > 0 {
		n, first := 1, verdict(outcomes[0].Err)
		for n < len(outcomes) && verdict(outcomes[n].Err) == first {
			n++
		}
		runs, outcomes = append(runs, fmt.Sprint(n, " ", first)), outcomes[n:]
	}
	return strings.Join(runs, ", ")
}

func wantAccount(t *testing.T, outcomes []lease.Outcome, err error, want string) {
	t.Helper()
	if got := verdict(err) + ": " + account(outcomes); got != want {
		t.Fatalf("got %q, want %q; the error is: %v", got, want, err)
	}
}

func TestEachOfManyCountsFromItsOwnCommand(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const n = 2*leaseproto.MaxPerRequest + 1
		m := NewManager(&slowConn{Conn: newReplica(t).log, delay: time.Second})
		ttls := make([]time.Duration, n)
		for i := range ttls {
			ttls[i] = time.Minute + time.Duration(i)*time.Second
		}
		check := func(call func() ([]lease.Outcome, error)) {
			start := time.Now()
			outcomes, err := call()
			wantAccount(t, outcomes, err, "done: 2049 done")
			for i, o := range outcomes {
				sent := start.Add(time.Duration(i/leaseproto.MaxPerRequest) * 2 * time.Second)
				if want := (lease.Lease{ID: lease.ID(i + 1), TTL: ttls[i], Remaining: ttls[i], Deadline: sent.Add(ttls[i] * 99 / 100)}); o.Lease != want {
					t.Fatalf("got %+v, want %+v", o.Lease, want)
				}
			}
		}
		check(func() ([]lease.Outcome, error) { return m.GrantMany(t.Context(), ttls) })
		check(func() ([]lease.Outcome, error) { return m.RenewMany(t.Context(), idRange(1, n)) })
	})
}

func TestManyGoOnPastLeasesThatAreNotFound(t *testing.T) {
	r := newReplica(t)
	r.grant(2, time.Hour)
	outcomes, err := r.RevokeMany(t.Context(), []lease.ID{1, 9, 1})
	wantAccount(t, outcomes, err, "done only in part: 1 done, 2 not applied")
	if want := "revoke 3 leases: 1 done, 0 in doubt, 2 not done; at index 1: revoke lease 9: the lease is unknown"; !errors.Is(err, lease.ErrNotFound) ||
		!strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	outcomes, err = r.RenewMany(t.Context(), []lease.ID{1, 2})
	wantAccount(t, outcomes, err, "done only in part: 1 not applied, 1 done")
	if o := outcomes[0]; o.Lease != (lease.Lease{ID: 1}) || !errors.Is(o.Err, lease.ErrNotFound) {
		t.Errorf("the outcome for an ended lease is %+v", o)
	}
	outcomes, err = r.RenewMany(t.Context(), []lease.ID{0, 1})
	wantAccount(t, outcomes, err, "not applied: 2 not applied")
}

func TestCallThatFailsPartWaySaysWhatWasDone(t *testing.T) {
	unknown, refused := rsm.OutcomeUnknown(context.Canceled), rsm.NotApplied(context.Canceled)
	for want, conn := range map[string]*failingConn{
		"not applied: 3000 not applied":                           {err: refused},
		"outcome unknown: 1024 outcome unknown, 1976 not applied": {err: unknown},
		"done only in part: 2048 done, 952 not applied":           {left: 2, err: refused},

		"done only in part and outcome unknown: 1024 done, 1024 outcome unknown, 952 not applied": {left: 1, err: unknown},
	} {
		r, granted := newReplica(t), conn.left*leaseproto.MaxPerRequest
		conn.Conn = r.log
		outcomes, err := NewManager(conn).GrantMany(t.Context(), slices.Repeat([]time.Duration{time.Hour}, 3000))
		wantAccount(t, outcomes, err, want)
		if !errors.Is(err, context.Canceled) || conn.left != -1 || r.service.Counts().Total != granted {
			t.Errorf("%v: %d leases exist, and %d commands failed", err, r.service.Counts().Total, -conn.left)
		}
	}
}

func TestRevokeManySendsAgainWhatWasPutOff(t *testing.T) {
	r := newReplica(t)
	ids := idRange(r.grant(leaseproto.MaxPerRequest+6, time.Hour), leaseproto.MaxPerRequest+6)
	for _, id := range ids[:6] {
		must(t, r.attach(id, refs(attachmentBudget/2)...))
	}
	// The first command ends two leases, and reports the one that does not exist.
	asked := slices.Insert(slices.Clone(ids), 4, 0)
	outcomes, err := NewManager(&failingConn{r.log, 1, rsm.OutcomeUnknown(context.Canceled)}).RevokeMany(t.Context(), asked)
	wantAccount(t, outcomes, err,
		"done only in part and outcome unknown: 2 done, 2 outcome unknown, 1 not applied, 1022 outcome unknown, 4 not applied")

	outcomes, err = r.RevokeMany(t.Context(), ids[2:])
	wantAccount(t, outcomes, err, "done: 1028 done")
	if left, back := r.service.Counts().Total, len(r.released()); left != 0 || back != 3*attachmentBudget {
		t.Errorf("%d leases are left, and %d references were released", left, back)
	}
}

func TestBadOrEmptyListReachesNoLog(t *testing.T) {
	r := newReplica(t)
	outcomes, err := r.GrantMany(t.Context(), append(slices.Repeat([]time.Duration{time.Hour}, 2000), lease.MinTTL-1, time.Hour))
	wantAccount(t, outcomes, err, "not applied: 2002 not applied")
	if !errors.Is(err, lease.ErrTTLOutOfRange) || !errors.Is(outcomes[2000].Err, lease.ErrTTLOutOfRange) || !strings.Contains(err.Error(), "index 2000") {
		t.Errorf("the error does not name the TTL at fault: %v", err)
	}
	outcomes, err = r.RevokeMany(t.Context(), nil)
	wantAccount(t, outcomes, err, "done: ")
	if r.log.Index() != 0 {
		t.Errorf("the log has %d entries", r.log.Index())
	}
}

func TestListPagesNewestFirstThroughChangesAndResumes(t *testing.T) {
	const n = 2*listPage + 1
	r := newReplica(t)
	r.grant(n, time.Hour)
	list := func(before lease.ID, each func(lease.ID) bool) (ids []lease.ID) {
		for l, err := range r.List(t.Context(), before) {
			if must(t, err); l.TTL != time.Hour || l.Remaining <= 0 {
				t.Fatalf("listed %+v", l)
			}
			if ids = append(ids, l.ID); !each(l.ID) {
				break
			}
		}
		return ids
	}
	got := list(0, func(id lease.ID) bool {
		if id == n { // Only the first page has been fetched.
			r.grant(1, time.Hour)
			must(t, r.Revoke(t.Context(), 1))
		}
		return true
	})
	if slices.Reverse(got); !slices.Equal(got, idRange(2, n-1)) {
		t.Errorf("listed %d leases, from %v to %v", len(got), got[0], got[len(got)-1])
	}
	if got := list(6, func(id lease.ID) bool { return id > 4 }); !slices.Equal(got, []lease.ID{5, 4}) {
		t.Errorf("from below 6 down to 4, listed %v", got)
	}
	if got := list(1, func(lease.ID) bool { return true }); got != nil {
		t.Errorf("below the first lease, listed %v", got)
	}
}

func TestCountsFollowLeasesThroughARestart(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		r := newReplica(t)
		want := func(counts Counts) {
			t.Helper()
			if got := r.service.Counts(); got != counts {
				t.Fatalf("the counts are %+v, want %+v", got, counts)
			}
		}
		r.grant(10, time.Second)
		r.grant(pageSize, time.Hour)
		time.Sleep(2 * time.Second)
		r.log.Commit()
		want(Counts{Total: pageSize + 10, Overdue: 10})

		must(t, r.Revoke(t.Context(), 1))
		r.apply(commandOf(kindReap, 1, 2, 3, 3, 11))
		want(Counts{Total: pageSize + 7, Overdue: 7, Reaped: 2, Revoked: 1})

		r.restart()
		want(Counts{Total: pageSize + 7, Unloaded: pageSize - 4, Reaped: 2, Revoked: 1})
		r.warmWholly()
		want(Counts{Total: pageSize + 7, Overdue: 7, Reaped: 2, Revoked: 1})
	})
}
