package leasesvc

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

// slowConn sleeps before each command and after it.
type slowConn struct {
	rsm.Conn
	delay      time.Duration
	repeatable []bool
}

func (c *slowConn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	c.repeatable = append(c.repeatable, command.Repeatable)
	time.Sleep(c.delay)
	defer time.Sleep(c.delay)
	return c.Conn.Propose(ctx, command)
}

func TestHolderCountsFromBeforeItsCall(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		conn := &slowConn{Conn: newReplica(t).log, delay: time.Second}
		m, start := NewManager(conn), time.Now()

		granted, err := m.Grant(t.Context(), 10*time.Second)
		must(t, err)
		want := lease.Lease{ID: 1, TTL: 10 * time.Second, Remaining: 10 * time.Second, Deadline: start.Add(9900 * time.Millisecond)}
		if granted != want {
			t.Errorf("Grant = %+v, want %+v", granted, want)
		}

		renewed, err := m.Renew(t.Context(), granted.ID)
		must(t, err)
		if want.Deadline = want.Deadline.Add(2 * time.Second); renewed != want {
			t.Errorf("Renew = %+v, want %+v", renewed, want)
		}

		_, err = m.Grant(t.Context(), time.Second)
		must(t, err)
		found, err := m.Lookup(t.Context(), granted.ID)
		must(t, err)
		if want := (lease.Lease{ID: 1, TTL: 10 * time.Second, Remaining: 8 * time.Second}); found != want {
			t.Errorf("Lookup = %+v, want %+v", found, want)
		}

		must(t, m.Revoke(t.Context(), granted.ID))
		if !slices.Equal(conn.repeatable, []bool{false, true, false, false}) {
			t.Errorf("only the renewal should be repeatable: %v", conn.repeatable)
		}
	})
}

func TestTTLIsRoundedUpAndKeptInRange(t *testing.T) {
	r := newReplica(t)
	for _, ttl := range []time.Duration{math.MinInt64, 0, lease.MinTTL - 1, lease.MaxTTL + 1, math.MaxInt64} {
		_, err := r.Grant(t.Context(), ttl)
		if !errors.Is(err, lease.ErrTTLOutOfRange) || !errors.Is(err, rsm.ErrLimit) || !errors.Is(err, rsm.ErrNotApplied) {
			t.Errorf("Grant(%v): %v", ttl, err)
		}
	}
	if r.log.Index() != 0 {
		t.Error("a TTL out of range reached the log")
	}
	for ttl, want := range map[time.Duration]time.Duration{lease.MinTTL: lease.MinTTL, lease.MinTTL + 1: lease.MinTTL + time.Millisecond, lease.MaxTTL: lease.MaxTTL} {
		if l, err := r.Grant(t.Context(), ttl); err != nil || l.TTL != want {
			t.Errorf("Grant(%v) = %+v, %v", ttl, l, err)
		}
	}
}

func TestNotFoundSaysWhetherUnknownOrEnded(t *testing.T) {
	r := newReplica(t)
	must(t, r.Revoke(t.Context(), r.grant(1, time.Hour)))
	r.restart()
	for id, want := range map[lease.ID]string{0: "lease 0: the lease is unknown", 1: "lease 1: the lease has ended", 2: "lease 2: the lease is unknown"} {
		_, renew := r.Renew(t.Context(), id)
		_, lookup := r.Lookup(t.Context(), id)
		revoke := r.Revoke(t.Context(), id)
		for _, err := range []error{renew, lookup, revoke, r.attach(id, "ref")} {
			if !errors.Is(err, lease.ErrNotFound) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if !errors.Is(renew, rsm.ErrNotApplied) || !errors.Is(revoke, rsm.ErrNotApplied) {
			t.Errorf("a failed write must say that it was not applied: %v; %v", renew, revoke)
		}
	}
	if id := r.grant(1, time.Hour); id != 2 {
		t.Errorf("the next lease has ID %v: IDs must not be used again", id)
	}
}

func TestIDIsAStringInJSON(t *testing.T) {
	ids := []lease.ID{0, 7, math.MaxUint64}
	text, err := json.Marshal(ids)
	must(t, err)
	if string(text) != `["","7","18446744073709551615"]` {
		t.Errorf("got %s", text)
	}
	back := []lease.ID{1, 1, 1}
	if err := json.Unmarshal(text, &back); err != nil || !slices.Equal(back, ids) {
		t.Errorf("read back %v, %v", back, err)
	}
	for _, bad := range []string{"", "-1", "0x10", "seven", "18446744073709551616"} {
		if _, err := lease.ParseID(bad); !errors.Is(err, rsm.ErrInvalid) {
			t.Errorf("ParseID(%q): %v", bad, err)
		}
	}
}
