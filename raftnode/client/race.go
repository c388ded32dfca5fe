package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/transport"
)

const (
	// answerTimeout bounds a lookup, and the wait for a server's first word.
	// Nothing else waits on either, so it can be generous.
	answerTimeout = 5 * time.Second

	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
)

// race tries addresses in order, without letting one that hangs hold up the rest.
type race struct {
	network transport.Network
	// work owns the goroutines, which may outlast the round that started them.
	work *sync.WaitGroup
	// headStart is how long a candidate runs before the next starts beside it.
	headStart time.Duration
	faults    *faults
	// try runs on its own goroutine. The next candidate starts early if it
	// returns or calls giveWay.
	try func(address string, giveWay func())
}

// round resolves the seeds, and tries what they stand for and then the other
// servers. It returns once all have had their head start, or ctx has ended.
func (r race) round(ctx context.Context, seeds, servers []string) {
	r.stagger(ctx, seeds, func(seed string, _ func()) {
		lookup, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		r.faults.presume(seed)
		addresses, err := r.network.Resolve(lookup, seed)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			r.faults.note(seed, err)
		case !slices.Contains(addresses, seed):
			r.faults.forget(seed)
		}
		r.stagger(ctx, shuffled(addresses), r.try)
	})
	servers = slices.DeleteFunc(slices.Clone(servers), func(server string) bool { return slices.Contains(seeds, server) })
	r.stagger(ctx, servers, r.try)
}

func (r race) stagger(ctx context.Context, candidates []string, try func(candidate string, giveWay func())) {
	for _, candidate := range candidates {
		if ctx.Err() != nil {
			return
		}
		turn, giveWay := context.WithTimeout(ctx, r.headStart)
		r.work.Go(func() {
			defer giveWay()
			try(candidate, giveWay)
		})
		<-turn.Done()
	}
}

// shuffled spreads clients over servers among which they have no preference.
func shuffled(addresses []string) []string {
	addresses = slices.Clone(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] }) //nolint:gosec // The order is no secret.
	return addresses
}

// backoff paces retries. Its pauses double up to a limit, and are jittered so
// that clients which failed together do not return together.
type backoff struct{ last time.Duration }

// pause sleeps, and reports whether ctx is still live.
func (b *backoff) pause(ctx context.Context) bool {
	b.last = min(max(2*b.last, firstPause), longestPause)
	select {
	case <-time.After(b.last/2 + rand.N(b.last/2)): //nolint:gosec // Jitter is no secret.
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
