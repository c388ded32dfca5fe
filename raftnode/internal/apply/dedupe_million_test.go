//go:build !race

// This test has one goroutine, so the race detector would only slow it down.

package apply

import (
	"errors"
	"strconv"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

func TestKeyOutlastsAMillionNewerOnesAndIsThenNeverAppliedAgain(t *testing.T) {
	state, cursor, runs := &rsmtest.State{}, &wire.Cursor{Time: 1}, map[bool]int{}
	tx := rsm.Begin(state)
	table := &keyTable{limit: maxKeys}
	send := func(key string, sent int64) error {
		out, err := dedupe(tx.Tx(rsm.Core), cursor, table, &command{key: []byte(key), keyTime: sent}, func() (core.Outcome, error) {
			runs[key == "mine"]++
			return core.Outcome{}, nil
		})
		must(t, errors.Join(err, tx.Flush(state)))
		tx.Reset()
		return out.Err
	}
	must(t, send("mine", 1))
	for i := range maxKeys - 1 {
		cursor.Time++
		must(t, send(strconv.Itoa(i), cursor.GetTime()))
	}
	must(t, send("mine", 1))

	must(t, send("the millionth", cursor.GetTime()))
	if err := send("mine", 1); !errors.Is(err, rsm.ErrOutcomeUnknown) || errors.Is(err, rsm.ErrNotApplied) {
		t.Fatalf("an evicted key gave %v", err)
	}
	if runs[true] != 1 || runs[false] != maxKeys || state.Len() != 2*maxKeys {
		t.Fatalf("it ran %d times beside %d others, and %d records are kept", runs[true], runs[false], state.Len())
	}
}
