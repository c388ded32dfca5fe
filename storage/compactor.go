package storage

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// After acting on slow reads, the compactor ignores them for minRest, plus restFactor times as
	// long as it took. That bounds its cost under a load that keeps making tombstones.
	minRest    = 250 * time.Millisecond
	restFactor = 4

	// Deletions are flushed within reclaimInterval if there are manyDeletions or a range among them,
	// and otherwise after fewDeletionsDelay.
	reclaimInterval   = 10 * time.Second
	manyDeletions     = 1024
	fewDeletionsDelay = 10 * time.Minute

	// maxProbedKeys is how many keys of a span are read, to see whether reading it is still slow.
	maxProbedKeys = 4096
	// One in this many calls of [State.Get] that find nothing is measured.
	missesPerSample = 32
)

// compactor removes the state's tombstones and old versions where they slow reads or hold much disk
// space. Pebble flushes and compacts mainly to keep up with writes, so it would leave them for as long
// as few writes come. Nothing that the compactor does changes what a read returns.
//
// It has one goroutine, which is stopped before the database is closed. Its flushes and compactions
// are paced like any other, unless reads are very slow. A read-only state has a nil compactor.
type compactor struct {
	db    *pebble.DB
	fault *stickyError
	pacer *pacer
	// minBytes is the least space that is worth a compaction.
	minBytes uint64

	cancel  context.CancelFunc
	stopped chan struct{}
	// These wake the goroutine.
	slowed, deleted chan struct{}

	// deletions counts those that the compactor has yet to flush.
	deletions atomic.Int64
	misses    atomic.Uint64

	mu   sync.Mutex // Guards slow.
	slow slowReads
}

func startCompactor(db *pebble.DB, fault *stickyError, p *pacer) *compactor {
	ctx, cancel := context.WithCancel(context.Background())
	c := &compactor{
		db: db, fault: fault, pacer: p, minBytes: uint64(p.budget.stateMemtable / 16),
		cancel: cancel, stopped: make(chan struct{}), slowed: make(chan struct{}, 1), deleted: make(chan struct{}, 1),
	}
	go func() {
		defer close(c.stopped)
		if err := c.run(ctx); ctx.Err() == nil {
			fault.set(err)
		}
	}()
	return c
}

// stop ends the goroutine. It does not wait for a flush or a compaction that has begun.
func (c *compactor) stop() {
	if c != nil {
		c.cancel()
		<-c.stopped
	}
}

// noteRead records that a read of s was slow.
func (c *compactor) noteRead(s span, cost readCost) {
	if c == nil {
		return
	}
	if cost.skipped() >= skippedPerRound {
		c.pacer.hurry()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slow.add(s, cost.skipped()) {
		rsm.Poke(c.slowed)
	}
}

// samplesMiss reports whether to measure a lookup that has found nothing.
func (c *compactor) samplesMiss() bool { return c != nil && c.misses.Add(1)%missesPerSample == 0 }

// noteDeletions records a commit's deletions, of which a range counts as manyDeletions.
func (c *compactor) noteDeletions(n int64) {
	if c != nil && n > 0 && c.deletions.Add(n) == n {
		rsm.Poke(c.deleted)
	}
}

func (c *compactor) run(ctx context.Context) (err error) {
	// The first look at the tables finds what the previous process left. No timer runs while there is
	// nothing to do.
	reclaim := time.After(reclaimInterval)
	var rested <-chan time.Time
	var deletedAt time.Time // When the first of the counted deletions was seen.
	for slowed := c.slowed; err == nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-c.fault.failed:
			return nil
		case <-slowed:
			began := time.Now()
			err = c.speedUpReads(ctx)
			slowed, rested = nil, time.After(minRest+restFactor*time.Since(began))
		case <-rested:
			slowed = c.slowed
		case <-c.deleted:
			if deletedAt = time.Now(); reclaim == nil {
				reclaim = time.After(reclaimInterval)
			}
		case <-reclaim:
			reclaim, err = c.reclaim(ctx, deletedAt)
		}
	}
	return err
}

// reclaim takes one step towards freeing the space of deleted keys. It returns a channel that says
// when to take the next, or nil if none is needed.
func (c *compactor) reclaim(ctx context.Context, deletedAt time.Time) (<-chan time.Time, error) {
	if n := c.deletions.Load(); n >= manyDeletions || n > 0 && time.Since(deletedAt) >= fewDeletionsDelay {
		c.deletions.Store(0)
		if err := awaitFlush(ctx, c.db, c.fault); err != nil {
			return nil, err
		}
	}
	tables, err := c.tables()
	if err != nil {
		return nil, err
	}
	if s, found := mostDeleted(tables, c.minBytes); found {
		err := c.compact(ctx, s)
		return time.After(minRest), err
	}
	// Pebble counts a table's entries in the background, soon after it has written or opened it.
	if c.deletions.Load() > 0 || slices.ContainsFunc(tables, func(t tableSummary) bool { return t.entries == 0 }) {
		return time.After(reclaimInterval), nil
	}
	return nil, nil
}

// tables describes the state's tables, level by level.
func (c *compactor) tables() (all []tableSummary, _ error) {
	levels, err := c.db.SSTables()
	for level, tables := range levels {
		for _, info := range tables {
			stats := info.TableStats
			t := tableSummary{
				span: spanOf(info.Smallest.UserKey).union(spanOf(info.Largest.UserKey)), level: level, sequence: uint64(info.LargestSeqNum),
				size: info.Size, entries: stats.NumEntries, deletions: stats.NumDeletions,
				deletedBelow: stats.PointDeletionsBytesEstimate + stats.RangeDeletionsBytesEstimate,
			}
			if info.Largest.IsExclusiveSentinel() {
				t.upper = string(info.Largest.UserKey)
			}
			if level == 0 && t.deletions > 0 && err == nil {
				t.deletesRanges, err = c.deletesRanges(info)
			}
			all = append(all, t)
		}
	}
	return all, err
}

func (c *compactor) deletesRanges(table pebble.SSTableInfo) (bool, error) {
	// Reading a table's properties opens it, so ask about as few tables as possible.
	first := spanOf(table.Smallest.UserKey)
	levels, err := c.db.SSTables(pebble.WithProperties(), pebble.WithKeyRangeFilter([]byte(first.lower), []byte(first.upper)))
	return err == nil && slices.ContainsFunc(levels[0], func(t pebble.SSTableInfo) bool {
		return t.FileNum == table.FileNum && t.Properties.NumRangeDeletions > 0
	}), err
}

func (c *compactor) compact(ctx context.Context, s span) error {
	// In parts, so that the compactions that keep up with writes can run between them.
	return c.db.Compact(ctx, []byte(s.lower), []byte(s.upper), true)
}

// speedUpReads flushes, which drops the memtables' old versions, and then compacts each span that is
// still slow to read.
func (c *compactor) speedUpReads(ctx context.Context) error {
	c.mu.Lock()
	slow := c.slow
	if slow.skipped < skippedPerRound {
		c.mu.Unlock()
		return nil
	}
	c.slow = slowReads{}
	c.mu.Unlock()

	if err := awaitFlush(ctx, c.db, c.fault); err != nil {
		return err
	}
	for _, s := range slow.spans {
		if err := c.speedUp(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (c *compactor) speedUp(ctx context.Context, s span) error {
	// A span with too many keys to read is taken to be slow still.
	if cost, err := c.costOnDisk(s); err != nil || !cost.isSlow() && cost.found < maxProbedKeys {
		return err
	}
	if err := c.compact(ctx, s); err != nil {
		return err
	}
	if cost, err := c.costOnDisk(s); err != nil || !cost.isSlow() {
		return err
	}
	// Pebble moves a table that no other overlaps to a lower level as it is, tombstones included. To have
	// it rewritten, add a table that does overlap it, by deleting the span's range keys. Those are apart
	// from ordinary keys, and the state has none.
	if err := c.db.RangeKeyDelete([]byte(s.lower), []byte(s.upper), pebble.NoSync); err != nil {
		return err
	}
	return c.compact(ctx, s)
}

// costOnDisk measures a scan of s that leaves out the memtables.
func (c *compactor) costOnDisk(s span) (cost readCost, _ error) {
	it, err := c.db.NewIter(&pebble.IterOptions{LowerBound: []byte(s.lower), UpperBound: []byte(s.upper), OnlyReadGuaranteedDurable: true})
	if err != nil {
		return cost, err
	}
	for more := it.First(); more && cost.found < maxProbedKeys; more = it.Next() {
		cost.found++
	}
	cost.stepped = stepped(it)
	return cost, it.Close()
}

// stepped returns how many keys, tombstones and old versions the iterator has stepped over.
func stepped(it *pebble.Iterator) uint64 { return it.Stats().InternalStats.PointCount }
