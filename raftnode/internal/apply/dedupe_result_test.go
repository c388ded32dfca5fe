package apply

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// outcomes is a table of idempotency keys, in a cluster at some protocol.
type outcomes struct {
	t      *testing.T
	state  rsmtest.State
	cursor wire.Cursor
	runs   int
}

func newOutcomes(t *testing.T, protocol uint32) *outcomes {
	o := &outcomes{t: t}
	must(t, o.state.Set(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), rsm.Encode(&wire.Versions{Protocol: protocol})))
	return o
}

// send sends the command with the given number, whose outcome is first if it is applied.
func (o *outcomes) send(n int, first core.Outcome) core.Outcome {
	tx := rsm.Begin(&o.state)
	out, err := dedupe(tx.Tx(rsm.Core), &o.cursor, &keyTable{limit: maxKeys}, &command{key: []byte(strconv.Itoa(n))}, func() (core.Outcome, error) {
		o.runs++
		return first, nil
	})
	must(o.t, errors.Join(err, tx.Flush(&o.state)))
	return out
}

func (o *outcomes) bytes() (n int) {
	must(o.t, o.state.Scan(nil, []byte{0xff}, func(key, value []byte) bool {
		n += len(key) + len(value)
		return true
	}))
	return n
}

func TestOldestLargeResultsAreDroppedAndTheirCommandsNeverAppliedAgain(t *testing.T) {
	const sent, kept = 70, 64
	result := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, 1<<20) }
	o := newOutcomes(t, boundedProtocol)
	o.send(-1, core.Outcome{Result: []byte("small")})
	for n := range sent {
		o.send(n, core.Outcome{Result: result(n)})
	}
	if stored := o.bytes(); stored > maxResultBytes+sent*100 {
		t.Errorf("%d bytes are stored", stored)
	}
	for _, n := range []int{0, sent - kept - 1} {
		err := rsm.DecodeError(rsm.EncodeError(o.send(n, core.Outcome{}).Err))
		if !errors.Is(err, rsm.ErrResultDropped) || errors.Is(err, rsm.ErrNotApplied) || !strings.Contains(err.Error(), "was applied") {
			t.Errorf("the repeat of command %d got %v", n, err)
		}
	}
	for n, want := range map[int][]byte{-1: []byte("small"), sent - kept: result(sent - kept), sent - 1: result(sent - 1)} {
		if out := o.send(n, core.Outcome{}); out.Err != nil || !bytes.Equal(out.Result, want) {
			t.Errorf("the repeat of command %d got %d bytes, %v", n, len(out.Result), out.Err)
		}
	}
	if o.runs != sent+1 {
		t.Errorf("%d commands ran %d times", sent+1, o.runs)
	}

	o.cursor.Time = int64(2 * keyLifetime)
	for n := range sent {
		o.send(sent+n, core.Outcome{})
	}
	if stored := o.bytes(); stored > sent*100 || o.cursor.GetResultBytes() != 0 {
		t.Errorf("once their keys have expired, %d bytes are stored, and %d counted", stored, o.cursor.GetResultBytes())
	}
}

func TestRepeatOfALongRejectionKeepsItsCode(t *testing.T) {
	o, rejection := newOutcomes(t, boundedProtocol), &rsm.Rejection{Code: "full", Message: strings.Repeat("é", 1<<19)}
	o.send(0, core.Outcome{Err: rsm.Reject(rejection)})
	err := o.send(0, core.Outcome{}).Err
	if !errors.Is(err, rejection) || !errors.Is(err, rsm.ErrNotApplied) || !strings.Contains(err.Error(), "dropped") || o.bytes() > 2<<10 {
		t.Errorf("%d bytes are stored, and the repeat got %.600v", o.bytes(), err)
	}
}

func TestOutcomesAreStoredWholeUntilTheProtocolIsRaised(t *testing.T) {
	o := newOutcomes(t, boundedProtocol-1)
	o.send(0, core.Outcome{Result: make([]byte, 4<<10)})
	o.send(1, core.Outcome{Err: rsm.Reject(errors.New(strings.Repeat("x", 4<<10)))})
	if o.state.Len() != 1+2*2 || o.bytes() < 8<<10 || o.cursor.GetLastResult() != 0 {
		t.Errorf("%d records have %d bytes, and the cursor is %v", o.state.Len(), o.bytes(), &o.cursor)
	}
}
