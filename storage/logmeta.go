package storage

import (
	"fmt"
	"slices"
	"sort"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// logMeta holds the term and the size of every entry of the log, in about eight bytes an
// entry. The zero value describes an empty log.
type logMeta struct {
	// The log starts after the entry at base, whose term was baseTerm.
	base, baseTerm uint64
	// ends[i] is the running total of sizes up to entry base+1+i, and start is
	// what the total was at base.
	start uint64
	ends  []uint64
	// runs has an element for each entry whose term differs from the previous entry's.
	runs []run
}

type run struct{ first, term uint64 }

func (m *logMeta) last() uint64 { return m.base + uint64(len(m.ends)) }

func (m *logMeta) lastTerm() uint64 {
	term, _ := m.term(m.last())
	return term
}

func (m *logMeta) term(index uint64) (uint64, error) {
	switch {
	case index < m.base:
		return 0, raft.ErrCompacted
	case index > m.last():
		return 0, raft.ErrUnavailable
	}
	if n := m.runsThrough(index); n > 0 {
		return m.runs[n-1].term, nil
	}
	return m.baseTerm, nil
}

// runsThrough counts the runs (sequences of entries with the same term) that begin at or before
// index.
func (m *logMeta) runsThrough(index uint64) int {
	return sort.Search(len(m.runs), func(i int) bool { return m.runs[i].first > index })
}

// total returns the running total of sizes at index, which is in [base, last].
func (m *logMeta) total(index uint64) uint64 {
	if index == m.base {
		return m.start
	}
	return m.ends[index-m.base-1]
}

// checkAppend checks that entries can be appended. It returns them without any at or before
// base: those are committed, so they cannot differ from what was truncated.
func (m *logMeta) checkAppend(entries []*raftpb.Entry) ([]*raftpb.Entry, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	first := entries[0].GetIndex()
	if first == 0 || first > m.last()+1 {
		return nil, fmt.Errorf("cannot append entry %d to a log that ends at %d", first, m.last())
	}
	for i, e := range entries {
		if want := first + uint64(i); e.GetIndex() != want {
			return nil, fmt.Errorf("cannot append entry %d after entry %d", e.GetIndex(), want-1)
		}
	}
	if first <= m.base {
		return entries[min(m.base+1-first, uint64(len(entries))):], nil
	}
	return entries, nil
}

func (m *logMeta) add(term uint64, size int) {
	if term != m.lastTerm() {
		m.runs = append(m.runs, run{m.last() + 1, term})
	}
	m.ends = append(m.ends, m.total(m.last())+uint64(size))
}

// dropAfter forgets the entries after index, which is in [base, last].
func (m *logMeta) dropAfter(index uint64) {
	m.ends, m.runs = m.ends[:index-m.base], m.runs[:m.runsThrough(index)]
}

// dropThrough forgets the entries up to index, which is in [base, last].
func (m *logMeta) dropThrough(index uint64) {
	term, _ := m.term(index)
	*m = logMeta{
		base: index, baseTerm: term, start: m.total(index),
		ends: slices.Clone(m.ends[index-m.base:]),
		runs: slices.Clone(m.runs[m.runsThrough(index):]),
	}
}

// fit returns the largest end, at most hi, for which the entries in [lo, end) fit in size
// bytes. The range always has at least one entry.
func (m *logMeta) fit(lo, hi, size uint64) uint64 {
	before := m.total(lo - 1)
	n := sort.Search(int(hi-lo), func(i int) bool { return m.total(lo+uint64(i))-before > size })
	return lo + uint64(max(n, 1))
}

// suffix returns the first index of the longest suffix of the log that has at most the given
// numbers of entries and bytes.
func (m *logMeta) suffix(entries int, bytes int64) uint64 {
	last := m.last()
	n := sort.Search(max(0, min(entries, len(m.ends))), func(i int) bool {
		return int64(m.total(last)-m.total(last-uint64(i)-1)) > bytes
	})
	return last + 1 - uint64(n)
}

// matchesHistory reports whether the log is known to be consistent with a log whose last entry
// has the given index and term, up to the end of the shorter one. One leader writes all the
// entries of a term, so equal terms imply an equal prefix.
func (m *logMeta) matchesHistory(index, term uint64) bool {
	own, err := m.term(min(index, m.last()))
	return err == nil && own == term
}

// holds reports whether the log contains the state's last applied entry, or starts right after
// it. If not, the log is out of date and must be reset.
func (m *logMeta) holds(state Applied) bool {
	term, err := m.term(state.Index)
	return err == nil && term == state.Term
}
