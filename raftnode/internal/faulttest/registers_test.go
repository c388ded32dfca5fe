package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/quorate/quorate/lease/kv"
)

var registerKeys = []string{"register/1", "register/2"}

// registers reads, writes and swaps a few keys, and checks that the history is
// linearizable. No value is written twice.
type registers struct {
	w *world

	mu sync.Mutex // Guards what follows.
	// clock orders the calls and returns, many of which share an instant of fake time.
	clock   int64
	history []porcupine.Operation
	// revisions has the revision at which each value was acknowledged or read.
	revisions map[string]uint64
	latest    string // The key that was last written.
}

// access is one operation on a register. An absent key has the empty value.
type access struct {
	key, value string
	write      bool
	// expected, if not nil, makes a write a compare-and-swap.
	expected *string
	// uncertain is a write of unknown outcome.
	uncertain bool
	through   string
	at        time.Duration
}

func (a access) String() string {
	verb := "read"
	switch {
	case a.expected != nil:
		verb = fmt.Sprintf("swapped %q for", *a.expected)
	case a.write:
		verb = "wrote"
	}
	if a.uncertain {
		verb = "perhaps " + verb
	}
	return fmt.Sprintf("at %v, %s %s %q", a.at, a.through, verb, a.value)
}

var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		a, _ := input.(access)
		if !a.write {
			return state == a.value, state
		}
		return a.expected == nil || state == *a.expected, a.value
	},
}

func newRegisters(w *world) *registers {
	return &registers{w: w, revisions: map[string]uint64{}, latest: registerKeys[0]}
}

func (r *registers) tick() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clock++
	return r.clock
}

// use makes one random call.
func (r *registers) use(ctx context.Context, random *rand.Rand) {
	name, p := r.w.anyProcess(random)
	key := pick(random, registerKeys...)
	switch random.IntN(5) {
	case 0, 1:
		_, _ = r.read(ctx, name, p, key)
	case 2:
		if entry, err := r.read(ctx, name, p, key); err == nil {
			r.write(ctx, p, access{key: key, through: name, expected: new(string(entry.Value))}, kv.IfRevision(entry.Revision))
		}
	default:
		r.write(ctx, p, access{key: key, through: name})
	}
}

func (r *registers) readLatest(ctx context.Context, name string, p process) {
	r.mu.Lock()
	key := r.latest
	r.mu.Unlock()
	_, _ = r.read(ctx, name, p, key)
}

// readAll reads every register on every member, all of which must answer.
func (r *registers) readAll() {
	ctx, cancel := context.WithTimeout(r.w.open, time.Minute)
	defer cancel()
	for _, name := range r.w.operator.members {
		for _, key := range registerKeys {
			if _, err := r.read(ctx, name, r.w.cluster.Node(name), key); err != nil {
				r.w.violation("with all mended, %s: %v", name, err)
			}
		}
	}
}

func (r *registers) read(ctx context.Context, name string, p process, key string) (kv.Entry, error) {
	began := r.tick()
	entry, err := p.KV().Get(ctx, key)
	if err != nil && !errors.Is(err, kv.ErrNotFound) {
		return entry, err
	}
	r.record(began, access{key: key, value: string(entry.Value), through: name}, entry.Revision)
	return entry, nil
}

func (r *registers) write(ctx context.Context, p process, a access, options ...kv.WriteOption) {
	began := r.tick()
	a.write, a.value = true, fmt.Sprint("v", began)
	revision, err := r.w.changes.put(ctx, p, a.key, a.value, options...)
	if a.uncertain = err != nil; r.w.mayHaveApplied(err) {
		r.record(began, a, revision)
	}
}

func (r *registers) record(began int64, a access, revision uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clock++
	a.at = time.Since(r.w.began)
	op := porcupine.Operation{Input: a, Call: began, Return: r.clock}
	if a.uncertain {
		op.Return = math.MaxInt64
	} else {
		if other, ok := r.revisions[a.value]; ok && other != revision {
			r.w.violation("%q is at revision %d, and was at %d", a.value, revision, other)
		}
		if r.revisions[a.value] = revision; a.write {
			r.latest = a.key
		}
	}
	r.history = append(r.history, op)
}

func (r *registers) check() {
	for _, key := range registerKeys {
		// A write of unknown outcome that nobody read is treated as lost. Keeping each such write
		// would double the linearizability search.
		history := slices.DeleteFunc(slices.Clone(r.history), func(op porcupine.Operation) bool {
			a, _ := op.Input.(access)
			return a.key != key || a.uncertain && r.revisions[a.value] == 0
		})
		if !porcupine.CheckOperations(registerModel, history) {
			r.w.violation("the history of %s is not linearizable", key)
			for _, op := range history {
				r.w.t.Logf("from %d to %d: %v", op.Call, op.Return, op.Input)
			}
		}
	}
}
