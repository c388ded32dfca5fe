package apply

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

func TestForgottenKeyIsOfUnknownOutcomeAndNeverAppliedTwice(t *testing.T) {
	state, cursor, runs := &rsmtest.State{}, &wire.Cursor{}, 0
	table := &keyTable{limit: maxKeys}
	send := func(key string, sent, now time.Duration) error {
		tx := rsm.Begin(state)
		cursor.Time = int64(now)
		out, err := dedupe(tx.Tx(rsm.Core), cursor, table, &command{key: []byte(key), keyTime: int64(sent)}, func() (core.Outcome, error) {
			runs++
			return core.Outcome{}, nil
		})
		must(t, errors.Join(err, tx.Flush(state)))
		return out.Err
	}
	for i := range 10 {
		must(t, send(fmt.Sprint("old", i), time.Second, time.Second))
	}
	must(t, send("within its lifetime", keyLifetime, keyLifetime))
	must(t, send("old0", time.Second, keyLifetime))

	late := keyLifetime + time.Minute
	for i := range 5 {
		must(t, send(fmt.Sprint("new", i), late, late))
	}
	if err := send("old9", time.Second, late); !errors.Is(err, rsm.ErrOutcomeUnknown) || errors.Is(err, rsm.ErrNotApplied) {
		t.Fatalf("a forgotten key gave %v", err)
	}
	if runs != 16 || state.Len() != 2*6 {
		t.Fatalf("%d commands ran, and %d records are kept", runs, state.Len())
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// countingState counts the scans of a state, and the lookups of the keys' numbers.
type countingState struct {
	rsmtest.State
	reads int
}

func (s *countingState) Get(key []byte) ([]byte, bool, error) {
	if string(key[1:2]) == numberPrefix {
		s.reads++
	}
	return s.State.Get(key)
}

func (s *countingState) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	s.reads++
	return s.State.Scan(lower, upper, visit)
}

func TestFullTableReadsItsOldestKeysInBatches(t *testing.T) {
	state, cursor, table := &countingState{}, &wire.Cursor{Time: 1}, &keyTable{limit: 2 * readAhead}
	for i := range 5 * readAhead {
		tx := rsm.Begin(state)
		_, err := dedupe(tx.Tx(rsm.Core), cursor, table, &command{key: fmt.Append(nil, i)}, func() (core.Outcome, error) { return core.Outcome{}, nil })
		must(t, errors.Join(err, tx.Flush(state)))
	}
	if state.reads > 4 || state.Len() != 2*2*readAhead {
		t.Fatalf("forgetting %d keys took %d reads, and %d records are kept", 3*readAhead, state.reads, state.Len())
	}
}

func TestANewKeyAllocatesOnlyItsTwoRecords(t *testing.T) {
	own, cursor, table := rsm.Begin(&countingState{}).Tx(rsm.Core), &wire.Cursor{Time: 1}, &keyTable{limit: maxKeys}
	c, n := &command{key: make([]byte, 24), client: "client"}, uint64(0)
	allocations := testing.AllocsPerRun(1000, func() {
		n++
		binary.BigEndian.PutUint64(c.key, n)
		_, err := dedupe(own, cursor, table, c, func() (core.Outcome, error) { return core.Outcome{}, nil })
		must(t, err)
	})
	if allocations > 2 {
		t.Errorf("a command made %v allocations", allocations)
	}
}
