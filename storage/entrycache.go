package storage

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
)

// entryCache holds the newest entries of the log, up to limit bytes. Those are usually the next to
// be sent to followers or applied.
type entryCache struct {
	entries     []*raftpb.Entry
	size, limit int64
}

// footprint is about how much memory an entry holds.
func footprint(e *raftpb.Entry) int64 { return int64(len(e.GetData())) + 128 }

func (c *entryCache) add(entries []*raftpb.Entry) {
	c.entries = append(c.entries, entries...)
	for _, e := range entries {
		c.size += footprint(e)
	}
	for c.size > c.limit {
		c.dropFirst()
	}
}

func (c *entryCache) dropFirst() {
	c.size -= footprint(c.entries[0])
	c.entries[0], c.entries = nil, c.entries[1:]
}

func (c *entryCache) dropThrough(index uint64) {
	for len(c.entries) > 0 && c.entries[0].GetIndex() <= index {
		c.dropFirst()
	}
}

func (c *entryCache) dropAfter(index uint64) {
	for n := len(c.entries) - 1; n >= 0 && c.entries[n].GetIndex() > index; n-- {
		c.size -= footprint(c.entries[n])
		c.entries[n], c.entries = nil, c.entries[:n]
	}
}

// slice returns the cached entries in [lo, hi), in a new slice. They are a suffix of that
// range.
func (c *entryCache) slice(lo, hi uint64) []*raftpb.Entry {
	if len(c.entries) == 0 || hi <= c.entries[0].GetIndex() {
		return nil
	}
	first := c.entries[0].GetIndex()
	return slices.Clone(c.entries[max(lo, first)-first : hi-first])
}
