package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport"
)

const (
	// answerTimeout bounds a DNS lookup, a dial, and the wait for a server's first answer. Other
	// servers are tried meanwhile, so it can be long.
	answerTimeout = 5 * time.Second

	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
)

// staggeredDialer tries addresses in order. It starts each attempt a short time after the one
// before, so that a hung server does not hold up the rest.
type staggeredDialer struct {
	network transport.Network
	// work tracks the goroutines of the attempts, which may still run after round has returned.
	work *sync.WaitGroup
	// headStart is how long an attempt runs alone before the next one starts.
	headStart time.Duration
	problems  *problems
	// try makes one attempt, on its own goroutine. The next attempt starts early if try returns or
	// calls startNext.
	try func(address string, startNext func())
}

// round resolves the seeds, tries their addresses, and then tries the other servers. It returns
// once the last attempt has finished or has run for d.headStart, or ctx has ended.
func (d staggeredDialer) round(ctx context.Context, seeds, servers []string) {
	d.stagger(ctx, seeds, func(seed string, _ func()) {
		lookup, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		d.problems.notePending(seed)
		addresses, err := d.network.Resolve(lookup, seed)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			d.problems.note(seed, err)
		case !slices.Contains(addresses, seed):
			d.problems.Delete(seed)
		}
		d.stagger(ctx, shuffled(addresses), d.try)
	})
	servers = slices.DeleteFunc(slices.Clone(servers), func(server string) bool { return slices.Contains(seeds, server) })
	d.stagger(ctx, servers, d.try)
}

func (d staggeredDialer) stagger(ctx context.Context, candidates []string, try func(candidate string, startNext func())) {
	for _, candidate := range candidates {
		if ctx.Err() != nil {
			return
		}
		turn, startNext := context.WithTimeout(ctx, d.headStart)
		d.work.Go(func() {
			defer startNext()
			try(candidate, startNext)
		})
		<-turn.Done()
	}
}

// shuffled returns the addresses in random order, so that clients spread over the servers.
func shuffled(addresses []string) []string {
	addresses = slices.Clone(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

// backoff spaces retries. Its pauses double up to a limit, and have jitter so that clients which
// failed together do not retry together.
type backoff struct{ last time.Duration }

// pause sleeps, and reports whether ctx is still live.
func (b *backoff) pause(ctx context.Context) bool {
	b.last = min(max(2*b.last, firstPause), longestPause)
	return rsm.Sleep(ctx, b.last/2+rand.N(b.last/2)) && ctx.Err() == nil //nolint:gosec // Jitter need not be unpredictable.
}
