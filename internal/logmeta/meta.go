// Package logmeta is the part of a Raft log that needs no disk: the terms and sizes of its entries,
// and the rules that keep the log, the hard state and the applied state consistent. Package storage
// uses it for the real log, and the simulator for its model of one.
package logmeta

import (
	"fmt"
	"slices"
	"sort"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Meta holds the term and the size of every entry of the log, in about eight bytes an
// entry. The zero value describes an empty log.
type Meta struct {
	// The log starts after the entry at Base, whose term was BaseTerm.
	Base, BaseTerm uint64
	// ends[i] is the running total of sizes up to entry Base+1+i, and start is
	// what the total was at Base.
	start uint64
	ends  []uint64
	// runs has an element for each entry whose term differs from the previous entry's.
	runs []run
}

type run struct{ first, term uint64 }

// Last returns the index of the last entry, or Base if there is none.
func (m *Meta) Last() uint64 { return m.Base + uint64(len(m.ends)) }

// LastTerm returns the term of the entry at Last.
func (m *Meta) LastTerm() uint64 {
	term, _ := m.Term(m.Last())
	return term
}

// Term returns the term of an entry from Base to Last, or the error of [raft.Storage] for any other.
func (m *Meta) Term(index uint64) (uint64, error) {
	switch {
	case index < m.Base:
		return 0, raft.ErrCompacted
	case index > m.Last():
		return 0, raft.ErrUnavailable
	}
	if n := m.runsThrough(index); n > 0 {
		return m.runs[n-1].term, nil
	}
	return m.BaseTerm, nil
}

// runsThrough counts the runs (sequences of entries with the same term) that begin at or before
// index.
func (m *Meta) runsThrough(index uint64) int {
	return sort.Search(len(m.runs), func(i int) bool { return m.runs[i].first > index })
}

// total returns the running total of sizes at index, which is in [Base, Last].
func (m *Meta) total(index uint64) uint64 {
	if index == m.Base {
		return m.start
	}
	return m.ends[index-m.Base-1]
}

// CheckAppend checks that entries can be appended. It returns them without any at or before
// Base: those are committed, so they cannot differ from what was truncated.
func (m *Meta) CheckAppend(entries []*raftpb.Entry) ([]*raftpb.Entry, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	first := entries[0].GetIndex()
	if first == 0 || first > m.Last()+1 {
		return nil, fmt.Errorf("cannot append entry %d to a log that ends at %d", first, m.Last())
	}
	for i, e := range entries {
		if want := first + uint64(i); e.GetIndex() != want {
			return nil, fmt.Errorf("cannot append entry %d after entry %d", e.GetIndex(), want-1)
		}
	}
	if first <= m.Base {
		return entries[min(m.Base+1-first, uint64(len(entries))):], nil
	}
	return entries, nil
}

// Add records a new last entry.
func (m *Meta) Add(term uint64, size int) {
	if term != m.LastTerm() {
		m.runs = append(m.runs, run{m.Last() + 1, term})
	}
	m.ends = append(m.ends, m.total(m.Last())+uint64(size))
}

// DropAfter forgets the entries after index, which is in [Base, Last].
func (m *Meta) DropAfter(index uint64) {
	m.ends, m.runs = m.ends[:index-m.Base], m.runs[:m.runsThrough(index)]
}

// DropThrough forgets the entries up to index, which is in [Base, Last].
func (m *Meta) DropThrough(index uint64) {
	term, _ := m.Term(index)
	*m = Meta{
		Base: index, BaseTerm: term, start: m.total(index),
		ends: slices.Clone(m.ends[index-m.Base:]),
		runs: slices.Clone(m.runs[m.runsThrough(index):]),
	}
}

// Fit returns the largest end, at most hi, for which the entries in [lo, end) fit in size
// bytes. The range always has at least one entry.
func (m *Meta) Fit(lo, hi, size uint64) uint64 {
	before := m.total(lo - 1)
	n := sort.Search(int(hi-lo), func(i int) bool { return m.total(lo+uint64(i))-before > size })
	return lo + uint64(max(n, 1))
}

// Suffix returns the first index of the longest suffix of the log that has at most the given
// numbers of entries and bytes.
func (m *Meta) Suffix(entries int, bytes int64) uint64 {
	last := m.Last()
	n := sort.Search(max(0, min(entries, len(m.ends))), func(i int) bool {
		return int64(m.total(last)-m.total(last-uint64(i)-1)) > bytes
	})
	return last + 1 - uint64(n)
}

// matchesHistory reports whether the log is known to be consistent with a log whose last entry
// has the given index and term, up to the end of the shorter one. One leader writes all the
// entries of a term, so equal terms imply an equal prefix.
func (m *Meta) matchesHistory(index, term uint64) bool {
	own, err := m.Term(min(index, m.Last()))
	return err == nil && own == term
}

// Holds reports whether the log contains the given entry, or starts right after it. A log that
// does not hold the state's last applied entry is out of date, and must be reset.
func (m *Meta) Holds(index, term uint64) bool {
	own, err := m.Term(index)
	return err == nil && own == term
}

// TruncationPoint returns the index through which to drop entries, given the one that was asked for
// and the state's last applied entry. It returns Base if none may be dropped.
func (m *Meta) TruncationPoint(index, applied, appliedTerm uint64) uint64 {
	if !m.matchesHistory(applied, appliedTerm) {
		return m.Base
	}
	return max(m.Base, min(index, applied, m.Last()))
}
