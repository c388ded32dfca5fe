package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
)

// Mirror is a copy, in memory, of the keys under a prefix. It follows their changes, and lists them
// again by itself if it has missed some. It always shows them as they were at one revision, which
// may be a little old. It is safe for concurrent use. The values that it returns must not be changed.
type Mirror struct {
	stop    context.CancelCauseFunc
	done    chan struct{}
	changed rsm.Signal // For a change to the entries or to err.
	moved   rsm.Signal // For a change to revision too.

	mu       sync.RWMutex // Guards the fields below.
	entries  map[string]Entry
	revision uint64
	err      error
}

// relistPause is how long a mirror waits before it tries again after a failure.
const relistPause = 250 * time.Millisecond

var errMirrorClosed = rsm.Errorf(rsm.ErrClosed, "the mirror is closed")

// Mirror lists the keys that start with prefix, and returns a copy that keeps itself up to date until
// it is closed. The context limits only that first listing.
func (m *Manager) Mirror(ctx context.Context, prefix string) (*Mirror, error) {
	mirror := &Mirror{done: make(chan struct{})}
	if err := mirror.list(ctx, m, prefix); err != nil {
		return nil, err
	}
	ctx, mirror.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	go func() {
		defer close(mirror.done)
		err := mirror.run(ctx, m, prefix)
		mirror.update(true, func() { mirror.err = fmt.Errorf("mirror %s: %w", kvproto.Quote(prefix), err) })
	}()
	return mirror, nil
}

// run returns why the mirror cannot go on.
func (r *Mirror) run(ctx context.Context, m *Manager, prefix string) error {
	for gap := false; ; {
		var err error
		if gap {
			err = r.list(ctx, m, prefix)
		}
		if err == nil {
			err = r.follow(ctx, m, prefix)
			gap = errors.Is(err, ErrHistoryGone) || errors.Is(err, rsm.ErrNewEpoch)
		}
		if ctx.Err() != nil || errors.Is(err, rsm.ErrClosed) || errors.Is(err, rsm.ErrDenied) {
			return cmp.Or(context.Cause(ctx), err)
		}
		r.update(true, func() { r.err = err })
		rsm.Sleep(ctx, relistPause)
	}
}

func (r *Mirror) list(ctx context.Context, m *Manager, prefix string) error {
	page, err := m.listAll(ctx, prefix, nil)
	if err != nil {
		return err
	}
	entries := make(map[string]Entry, len(page.Entries))
	for _, e := range page.Entries {
		entries[e.Key] = e
	}
	r.update(true, func() { r.entries, r.revision, r.err = entries, page.Revision, nil })
	return nil
}

func (r *Mirror) follow(ctx context.Context, m *Manager, prefix string) (err error) {
	var u Update
	for u, err = range m.Watch(ctx, prefix, After(r.Revision())) {
		if err != nil {
			break
		}
		r.update(len(u.Events) > 0 || u.Interrupted != nil || r.Err() != nil, func() {
			for _, e := range u.Events {
				if e.Type == EventPut {
					r.entries[e.Key] = e.Entry
				} else {
					delete(r.entries, e.Key)
				}
			}
			r.revision, r.err = u.Revision, u.Interrupted
		})
	}
	return err
}

// update makes a change under the mutex. Visible says that it changes more than the revision.
func (r *Mirror) update(visible bool, change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	if r.moved.Notify(); visible {
		r.changed.Notify()
	}
}

// Get returns a key's entry, if there is one.
func (r *Mirror) Get(key string) (entry Entry, found bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	entry, found = r.entries[key]
	return entry, found
}

// Page returns every entry, in key order, and the revision at which they were so.
func (r *Mirror) Page() Page {
	r.mu.RLock()
	page := Page{Entries: slices.Collect(maps.Values(r.entries)), Revision: r.revision}
	r.mu.RUnlock()
	slices.SortFunc(page.Entries, func(a, b Entry) int { return cmp.Compare(a.Key, b.Key) })
	return page
}

// Revision returns the revision that the mirror shows.
func (r *Mirror) Revision() uint64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.revision
}

// Err returns nil while the mirror is following the changes, and otherwise why it is not. It keeps
// trying, and keeps its entries meanwhile. It gives up only once it, or its node or client, is closed,
// or it is denied a key.
func (r *Mirror) Err() error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.err
}

// Changed returns a channel that is closed when the entries or Err next change. Call it before
// reading them, so as to miss nothing.
func (r *Mirror) Changed() <-chan struct{} { return r.changed.Changed() }

// Done returns a channel that is closed once the mirror has given up.
func (r *Mirror) Done() <-chan struct{} { return r.done }

// Await waits until the mirror shows a revision or a later one, such as that of the caller's own
// write. For a write outside the prefix, that can take a second.
func (r *Mirror) Await(ctx context.Context, revision uint64) error {
	for moved := r.moved.Changed(); r.Revision() < revision; moved = r.moved.Changed() {
		select {
		case <-moved:
		case <-r.done:
			return r.Err()
		case <-ctx.Done():
			return fmt.Errorf("wait for revision %d, at %d: %w", revision, r.Revision(), errors.Join(context.Cause(ctx), r.Err()))
		}
	}
	return nil
}

// Close stops following the changes. The entries can still be read.
func (r *Mirror) Close() {
	r.stop(errMirrorClosed)
	<-r.done
}
