package main

import (
	"fmt"
	"maps"
	"slices"
)

// A target is what the subject's figure should be. The zero target asks nothing.
type target struct {
	bound bound
	ratio float64
	peer  string
}

type bound int

const (
	atLeast bound = iota + 1 // The subject's figure over the peer's is ratio or more.
	atMost                   // It is ratio or less.
	none                     // The subject's figure is zero.
)

// bestPeer stands for whichever peer did best in this run.
const bestPeer = "the best"

func (t target) String() string {
	switch t.bound {
	case atLeast:
		return fmt.Sprintf("≥ %g× %s", t.ratio, t.peer)
	case atMost:
		return fmt.Sprintf("≤ %g× %s", t.ratio, t.peer)
	case none:
		return "none"
	}
	return ""
}

// judge says how the target fares, given a figure for each system that ran.
func (t target) judge(figures map[string]float64) string {
	if t.bound == 0 {
		return ""
	}
	ours, ran := figures[subject]
	theirs, compared := t.yardstick(figures)
	switch {
	case !ran, !compared && t.bound != none:
		return "not judged"
	case t.bound == none && ours == 0,
		t.bound == atLeast && ours >= t.ratio*theirs,
		t.bound == atMost && ours <= t.ratio*theirs:
		return "met"
	}
	return "MISSED"
}

func (t target) yardstick(figures map[string]float64) (value float64, ok bool) {
	if t.peer != bestPeer {
		value, ok = figures[t.peer]
		return value, ok
	}
	peers := maps.Clone(figures)
	delete(peers, subject)
	delete(peers, secureSubject)
	sorted := slices.Sorted(maps.Values(peers))
	switch {
	case len(sorted) == 0:
		return 0, false
	case t.bound == atLeast:
		return sorted[len(sorted)-1], true
	}
	return sorted[0], true
}
