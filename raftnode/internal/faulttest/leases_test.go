package faulttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

const maxTTL = time.Second

// leases holds leases and renews them unreliably. It checks that each ends exactly once, and not
// early.
type leases struct {
	w *world

	mu   sync.Mutex // Guards byID.
	byID map[lease.ID]*life
}

// life is what is known of one lease.
type life struct {
	granted bool
	// promised is the latest deadline that its holder was given.
	promised time.Time
	// gone is when it was first found to be over.
	gone time.Time
	// revision is that at which its keys were deleted.
	revision uint64
}

func newLeases(w *world) *leases { return &leases{w: w, byID: map[lease.ID]*life{}} }

func (l *leases) update(id lease.ID, f func(*life)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byID[id] == nil {
		l.byID[id] = &life{}
	}
	f(l.byID[id])
}

func (l *leases) granted(id lease.ID, deadline time.Time) {
	l.update(id, func(life *life) {
		if life.granted {
			l.w.violation("lease %v was granted twice", id)
		}
		life.granted = true
	})
	l.promised(id, deadline)
}

func (l *leases) promised(id lease.ID, deadline time.Time) {
	l.update(id, func(life *life) {
		if deadline.After(life.promised) {
			life.promised = deadline
		}
	})
}

// ended notes that a lease is over, and the revision of its end if that is known.
func (l *leases) ended(id lease.ID, revision uint64) {
	l.update(id, func(life *life) {
		if life.gone.IsZero() {
			life.gone = time.Now()
		}
		if min(revision, life.revision) != 0 && revision != life.revision {
			l.w.violation("lease %v ended twice, at revisions %d and %d", id, life.revision, revision)
		}
		life.revision = max(life.revision, revision)
	})
}

// hold grants a lease, attaches something to it, and renews it a few times, often at the last
// moment. Then it lets the lease expire.
func (l *leases) hold(ctx context.Context, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, p := l.w.anyProcess(random)
	held, err := p.Leases().Grant(ctx, pick(random, 150*ms, 400*ms, maxTTL))
	if l.w.mayHaveApplied(err); err != nil {
		return
	}
	id := held.ID
	l.granted(id, held.Deadline)
	if random.IntN(2) == 0 {
		_, err = l.w.changes.put(ctx, p, "held/"+id.String(), "held", kv.WithLease(id))
	} else {
		err = l.w.ledger.proposeThrough(ctx, p, "attach "+id.String())
	}
	for range random.IntN(4) {
		if errors.Is(err, lease.ErrNotFound) || !sleep(ctx, time.Until(held.Deadline)+2*ms-upTo(random, pick(random, 8*ms, held.TTL))) {
			break
		}
		_, p = l.w.anyProcess(random)
		var renewed lease.Lease
		if renewed, err = p.Leases().Renew(ctx, id); err == nil {
			held = renewed
			l.promised(id, held.Deadline)
		} else {
			l.w.mayHaveApplied(err)
		}
	}
	if errors.Is(err, lease.ErrNotFound) {
		l.ended(id, 0)
	}
}

// awaitExpiry checks that a healthy cluster soon ends the leases, which nobody
// renews any more, and deletes their keys.
func (l *leases) awaitExpiry() {
	node := l.w.cluster.Node(l.w.operator.members[0])
	for deadline := time.Now().Add(maxTTL + time.Second); node.Status().Leases > 0; time.Sleep(20 * ms) {
		if time.Now().After(deadline) {
			l.w.violation("%d leases are left, a second after the last should have ended", node.Status().Leases)
			return
		}
	}
	entries, err := node.KV().List(l.w.open, "", kv.Stale())
	if err != nil {
		l.w.violation("list the keys: %v", err)
	}
	for _, entry := range entries {
		if entry.Lease != 0 {
			l.w.violation("%s has outlived lease %v", entry.Key, entry.Lease)
		}
	}
}

func (l *leases) check() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, life := range l.byID {
		if !life.gone.IsZero() && life.gone.Before(life.promised) {
			l.w.violation("lease %v was over at %v, and was promised until %v", id, life.gone.Sub(l.w.began), life.promised.Sub(l.w.began))
		}
	}
}
