package replica

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
)

func TestForgottenKeyIsOfUnknownOutcomeAndNeverAppliedTwice(t *testing.T) {
	state, cursor, runs := &rsmtest.State{}, &wire.Cursor{}, 0
	send := func(key string, sent, now time.Duration) error {
		tx := rsm.Begin(state)
		cursor.Time = int64(now)
		out, err := once(tx.Tx(rsm.Core), cursor, &command{key: []byte(key), keyTime: int64(sent)}, func() (outcome, error) {
			runs++
			return outcome{}, nil
		})
		must(t, errors.Join(err, tx.Flush(state)))
		return out.err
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

func TestCommandSentAgainAfterASnapshotIsNotAppliedOnceItsKeyIsForgotten(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		g := newGroupKeeping(t, three, Retention{Entries: 10, Bytes: 1 << 20, MaxBytes: 1 << 20})
		g.filter(func(_, to rsm.Seat, _ *wire.Frame) int { return unless(to == 2) })
		failed := make(chan error)
		go func() {
			_, err := g.members[2].send("add", "mine")
			failed <- err
		}()
		// Each entry moves the cluster clock by at most an election timeout.
		others := int(keyLifetime/time.Second) + 10
		for i := range others {
			time.Sleep(time.Second)
			_, err := g.members[1].send("add", strconv.Itoa(i))
			must(t, err)
		}
		g.filter(nil)
		if err := <-failed; !errors.Is(err, rsm.ErrOutcomeUnknown) {
			t.Errorf("the command gave %v", err)
		}
		g.members[2].wantCount(others + 1)
	})
}
