package storage

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/rsm"
)

// MinMemory is the least that [Options.Memory] may be.
const MinMemory = 1 << 20

const defaultMemory = 128 << 20

// pebbleFormat is the format of both databases. Pebble cannot downgrade a database, so raising
// it needs a new directoryFormat.
const pebbleFormat = pebble.FormatTableFormatV6

// budget divides [Options.Memory] among its uses. Each share is an upper limit: memtables
// start small and double as they fill, and caches hold only what was read.
type budget struct {
	entryCache, valueCache, keyFilters, logMemtable, stateMemtable int64
	// stateCache covers the state's memtables too, which pebble charges to it.
	stateCache int64
}

// Writes stall when this many memtables are waiting to be flushed. Pebble keeps one more for
// reuse.
const (
	logMemtables   = 3
	stateMemtables = 4
)

func newBudget(memory int64) budget {
	b := budget{
		entryCache:    min(memory/16, 64<<20),
		valueCache:    min(memory*3/16, 256<<20),
		keyFilters:    min(memory/32, 64<<20),
		logMemtable:   min(memory/16, 32<<20),
		stateMemtable: min(memory/8, 128<<20),
	}
	b.stateCache = memory - b.entryCache - b.valueCache - b.keyFilters - (logMemtables+1)*b.logMemtable
	return b
}

func commonOptions(disk *failStopFS, logger *slog.Logger) *pebble.Options {
	return &pebble.Options{
		FS:                 disk,
		FormatMajorVersion: pebbleFormat,
		Logger:             pebbleLogger{logger, disk.fault},
		EventListener: &pebble.EventListener{
			// A failed flush or compaction fails the whole Store. Otherwise pebble would retry it
			// for ever, with no delay.
			BackgroundError: disk.fault.set,
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				disk.fault.set(damaged("file %q: %w", info.Path, info.Details))
			},
		},
		// This threshold is high so that level 0 does not stall writes. A stall would block
		// appending to the log or applying it, and so the whole node. Slower reads from many
		// level-0 tables are the lesser harm.
		L0StopWritesThreshold: 1000,
		MaxManifestFileSize:   4 << 20,
	}
}

// logOptions returns pebble's options for the Raft log, whose data is written once, in order, and
// soon deleted.
func logOptions(disk *failStopFS, logger *slog.Logger, b budget) *pebble.Options {
	o := commonOptions(disk, logger)
	o.MemTableSize = uint64(b.logMemtable)
	o.MemTableStopWritesThreshold = logMemtables
	// Pebble charges memtables to the cache, and they use all of this size. Entries on the disk are
	// usually read only once, so they need no cache.
	o.CacheSize = b.logMemtable
	o.Levels[0] = pebble.LevelOptions{
		BlockSize:   64 << 10,
		Compression: func() *sstable.CompressionProfile { return sstable.NoCompression },
	}
	o.TargetFileSizes[0] = 2 * b.logMemtable
	// This compacts about every 16 flushes, so many entries are truncated before a compaction
	// would copy them. The cost is the disk space of that many tables. A compaction opens them all at
	// once, so it comes sooner if the process has few file descriptors.
	o.L0CompactionThreshold = min(32, 2*descriptors.OpenTables())
	o.LBaseMaxBytes = 4 << 30
	o.Experimental.ReadSamplingMultiplier = -1
	// Flush soon after a truncation of the log. It frees no disk space until it is flushed, and an
	// idle log would not fill its memtable.
	o.FlushDelayDeleteRange = 10 * time.Second
	return o
}

// stateL0Threshold is pebble's L0CompactionThreshold for the state. It makes one compaction cover
// six flushes, since each compaction rewrites all the tables that the flushed ones overlap. Bloom
// filters keep reads of the extra tables cheap.
const stateL0Threshold = 12

// stateOptions returns pebble's options for the state, which gets a stream of small writes, most of
// them after a read of the same key.
func stateOptions(disk *failStopFS, logger *slog.Logger, b budget) *pebble.Options {
	o := commonOptions(disk, logger)
	o.DisableWAL = true
	o.MemTableSize = uint64(b.stateMemtable)
	o.MemTableStopWritesThreshold = stateMemtables
	o.CacheSize = b.stateCache
	o.Levels[0] = pebble.LevelOptions{
		FilterPolicy: bloom.FilterPolicy(10),
		// Name the algorithm: pebble's "fastest" depends on the processor, and a stored format
		// must not.
		Compression: func() *sstable.CompressionProfile { return sstable.SnappyCompression },
	}
	o.TargetFileSizes[0] = 4 << 20
	o.L0CompactionThreshold = min(stateL0Threshold, 2*descriptors.OpenTables())
	// Pebble can queue an ingestion like a memtable, but that is durable only with a WAL, and
	// the state has none.
	o.Experimental.DisableIngestAsFlushable = func() bool { return true }
	o.EnsureDefaults()
	return o
}

// splitAtPrefixes makes pebble end a table at the start and at the end of each prefix's range.
func splitAtPrefixes(prefixes [][]byte) pebble.SpanPolicyFunc {
	var edges [][]byte
	for _, prefix := range prefixes {
		edges = append(edges, prefix, rsm.PrefixEnd(prefix))
	}
	slices.SortFunc(edges, bytes.Compare)
	return func(key []byte) (_ pebble.SpanPolicy, end []byte, _ error) {
		if i := slices.IndexFunc(edges, func(edge []byte) bool { return bytes.Compare(key, edge) < 0 }); i >= 0 {
			end = edges[i]
		}
		return pebble.SpanPolicy{}, end, nil
	}
}

// pebbleLogger sends pebble's messages to a logger, at the debug level.
type pebbleLogger struct {
	logger *slog.Logger
	fault  *stickyError
}

func (l pebbleLogger) Infof(format string, args ...any) {
	l.logger.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

// Errorf logs at the debug level too, since every error that matters is also reported by
// [Store.Err].
func (l pebbleLogger) Errorf(format string, args ...any) { l.Infof(format, args...) }

// Fatalf is called only for pebble's broken invariants, since failStopFS hides failed writes.
// Pebble expects it to exit, but it records a failure of the whole Store and returns. Whatever
// pebble does next then reaches neither the disk nor a caller.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.fault.set(damaged(format, args...))
}
