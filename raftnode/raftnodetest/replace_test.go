package raftnodetest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// The time includes the newcomer's first dial, and the leader is busy with writes throughout.
func TestAReplaceTakesFewRoundTrips(t *testing.T) {
	const roundTrip = 40 * time.Millisecond
	for _, test := range []struct {
		name  string
		seeds []string
		limit float64
	}{
		{"every voter is a seed", threeHosts, 11},
		{"only a follower is", []string{"c"}, 16},
	} {
		t.Run(test.name, func(t *testing.T) {
			runLinks(t, threeHosts, func(t *testing.T, l links) {
				l.copyOfHost("d")
				var seeds []string
				for _, name := range test.seeds {
					seeds = append(seeds, l.copyOfHost(name).ip+":"+port)
				}
				for _, name := range threeHosts {
					l.Delay(name, roundTrip/2-500*time.Microsecond) // Every link has that much of its own.
				}
				time.Sleep(2 * time.Second)
				leader := l.Node("a")
				ctx, stop := context.WithTimeout(t.Context(), time.Minute)
				var writer sync.WaitGroup
				defer writer.Wait()
				defer stop()
				writer.Go(func() {
					for ctx.Err() == nil {
						_, _ = leader.KV().Put(ctx, "k", nil)
					}
				})
				time.Sleep(roundTrip / 3)

				began := time.Now()
				l.Start("d", func(c *raftnode.Config) { c.Seeds = seeds })
				op, err := leader.Members().Replace(ctx, "b", "d")
				if err == nil {
					err = op.Wait(ctx)
				}
				took := float64(time.Since(began)) / float64(roundTrip)
				if t.Logf("it took %.2f round trips", took); err != nil || took > test.limit {
					t.Errorf("want at most %v round trips, and no error: %v", test.limit, err)
				}
			})
		})
	}
}
