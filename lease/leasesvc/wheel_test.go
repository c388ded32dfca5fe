package leasesvc

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
)

const tickWidth = time.Duration(1) << tickBits

// anySpan draws durations of every magnitude, and favours the edges of slots.
var anySpan = rapid.Custom(func(t *rapid.T) time.Duration {
	unit := int64(1) << rapid.IntRange(0, 55).Draw(t, "magnitude")
	span := unit + rapid.Int64Range(0, unit).Draw(t, "part")
	return time.Duration(max(1, span+rapid.Int64Range(-1, 1).Draw(t, "nudge")))
})

// runWheel advances w as its owner would, and returns the IDs that are due.
func runWheel(w *wheel, now rsm.Time, deadlines map[lease.ID]rsm.Time) (due []lease.ID) {
	w.advance(now)
	for id, ok := w.pop(); ok; id, ok = w.pop() {
		if deadlines[id] <= now {
			due = append(due, id)
		} else {
			w.file(id, deadlines[id], 0)
		}
	}
	return due
}

func TestWheelAgreesWithASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w wheel
		w.advance(rsm.Time(anySpan.Draw(t, "start")))
		deadlines := map[lease.ID]rsm.Time{}
		var sorted []lease.ID // What the wheel should hold, soonest first.

		advance := func(t *rapid.T, now rsm.Time) {
			promised := w.next()
			if w.advance(now); (len(w.fired) > 0) != (promised <= now) {
				t.Fatalf("next said %d, and at %d %d piles have fired", promised, now, len(w.fired))
			}
			for _, id := range runWheel(&w, now, deadlines) {
				i := slices.Index(sorted, id)
				if i < 0 {
					t.Fatalf("lease %v came due twice", id)
				}
				sorted = slices.Delete(sorted, i, i+1)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"file": func(t *rapid.T) {
				id := lease.ID(len(deadlines) + 1)
				deadlines[id] = w.now.Add(anySpan.Draw(t, "ttl"))
				w.file(id, deadlines[id], 0)
				sorted = append(sorted, id)
				slices.SortFunc(sorted, func(a, b lease.ID) int { return cmp.Compare(deadlines[a], deadlines[b]) })
			},
			"leap": func(t *rapid.T) { advance(t, w.now.Add(anySpan.Draw(t, "leap")/16)) },
			"go to the next firing": func(t *rapid.T) {
				if len(sorted) > 0 {
					advance(t, w.next())
				}
			},
			"fire early": func(t *rapid.T) {
				w.fireEarly(rapid.IntRange(0, wheelSlots-1).Draw(t, "slot"))
				advance(t, w.now)
			},
			"": func(t *rapid.T) {
				if w.len != len(sorted) {
					t.Fatalf("the wheel holds %d, want %d", w.len, len(sorted))
				}
				next := w.next()
				if len(sorted) == 0 {
					if next != rsm.Never {
						t.Fatalf("an empty wheel will fire at %d", next)
					}
				} else if soonest := deadlines[sorted[0]]; next <= w.now || next >= soonest.Add(tickWidth) {
					t.Fatalf("at %d the wheel will next fire at %d, and the soonest deadline is %d", w.now, next, soonest)
				}
			},
		})
	})
}

func TestWheelMovesALeaseDownOncePerLevelAndWellAhead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w wheel
		w.advance(rsm.Time(anySpan.Draw(t, "start")))
		deadlines := map[lease.ID]rsm.Time{1: w.now.Add(anySpan.Draw(t, "ttl"))}
		w.file(1, deadlines[1], 0)
		for firings := 1; len(runWheel(&w, w.next(), deadlines)) == 0; firings++ {
			if spare := deadlines[1].Sub(w.now); firings >= levels || spare < 63*tickWidth {
				t.Fatalf("firing %d moved the lease down with %v to spare", firings, spare)
			}
		}
	})
}

func TestWheelHoldsADeadlineBeyondItsReach(t *testing.T) {
	var w wheel
	deadlines := map[lease.ID]rsm.Time{1: rsm.Time(100 * lease.MaxTTL)}
	w.file(1, deadlines[1], 0)
	for due := []lease.ID(nil); due == nil; {
		due = runWheel(&w, w.next(), deadlines)
	}
	if late := w.now.Sub(deadlines[1]); late < 0 || late >= tickWidth {
		t.Fatalf("it came due %v after its deadline", late)
	}
}

func TestSmallSlotDoesNotWaitForALargeOne(t *testing.T) {
	var w wheel
	for _, id := range idRange(2, 10_000) {
		w.file(id, rsm.Time(100*time.Millisecond), 0)
	}
	w.file(1, rsm.Time(200*time.Millisecond), 0)
	w.advance(rsm.Time(time.Second))
	for range turnLength + 1 {
		if id, _ := w.pop(); id == 1 {
			return
		}
	}
	t.Fatal("the small slot did not get the second turn")
}

func TestLeaseDoesNotWaitForAMassOfAnotherTTLInItsSlot(t *testing.T) {
	const deadline, short = rsm.Time(2 * time.Second), 5000
	var x index
	for _, id := range idRange(1, 2*short) {
		if id == short {
			x.add(id, record{deadline: deadline, ttl: 2 * time.Second})
		} else {
			x.add(id, record{deadline: deadline, ttl: time.Minute})
		}
	}
	if x.advance(deadline.Add(tickWidth), turnLength+1); !x.table.find(short).overdue() {
		t.Fatal("the short lease did not get the second turn")
	}
}

func TestPileAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p pile
		var want []lease.ID
		next := lease.ID(0)
		count := rapid.IntRange(1, 3*chunkSize)
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range count.Draw(t, "count") {
					next++
					p.push(next)
					want = append(want, next)
				}
			},
			"pop newest": func(t *rapid.T) {
				for range min(count.Draw(t, "count"), len(want)) {
					if got := p.popNewest(); got != want[len(want)-1] {
						t.Fatalf("popped %v, want %v", got, want[len(want)-1])
					}
					want = want[:len(want)-1]
				}
			},
			"pop oldest": func(t *rapid.T) {
				for range min(count.Draw(t, "count"), len(want)) {
					if got := p.popOldest(); got != want[0] {
						t.Fatalf("popped %v, want %v", got, want[0])
					}
					want = want[1:]
				}
			},
			"": func(t *rapid.T) {
				if p.len != len(want) || len(p.chunks) > len(want)/chunkSize+2 {
					t.Fatalf("the pile has %d IDs in %d chunks, want %d IDs", p.len, len(p.chunks), len(want))
				}
			},
		})
	})
}

func TestBacklogServesFreshAndOldLeasesAheadOfAMass(t *testing.T) {
	const oldest, otherTTL, beforeStragglers, newest = 1, 2, 3, 4
	var b backlog
	mass := func(ttl, late time.Duration) {
		for _, id := range idRange(100, 5000) {
			b.push(id, ttl, late)
		}
	}
	b.push(oldest, time.Minute, 0)
	mass(time.Minute, 0)
	b.push(otherTTL, time.Second, 0)
	b.push(beforeStragglers, time.Hour, 0)
	mass(time.Hour, time.Minute)
	mass(time.Minute, 0)
	b.push(newest, time.Minute, 0)

	var batch []lease.ID
	for range batchSize {
		id, _ := b.pop()
		batch = append(batch, id)
	}
	for _, id := range []lease.ID{oldest, otherTTL, beforeStragglers, newest} {
		if !slices.Contains(batch, id) {
			t.Errorf("lease %v is not in the first batch", id)
		}
	}
}
