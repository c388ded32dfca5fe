package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/lease"
)

func TestAListingIsPrintedAsItArrivesAndIsWholeOnlyIfItSucceeds(t *testing.T) {
	errBroken := errors.New("broken")
	for _, n := range []int{0, 1, batchItems, batchItems + 1, 2*batchItems + 1} {
		for _, end := range []error{nil, errBroken} {
			for _, asJSON := range []bool{false, true} {
				var out strings.Builder
				err := printListing[leasesReport](&console{stdout: &out, json: asJSON}, func(yield func(leaseReport, error) bool) {
					for i := range n {
						yield(leaseReport{ID: lease.ID(i + 1)}, nil)
					}
					if n > batchItems && out.Len() == 0 {
						t.Errorf("nothing is printed after %d items", n)
					}
					if end != nil {
						yield(leaseReport{}, end)
					}
				})
				var got []leaseReport
				whole := json.Unmarshal([]byte(out.String()), &got) == nil
				switch lines := strings.Count(out.String(), "\n"); {
				case !errors.Is(err, end), end != nil && whole:
					t.Errorf("%d items that end with %v give %v, and whole JSON: %v", n, end, err, whole)
				case end != nil:
				case asJSON && (!whole || got == nil || len(got) != n || lines != 1), !asJSON && lines != n+1:
					t.Errorf("%d items are printed in %d lines, which decode to %d", n, lines, len(got))
				}
			}
		}
	}
}

func TestAListingTimesOutOnlyIfItsSourceStalls(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		list := func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for _, seconds := range []int{9, 9, 9, 11} {
					time.Sleep(time.Duration(seconds) * time.Second)
					yield(0, context.Cause(ctx))
				}
			}
		}
		for timeout, want := range map[time.Duration]int{10 * time.Second: 3, 0: 4} {
			got := 0
			for _, err := range whileProgressing(t.Context(), timeout, list, func(n int) int { return n }) {
				if time.Sleep(time.Minute); err == nil { // The reader is slow.
					got++
				}
			}
			if got != want {
				t.Errorf("with the timeout %v, %d items came, want %d", timeout, got, want)
			}
		}
	})
}
