//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// verb is a kind of call on a key.
type verb string

const (
	verbRead  verb = "read"
	verbWrite verb = "write"
	verbSwap  verb = "swap"
)

// outcome is what a caller learned about its call.
type outcome string

const (
	outcomeDone     outcome = "done"
	outcomeConflict outcome = "conflict"
	outcomeUnknown  outcome = "unknown"
)

// result is the kind of an access, by which a history counts them.
type result struct {
	verb    verb
	outcome outcome
}

// access is one call on a key. An absent key has the empty value.
type access struct {
	result
	// server is the node that the caller was connected to.
	server string
	key    string
	// value is what was read, or was to be written.
	value string
	// expected is the value that a swap was to replace. The call names that value's revision, which
	// is equivalent, because no value is written twice.
	expected string
}

// registerModel is the specification of one key, whose value is its state.
var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (legal bool, next any) {
		switch a, _ := input.(access); {
		case a.verb == verbRead:
			return state == a.value, state
		case a.verb == verbSwap && state != a.expected:
			return a.outcome != outcomeDone, state
		default:
			return a.outcome != outcomeConflict, a.value
		}
	},
}

// history makes calls on keys, and records them for a check of linearizability. It is safe for
// concurrent use.
//
// A write of unknown outcome is recorded as a call that never returns. So it may take effect at any
// time after it began, or after every other call, which is the same as never. A write that is
// reported as not applied is left out, so the check fails if its value is ever read.
type history struct {
	t *testing.T
	// clock orders the calls and returns.
	clock atomic.Int64

	mu     sync.Mutex // Guards what follows.
	byKey  map[string][]porcupine.Operation
	counts map[result]int
	// readsAt counts the reads that each server has answered.
	readsAt map[string]int
}

func newHistory(t *testing.T) *history {
	return &history{t: t, byKey: map[string][]porcupine.Operation{}, counts: map[result]int{}, readsAt: map[string]int{}}
}

// pinnedClient is a client that talks to one server only.
type pinnedClient struct {
	server string
	keys   *kv.Manager
}

// read returns the zero entry for a key that is absent.
func (h *history) read(ctx context.Context, c pinnedClient, key string) (kv.Entry, error) {
	began := h.clock.Add(1)
	entry, err := c.keys.Get(ctx, key)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return kv.Entry{}, err
	}
	h.record(began, access{result: result{verbRead, outcomeDone}, server: c.server, key: key, value: string(entry.Value)})
	return entry, nil
}

func (h *history) write(ctx context.Context, c pinnedClient, key string) {
	h.put(ctx, c, access{result: result{verb: verbWrite}, key: key})
}

// swap writes the key if it is still as it was when old was read.
func (h *history) swap(ctx context.Context, c pinnedClient, key string, old kv.Entry) {
	h.put(ctx, c, access{result: result{verb: verbSwap}, key: key, expected: string(old.Value)}, kv.IfRevision(old.Revision))
}

func (h *history) put(ctx context.Context, c pinnedClient, a access, options ...kv.WriteOption) {
	began := h.clock.Add(1)
	a.server, a.value = c.server, fmt.Sprint("v", began)
	switch _, err := c.keys.Put(ctx, a.key, []byte(a.value), options...); {
	case err == nil:
		a.outcome = outcomeDone
	case errors.Is(err, raftnode.ErrOutcomeUnknown):
		a.outcome = outcomeUnknown
	case errors.Is(err, kv.ErrConflict):
		a.outcome = outcomeConflict
	case errors.Is(err, raftnode.ErrNotApplied):
		return
	default:
		h.t.Errorf("the error of a %s does not say whether it was applied: %v", a.verb, err)
		a.outcome = outcomeUnknown
	}
	h.record(began, a)
}

func (h *history) record(began int64, a access) {
	op := porcupine.Operation{Input: a, Call: began, Return: h.clock.Add(1)}
	if a.outcome == outcomeUnknown {
		op.Return = math.MaxInt64
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byKey[a.key] = append(h.byKey[a.key], op)
	h.counts[a.result]++
	if a.verb == verbRead {
		h.readsAt[a.server]++
	}
}

func (h *history) count(r result) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[r]
}

func (h *history) reads(server string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.readsAt[server]
}

func (h *history) keys() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.byKey))
}

// check requires that each key's history is linearizable. No call may be under way.
func (h *history) check() {
	h.t.Helper()
	h.t.Logf("calls: %v", h.counts)
	for _, key := range h.keys() {
		verdict := porcupine.CheckOperationsTimeout(registerModel, h.byKey[key], patience)
		if verdict == porcupine.Ok {
			continue
		}
		var calls strings.Builder
		for _, op := range h.byKey[key] {
			fmt.Fprintf(&calls, "from %d to %d: %+v\n", op.Call, op.Return, op.Input)
		}
		h.t.Fatalf("the history of %s was not found to be linearizable (%s):\n%s", key, verdict, &calls)
	}
}
