package quota

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// fill takes turns of 1 MiB until the account may have no more.
func fill(a *Account) (turns []*Turn) {
	for {
		turn := &Turn{Account: a}
		if !turn.Try(1 << 20) {
			return turns
		}
		turns = append(turns, turn)
	}
}

func TestHeavyAccountsLeaveHalfOfAPoolToLightOnes(t *testing.T) {
	p := NewPool("reads", 0)
	var got []int
	for range 36 {
		got = append(got, len(fill(p.NewAccount())))
	}
	if want := slices.Concat([]int{16, 16}, slices.Repeat([]int{1}, 32), []int{0, 0}); !slices.Equal(got, want) {
		t.Fatalf("the accounts got %v MiB", got)
	}
}

func TestAccountsTakeTurnsAndACallThatGivesUpHoldsNothing(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		p := NewPool("reads", 0)
		hog, a, b := p.NewAccount(), p.NewAccount(), p.NewAccount()
		hog.Charge(PoolBytes)
		served := make(chan *Turn)
		for _, account := range []*Account{a, a, a, b, b} {
			go func() {
				turn := &Turn{Account: account}
				if turn.Await(t.Context(), 1) == nil {
					served <- turn
				}
			}()
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		if err := (&Turn{Account: b, Remote: true}).Await(ctx, 1); !errors.Is(err, errDeadlineNear) || ctx.Err() != nil {
			t.Fatalf("a remote call got %v, and its context %v", err, ctx.Err())
		}

		hog.Charge(-1)
		for i, want := range []*Account{a, b, a, b, a} {
			turn := <-served
			if turn.Account != want {
				t.Fatalf("turn %d went to the wrong account", i)
			}
			turn.End()
		}
		if p.used != PoolBytes-1 || p.waiting.Len() != 0 {
			t.Fatalf("%d bytes are used, and %d accounts wait", p.used, p.waiting.Len())
		}
	})
}

func TestEstimateFallsGraduallyAndRisesAtOnce(t *testing.T) {
	a := NewPool("writes", 1<<20).NewAccount()
	atOnce := func() (n int) {
		for ; n < 10_000 && (&Turn{Account: a}).Try(0); n++ {
		}
		a.Charge(-a.held)
		return n
	}
	turn, first := &Turn{Account: a}, atOnce()
	for range 64 {
		turn.Observe(10)
	}
	afterSmall := atOnce()
	turn.Observe(1 << 20)
	if afterLarge := atOnce(); first != 16 || afterSmall != 10_000 || afterLarge != 16 {
		t.Fatalf("%d calls fit at first, %d after small results and %d after a large one", first, afterSmall, afterLarge)
	}
}
