package kv_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
)

func (s *store) revision(t *testing.T, key string) uint64 {
	t.Helper()
	e, err := s.Get(t.Context(), key)
	if !errors.Is(err, kv.ErrNotFound) {
		must(t, err)
	}
	return e.Revision
}

func TestWriteAppliesOnlyIfItsConditionHolds(t *testing.T) {
	// The keys "k" and "lock" are put at revisions 1 and 2.
	standing := kv.WithFence(kv.Fence{Key: "lock", Token: 2})
	for name, c := range map[string]struct {
		key         string
		options     []kv.WriteOption
		put, delete error
	}{
		"same revision":      {"k", []kv.WriteOption{kv.IfRevision(1)}, nil, nil},
		"other revision":     {"k", []kv.WriteOption{kv.IfRevision(2)}, kv.ErrConflict, kv.ErrConflict},
		"revision of no key": {"x", []kv.WriteOption{kv.IfRevision(1)}, kv.ErrConflict, kv.ErrNotFound},
		"absent":             {"x", []kv.WriteOption{kv.IfAbsent()}, nil, kv.ErrNotFound},
		"not absent":         {"k", []kv.WriteOption{kv.IfAbsent()}, kv.ErrConflict, kv.ErrConflict},
		"fence stands":       {"k", []kv.WriteOption{standing}, nil, nil},
		"older token":        {"k", []kv.WriteOption{kv.WithFence(kv.Fence{Key: "lock", Token: 1})}, kv.ErrFenced, kv.ErrFenced},
		"newer token":        {"k", []kv.WriteOption{kv.WithFence(kv.Fence{Key: "lock", Token: 3})}, kv.ErrFenced, kv.ErrFenced},
		"fence gone":         {"k", []kv.WriteOption{kv.WithFence(kv.Fence{Key: "x", Token: 2}), kv.IfAbsent()}, kv.ErrFenced, kv.ErrFenced},
		"zero fence":         {"k", []kv.WriteOption{kv.WithFence(kv.Fence{})}, rsm.ErrInvalid, rsm.ErrInvalid},
		"zero token":         {"k", []kv.WriteOption{kv.WithFence(kv.Fence{Key: "x"})}, rsm.ErrInvalid, rsm.ErrInvalid},
		"fence and conflict": {"k", []kv.WriteOption{standing, kv.IfAbsent()}, kv.ErrConflict, kv.ErrConflict},
	} {
		for verb, want := range map[string]error{"put": c.put, "delete": c.delete} {
			s := newStore(t)
			s.put("k", nil, 0)
			s.put("lock", nil, 0)
			before := s.revision(t, c.key)
			var err error
			if verb == "put" {
				_, err = s.Put(t.Context(), c.key, nil, c.options...)
			} else {
				_, err = s.Delete(t.Context(), c.key, c.options...)
			}
			changed := s.revision(t, c.key) != before
			if !errors.Is(err, want) || changed != (want == nil) || err != nil && !errors.Is(err, rsm.ErrNotApplied) {
				t.Errorf("%s, %s: got %v, changed %t; want %v", name, verb, err, changed, want)
			}
		}
	}
}

func TestFenceFallsWithItsLease(t *testing.T) {
	s := newStore(t)
	id := s.grant(time.Hour)
	s.put("lock", nil, id)
	fence := kv.WithFence(kv.Fence{Key: "lock", Token: s.revision(t, "lock")})
	must(t, s.leases.Revoke(t.Context(), id))
	s.put("lock", nil, 0)
	if _, err := s.Put(t.Context(), "k", nil, fence); !errors.Is(err, kv.ErrFenced) || !strings.Contains(err.Error(), `"lock"`) {
		t.Errorf("got %v", err)
	}
}
