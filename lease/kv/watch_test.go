package kv_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
)

// cursor reads a watch one update at a time. Between reads the watch is stalled.
type cursor struct {
	t    failer
	pull func() (kv.Update, error, bool)
}

// keeper is what these helpers need of a test, a benchmark or a rapid property.
type keeper interface {
	failer
	Cleanup(func())
}

func watchOn(t keeper, m *kv.Manager, prefix string, options ...kv.WatchOption) cursor {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	pull, stop := iter.Pull2(m.Watch(ctx, prefix, options...))
	t.Cleanup(func() { stop(); cancel() })
	return cursor{t, pull}
}

func (s *store) watch(t keeper, prefix string, options ...kv.WatchOption) cursor {
	return watchOn(t, s.Manager, prefix, options...)
}

func (c cursor) next() kv.Update {
	c.t.Helper()
	update, err, _ := c.pull()
	must(c.t, err)
	return update
}

func (c cursor) started() cursor {
	c.t.Helper()
	if u := c.next(); len(u.Events) > 0 || u.Interrupted != nil {
		c.t.Fatalf("the first update is %+v", u)
	}
	return c
}

// events returns those of the next update that has any.
func (c cursor) events() []kv.Event {
	c.t.Helper()
	for {
		if u := c.next(); len(u.Events) > 0 {
			return u.Events
		}
	}
}

// fails requires the watch to end with want, before any event.
func (c cursor) fails(want error) {
	c.t.Helper()
	for {
		u, err, _ := c.pull()
		if errors.Is(err, want) {
			return
		}
		if err != nil || len(u.Events) > 0 {
			c.t.Fatalf("got %d events and %v, want %v", len(u.Events), err, want)
		}
	}
}

// flood writes more than a node keeps in memory for its watchers.
func (s *store) flood(key string) {
	for range 10 {
		s.put(key, make([]byte, kv.MaxValueBytes), 0)
	}
}

// reload has the same service load the state again, as after a snapshot.
func (s *store) reload() {
	must(s.t, s.log.Restart(map[rsm.ServiceID]rsm.Service{rsm.KV: s.service}))
}

func byKey(entries []kv.Entry) map[string]kv.Entry {
	m := map[string]kv.Entry{}
	for _, e := range entries {
		m[e.Key] = e
	}
	return m
}

func TestWatchAfterAPagedListingHasWhatThePagesMissed(t *testing.T) {
	s := newStore(t)
	for _, key := range []string{"b", "c", "d"} {
		s.put(key, nil, 0)
	}
	var listed []string
	var revision uint64
	for page, err := range s.Pages(t.Context(), "", kv.PageSize(2)) {
		must(t, err)
		if listed == nil {
			s.put("a", nil, 0)
		}
		listed, revision = append(listed, strings.Join(slices.Sorted(maps.Keys(byKey(page.Entries))), "")), page.Revision
	}
	if e := s.watch(t, "", kv.After(revision)).events()[0]; e.Key != "a" || !slices.Equal(listed, []string{"bc", "d"}) {
		t.Errorf("the pages are %q, and the first event is %+v", listed, e)
	}
}

// brittleConn breaks its first stream after some messages.
type brittleConn struct {
	rsm.Conn
	messages int
}

func (c *brittleConn) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for message, err := range c.Conn.Watch(ctx, watch) {
			if c.messages--; c.messages == -1 {
				message, err = nil, rsm.ErrInterrupted
			}
			if !yield(message, err) || err != nil {
				return
			}
		}
	}
}

func TestRevisionArrivesWholeWhenTheStreamBreaksInItsMiddle(t *testing.T) {
	const keys = 3000
	s := newStore(t)
	id := s.grant(time.Hour)
	for i := range keys {
		s.put(fmt.Sprintf("k/%04d", i), nil, id)
	}
	w := watchOn(t, kvsvc.NewManager(&brittleConn{s.log, 2}), "k/").started()
	must(t, s.leases.Revoke(t.Context(), id))

	if u := w.next(); u.Interrupted == nil || len(u.Events) > 0 {
		t.Fatalf("got %d events and %v, want word of the interruption", len(u.Events), u.Interrupted)
	}
	events := w.events()
	if len(events) != keys {
		t.Fatalf("got %d events, want %d", len(events), keys)
	}
	for i, e := range events {
		if e.Type != kv.EventDelete || e.Key != fmt.Sprintf("k/%04d", i) || e.Lease != id {
			t.Fatalf("event %d is %+v", i, e)
		}
	}
}

func TestRevisionLargerThanTheRecentChangesReachesAWatcherThatKeepsUp(t *testing.T) {
	const keys = 2200
	s := newStore(t)
	id := s.grant(time.Hour)
	for i := range keys {
		s.put(fmt.Sprintf("%0*d", kv.MaxKeyBytes, i), nil, id)
	}
	w := s.watch(t, "").started()
	must(t, s.leases.Revoke(t.Context(), id))
	if got := len(w.events()); got != keys {
		t.Errorf("got %d events, want %d", got, keys)
	}
}

func TestWatchPastTheHistoryFails(t *testing.T) {
	s := newStore(t)
	s.put("k", nil, 0)
	first := s.revision(t, "k")
	s.flood("other")
	must(t, s.TrimHistory(t.Context(), first+1))
	s.watch(t, "k", kv.After(first)).fails(kv.ErrHistoryGone)
	s.watch(t, "k", kv.After(s.revision(t, "other")+1)).fails(kv.ErrHistoryGone)
	s.watch(t, strings.Repeat("k", kv.MaxKeyBytes+1)).fails(rsm.ErrLimit)
}

func TestWithNoHistoryAWatchResumesAfterARestartOnlyIfItMissedNothing(t *testing.T) {
	s := newStore(t)
	s.setProtocol(1)
	id := s.grant(time.Hour)
	s.put("k", nil, id)
	put := s.revision(t, "k")
	s.grant(time.Hour) // The log advances, and no key changes.
	s.restart()
	w := s.watch(t, "k", kv.After(put)).started()
	must(t, s.leases.Revoke(t.Context(), id))
	deleted := w.events()[0].Revision

	s.restart()
	s.watch(t, "k", kv.After(put)).fails(kv.ErrHistoryGone)
	s.watch(t, "k", kv.After(deleted)).started()
}

func TestWatchCannotSleepThroughALoadedState(t *testing.T) {
	s := newStore(t)
	service := s.service
	w := s.watch(t, "k").started()
	s.restart() // Another replica applies changes that the watcher's replica will get in a snapshot.
	s.put("k", nil, 0)
	s.service = service
	s.reload()
	if e := w.events(); len(e) != 1 || e[0].Key != "k" {
		t.Errorf("got %+v", e)
	}
}

func TestQuietPrefixOutlastsOtherKeysTraffic(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := newStore(t)
		w := s.watch(t, "quiet").started()
		s.flood("busy")
		progress := w.next()
		if want := (kv.Update{Revision: s.revision(t, "busy")}); !reflect.DeepEqual(progress, want) {
			t.Fatalf("got %+v, want %+v", progress, want)
		}
		s.put("quiet", nil, 0)
		for _, w := range []cursor{w, s.watch(t, "quiet", kv.After(progress.Revision))} {
			if e := w.events()[0]; e.Key != "quiet" {
				t.Errorf("got %+v", e)
			}
		}
	})
}

func heap() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestStalledWatchersHoldLittleAndGoOnFromTheHistory(t *testing.T) {
	s := newStore(t)
	must(t, s.SetRetention(t.Context(), kv.Retention{Bytes: 12 << 20}))
	before := heap()
	var stalled []cursor
	for range 100 {
		stalled = append(stalled, s.watch(t, "k").started())
	}
	s.flood("k")
	for want := range uint64(10) {
		if e := stalled[0].events()[0]; e.Version != want+1 || len(e.Value) != kv.MaxValueBytes {
			t.Fatalf("got version %d with %d bytes, want version %d", e.Version, len(e.Value), want+1)
		}
	}
	for range 9 {
		s.flood("k")
		s.trim(time.Now())
	}
	if grown := heap() - before; grown > 28<<20 { // The test's state is in memory, with its history.
		t.Errorf("after 100 MiB of puts the heap has grown by %d MiB", grown>>20)
	}
	for _, w := range stalled {
		w.fails(kv.ErrHistoryGone)
	}
}

func TestWatchEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	enough := errors.New("enough")
	var last error
	for _, last = range newStore(t).Watch(ctx, "") {
		cancel(enough)
	}
	if !errors.Is(last, context.Canceled) || !errors.Is(last, enough) {
		t.Errorf("got %v", last)
	}
}
