package leaseproto

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// echo returns a combiner whose commands take a second and answer with their
// items, and the commands that it completed.
func echo() (*combiner[uint64], func() [][]uint64) {
	var (
		mu   sync.Mutex
		sent [][]uint64
	)
	c := &combiner[uint64]{send: func(ctx context.Context, items []uint64) (Answer, error) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return Answer{}, rsm.OutcomeUnknown(context.Cause(ctx))
		}
		mu.Lock()
		defer mu.Unlock()
		sent = append(sent, items)
		return Answer{LeaseResult: &wire.LeaseResult{TtlMillis: items}}, nil
	}}
	return c, func() [][]uint64 { return sent }
}

func TestConcurrentCallsShareCommandsAndEachGetsItsOwnAnswer(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		const calls = 3000
		c, sent := echo()
		var wg sync.WaitGroup
		outcomes := make([]error, calls)
		for i := range uint64(calls) {
			// Some callers leave while they wait for a turn, and some after it.
			patience := []time.Duration{time.Minute, time.Second / 2, 3 * time.Second / 2}[i%3]
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				result, at, err := c.call(ctx, i)
				if outcomes[i] = err; err == nil && result.GetTtlMillis()[at] != i {
					t.Errorf("call %d got the answer to call %d", i, result.GetTtlMillis()[at])
				}
			})
		}
		wg.Wait()

		applied := slices.Concat(sent()...)
		for i, err := range outcomes {
			switch was := slices.Contains(applied, uint64(i)); {
			case i%3 == 0 && err != nil, err == nil && !was, errors.Is(err, rsm.ErrNotApplied) && was:
				t.Fatalf("call %d gave %v, and was applied: %t", i, err, was)
			}
		}
		if len(sent()) > maxCombinerSends+3 || c.sending != 0 || len(c.waiting) != 0 {
			t.Fatalf("%d commands were sent; %d are under way and %d wait", len(sent()), c.sending, len(c.waiting))
		}
	})
}

func TestSharedCommandIsGivenUpWithItsLastCaller(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c, sent := echo()
		var wg sync.WaitGroup
		for i := range uint64(maxCombinerSends + 2) {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second/2)
				defer cancel()
				if _, _, err := c.call(ctx, i); (i >= maxCombinerSends) != errors.Is(err, rsm.ErrOutcomeUnknown) {
					t.Errorf("call %d gave %v", i, err)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
		time.Sleep(time.Minute)
		if len(sent()) != maxCombinerSends {
			t.Fatalf("the commands were %v", sent())
		}
	})
}
