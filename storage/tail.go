package storage

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
)

// tail is the last entries of the log, as many as fit in limit. They are what
// followers and the applier ask for next.
type tail struct {
	entries     []*raftpb.Entry
	size, limit int64
}

// footprint is about how much memory an entry holds.
func footprint(e *raftpb.Entry) int64 { return int64(len(e.GetData())) + 128 }

func (t *tail) add(entries []*raftpb.Entry) {
	t.entries = append(t.entries, entries...)
	for _, e := range entries {
		t.size += footprint(e)
	}
	for t.size > t.limit {
		t.dropFirst()
	}
}

func (t *tail) dropFirst() {
	t.size -= footprint(t.entries[0])
	t.entries[0], t.entries = nil, t.entries[1:]
}

func (t *tail) dropThrough(index uint64) {
	for len(t.entries) > 0 && t.entries[0].GetIndex() <= index {
		t.dropFirst()
	}
}

func (t *tail) dropAfter(index uint64) {
	for n := len(t.entries) - 1; n >= 0 && t.entries[n].GetIndex() > index; n-- {
		t.size -= footprint(t.entries[n])
		t.entries[n], t.entries = nil, t.entries[:n]
	}
}

// slice returns those of the entries in [lo, hi) that it has, in a slice of
// their own. They are a suffix of that range.
func (t *tail) slice(lo, hi uint64) []*raftpb.Entry {
	if len(t.entries) == 0 || hi <= t.entries[0].GetIndex() {
		return nil
	}
	first := t.entries[0].GetIndex()
	return slices.Clone(t.entries[max(lo, first)-first : hi-first])
}
