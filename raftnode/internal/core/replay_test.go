package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// play runs a seed's calls and faults, then ends the faults and checks what every replica has.
func play(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed)
	for range 1000 {
		switch h, dice := w.hosts[w.rand.IntN(len(w.hosts))], w.rand.IntN(1000); {
		case dice < 100:
			w.propose(h)
		case dice < 150:
			w.read(h)
		case dice < 165:
			w.step(h, core.Abandon{ID: h.lastID, Cause: context.Canceled})
		case dice < 168:
			w.call(h, func(id core.CallID) core.Event { return core.Resign{ID: id} }, nil)
		case dice < 174:
			w.isolated, w.lossy = rsm.Seat(w.rand.IntN(6)), w.rand.IntN(2) == 0
		case dice < 182:
			w.restart(h)
		}
		w.pass()
	}

	w.isolated, w.lossy = 0, false
	last := w.propose(w.hosts[0])
	// Commands that were pending can commit after the last one, so the replicas must also be level.
	behind := func(h *host) bool {
		return h.state.count(last) == 0 || h.state.applied.Index != w.hosts[0].state.applied.Index
	}
	for deadline := w.now.Add(20 * electionTimeout); slices.ContainsFunc(w.hosts, behind); w.pass() {
		if w.outcomes[last] != nil {
			last = w.propose(w.hosts[0]) // A snapshot has hidden its outcome.
		} else if w.now.After(deadline) {
			w.fail("a command has not reached every replica, long after the last fault")
		}
	}
	for i := 1; i <= w.commands; i++ {
		command := fmt.Sprint("command ", i)
		err, answered := w.outcomes[command]
		for _, h := range w.hosts {
			if n := h.state.count(command); n > 1 || n == 0 && answered && err == nil || n == 1 && errors.Is(err, rsm.ErrNotApplied) {
				w.fail("seat %d applied %q %d times, and its caller was told: %v", h.seat, command, n, err)
			}
		}
	}
	return w
}

func TestCommandsApplyOnceAndReadsAreLinearizableInAnyOrderOfEvents(t *testing.T) {
	reached := map[string]int{}
	for seed := range uint64(bubble.Size(100, 20)) {
		for path, n := range play(t, seed).reached {
			reached[path] += n
		}
	}
	for _, path := range []string{"trace.Elected", "trace.Resent", "trace.Overwritten", "snapshot", "read"} {
		if reached[path] == 0 {
			t.Errorf("no run reached %s", path)
		}
	}
	t.Log(reached)
}

func TestSameEventsGiveTheSameEffects(t *testing.T) {
	runs := map[string]bool{}
	for seed := range uint64(10) {
		first, second := play(t, seed).trace.Sum(nil), play(t, seed).trace.Sum(nil)
		if !bytes.Equal(first, second) {
			t.Errorf("seed %d gave two different runs", seed)
		}
		runs[string(first)] = true
	}
	if len(runs) != 10 {
		t.Errorf("ten seeds gave only %d different runs", len(runs))
	}
}
