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

// ownUnit in place of a peer makes the ratio a bound on the figure itself, such as a number of round trips.
const ownUnit = "its unit"

func (t target) String() string {
	of := "× " + t.peer
	if t.peer == ownUnit {
		of = ""
	}
	switch t.bound {
	case atLeast:
		return fmt.Sprintf("≥ %g%s", t.ratio, of)
	case atMost:
		return fmt.Sprintf("≤ %g%s", t.ratio, of)
	case none:
		return "none"
	}
	return ""
}

// The verdicts on a target that could be judged.
const (
	met    = "met"
	missed = "MISSED"
)

// judge says how the target fares, given a figure for each system that ran.
func (t target) judge(figures map[string]float64) string {
	if t.bound == 0 {
		return ""
	}
	ours, ran := figures[subject]
	peer, compared := t.referencePeer(figures)
	theirs := figures[peer]
	if t.peer == ownUnit {
		theirs, compared = 1, true
	}
	switch {
	case !ran, !compared && t.bound != none:
		return "not judged"
	case t.bound == none && ours == 0,
		t.bound == atLeast && ours >= t.ratio*theirs,
		t.bound == atMost && ours <= t.ratio*theirs:
		return met
	}
	return missed
}

// referencePeer names the system that the target is judged against: the best of the
// peer's variants, or of all peers.
func (t target) referencePeer(figures map[string]float64) (best string, ok bool) {
	for _, name := range slices.Sorted(maps.Keys(figures)) {
		wanted := name == t.peer || familyOf(name) == t.peer || t.peer == bestPeer && familyOf(name) != subject
		if wanted && (!ok || t.bound == atLeast && figures[name] > figures[best] || t.bound == atMost && figures[name] < figures[best]) {
			best, ok = name, true
		}
	}
	return best, ok
}
