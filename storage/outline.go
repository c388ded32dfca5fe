package storage

import (
	"fmt"
	"slices"
	"sort"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// outline is the term and the size of every entry of the log, at eight bytes
// an entry. The zero value outlines a blank log.
type outline struct {
	// The log starts after the entry at base, whose term was baseTerm.
	base, baseTerm uint64
	// ends[i] is the running total of sizes up to entry base+1+i, and start is
	// what the total was at base.
	start uint64
	ends  []uint64
	// runs marks each entry whose term differs from the one before it.
	runs []run
}

type run struct{ first, term uint64 }

func (o *outline) last() uint64 { return o.base + uint64(len(o.ends)) }

func (o *outline) lastTerm() uint64 {
	if len(o.runs) == 0 {
		return o.baseTerm
	}
	return o.runs[len(o.runs)-1].term
}

func (o *outline) term(index uint64) (uint64, error) {
	switch {
	case index < o.base:
		return 0, raft.ErrCompacted
	case index > o.last():
		return 0, raft.ErrUnavailable
	}
	if n := o.runsThrough(index); n > 0 {
		return o.runs[n-1].term, nil
	}
	return o.baseTerm, nil
}

// runsThrough counts the runs that begin at or before index.
func (o *outline) runsThrough(index uint64) int {
	return sort.Search(len(o.runs), func(i int) bool { return o.runs[i].first > index })
}

// total returns the running total of sizes at index, which is in [base, last].
func (o *outline) total(index uint64) uint64 {
	if index == o.base {
		return o.start
	}
	return o.ends[index-o.base-1]
}

// admit checks that entries can be appended, and returns them without any that
// were truncated, which are committed and so cannot differ.
func (o *outline) admit(entries []*raftpb.Entry) ([]*raftpb.Entry, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	first := entries[0].GetIndex()
	if first == 0 || first > o.last()+1 {
		return nil, fmt.Errorf("cannot append entry %d to a log that ends at %d", first, o.last())
	}
	for i, e := range entries {
		if want := first + uint64(i); e.GetIndex() != want {
			return nil, fmt.Errorf("cannot append entry %d after entry %d", e.GetIndex(), want-1)
		}
	}
	if first <= o.base {
		return entries[min(o.base+1-first, uint64(len(entries))):], nil
	}
	return entries, nil
}

func (o *outline) add(term uint64, size int) {
	if term != o.lastTerm() {
		o.runs = append(o.runs, run{o.last() + 1, term})
	}
	o.ends = append(o.ends, o.total(o.last())+uint64(size))
}

// dropAfter forgets the entries after index, which is in [base, last].
func (o *outline) dropAfter(index uint64) {
	o.ends, o.runs = o.ends[:index-o.base], o.runs[:o.runsThrough(index)]
}

// dropThrough forgets the entries up to index, which is in [base, last].
func (o *outline) dropThrough(index uint64) {
	term, _ := o.term(index)
	*o = outline{
		base: index, baseTerm: term, start: o.total(index),
		ends: slices.Clone(o.ends[index-o.base:]),
		runs: slices.Clone(o.runs[o.runsThrough(index):]),
	}
}

// fit lowers hi until the entries in [lo, hi) fit in size, or only one is left.
func (o *outline) fit(lo, hi, size uint64) uint64 {
	before := o.total(lo - 1)
	n := sort.Search(int(hi-lo), func(i int) bool { return o.total(lo+uint64(i))-before > size })
	return lo + uint64(max(n, 1))
}

// suffix returns where the longest suffix within both limits begins.
func (o *outline) suffix(entries int, bytes int64) uint64 {
	last := o.last()
	n := sort.Search(max(0, min(entries, len(o.ends))), func(i int) bool {
		return int64(o.total(last)-o.total(last-uint64(i)-1)) > bytes
	})
	return last + 1 - uint64(n)
}

// leadsTo reports whether the log is known to agree, as far as both go, with
// the history that ends in the given entry. Entries of one term come from one
// leader, so a shared term means a shared past.
func (o *outline) leadsTo(index, term uint64) bool {
	own, err := o.term(min(index, o.last()))
	return err == nil && own == term
}

// checkReaches refuses a log that leaves a gap after a state.
func (o *outline) checkReaches(state Applied) error {
	if state.Index < o.base {
		return damaged("the state ends at entry %d, and the log begins only after entry %d", state.Index, o.base)
	}
	return nil
}

// holds reports whether the log goes on from a state. If not, it is out of date.
func (o *outline) holds(state Applied) bool {
	term, err := o.term(state.Index)
	return err == nil && term == state.Term
}
