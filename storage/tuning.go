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

	"github.com/quorate/quorate/internal/rsm"
)

// MinMemory is the least that [Options.Memory] may be.
const MinMemory = 1 << 20

const defaultMemory = 128 << 20

// pebbleFormat cannot be lowered again, so raising it needs a new directoryFormat.
const pebbleFormat = pebble.FormatTableFormatV6

// budget is [Options.Memory], shared out. Each share is a ceiling: memtables
// start small and double as they fill, and caches hold only what was read.
type budget struct {
	entryCache, logMemtable, stateMemtable int64
	// stateCache covers the state's memtables too, which pebble charges to it.
	stateCache int64
}

// Writes stall when this many memtables are waiting for the disk. Pebble keeps
// one more, to use again.
const (
	logMemtables   = 3
	stateMemtables = 4
)

func newBudget(memory int64) budget {
	b := budget{
		entryCache:    min(memory/16, 64<<20),
		logMemtable:   min(memory/16, 32<<20),
		stateMemtable: min(memory/8, 128<<20),
	}
	b.stateCache = memory - b.entryCache - (logMemtables+1)*b.logMemtable
	return b
}

func commonOptions(disk *failStopFS, logger *slog.Logger) *pebble.Options {
	o := &pebble.Options{
		FS:                 disk,
		FormatMajorVersion: pebbleFormat,
		Logger:             pebbleLogger{logger, disk.fault},
		EventListener: &pebble.EventListener{
			// Left alone, pebble retries a failed job for ever, without a pause.
			BackgroundError: disk.fault.set,
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				disk.fault.set(damaged("file %q: %w", info.Path, info.Details))
			},
		},
		// A stall would stop the log or the applier, and with them the node.
		// Slower reads are the lesser harm.
		L0StopWritesThreshold: 1000,
		MaxManifestFileSize:   4 << 20,
	}
	// A cache shard costs a goroutine, and there may be many nodes in a process.
	o.Experimental.FileCacheShards = 1
	return o
}

// logOptions suits data that is written once, in order, and soon deleted.
func logOptions(disk *failStopFS, logger *slog.Logger, b budget) *pebble.Options {
	o := commonOptions(disk, logger)
	o.MemTableSize = uint64(b.logMemtable)
	o.MemTableStopWritesThreshold = logMemtables
	// The memtables use all of this. Entries read from the disk are read once.
	o.CacheSize = b.logMemtable
	o.Levels[0] = pebble.LevelOptions{
		BlockSize:   64 << 10,
		Compression: func() *sstable.CompressionProfile { return sstable.NoCompression },
	}
	o.TargetFileSizes[0] = 2 * b.logMemtable
	// Compacting only every 16 flushes lets truncation get to many entries
	// before they are copied. The price is that much dead space.
	o.L0CompactionThreshold = 32
	o.LBaseMaxBytes = 4 << 30
	o.Experimental.ReadSamplingMultiplier = -1
	// A truncation frees nothing until it is flushed, and the log may fall idle.
	o.FlushDelayDeleteRange = 10 * time.Second
	return o
}

// stateL0Threshold lets six flushes share a compaction, which rewrites whatever
// they overlap. The filters keep reads of the extra tables cheap.
const stateL0Threshold = 12

// stateOptions suits a stream of small writes, most of which read first.
func stateOptions(disk *failStopFS, logger *slog.Logger, b budget) *pebble.Options {
	o := commonOptions(disk, logger)
	o.DisableWAL = true
	o.MemTableSize = uint64(b.stateMemtable)
	o.MemTableStopWritesThreshold = stateMemtables
	o.CacheSize = b.stateCache
	o.Levels[0] = pebble.LevelOptions{
		FilterPolicy: bloom.FilterPolicy(10),
		// Pebble's "fastest" differs by processor; a format must not.
		Compression: func() *sstable.CompressionProfile { return sstable.SnappyCompression },
	}
	o.TargetFileSizes[0] = 4 << 20
	o.L0CompactionThreshold = stateL0Threshold
	// An ingestion that is queued as a memtable relies on the write-ahead log.
	o.Experimental.DisableIngestAsFlushable = func() bool { return true }
	o.EnsureDefaults()
	return o
}

// apart makes pebble end a table at either edge of each prefix.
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

// pebbleLogger passes pebble's messages on.
type pebbleLogger struct {
	logger *slog.Logger
	fault  *stickyError
}

func (l pebbleLogger) Infof(format string, args ...any) {
	l.logger.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

// Errorf is chatter too: an error that matters trips the latch.
func (l pebbleLogger) Errorf(format string, args ...any) { l.Infof(format, args...) }

// Fatalf is left with pebble's broken invariants, as it hears of no failed
// write. It returns, where pebble expects an exit: with the latch tripped,
// whatever pebble does next reaches neither the disk nor a caller.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.fault.set(damaged(format, args...))
}
