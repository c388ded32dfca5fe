package enroll

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/quorate/quorate/internal/wire"
)

// finding is what one probe found.
type finding struct {
	// address is what was dialled, or a seed that did not resolve.
	address string
	seed    bool
	// Exactly one of these is set.
	standing *wire.Standing
	err      error
}

// survey resolves the seeds afresh, probes them, every other address that the
// node has heard of and those given, all at once, and yields the findings as they
// come.
func (e *Enroller) survey(ctx context.Context, also ...string) iter.Seq[finding] {
	return func(yield func(finding) bool) {
		ctx, cancel := context.WithTimeout(ctx, e.probeTimeout())
		defer cancel()
		self, findings := e.standing(), make(chan finding)
		var wg sync.WaitGroup
		// A seed usually resolves to addresses that the node has heard of too.
		var probes singleflight.Group
		probe := func(address string, seed bool) {
			wg.Go(func() {
				answer, err, _ := probes.Do(address, func() (any, error) { return e.Network.Probe(ctx, address, self) })
				standing, _ := answer.(*wire.Standing)
				findings <- finding{address, seed, standing, err}
			})
		}
		for _, seed := range e.Seeds {
			wg.Go(func() {
				addresses, err := e.Network.Resolve(ctx, seed)
				if err != nil {
					findings <- finding{address: seed, seed: true, err: unresolved(seed, err)}
				}
				for _, address := range addresses {
					probe(address, true)
				}
			})
		}
		for _, address := range append(e.leads(), also...) {
			probe(address, false)
		}
		go func() {
			wg.Wait()
			close(findings)
		}()

		reading := true
		for f := range findings {
			if reading = reading && yield(f); !reading {
				cancel()
			}
		}
	}
}

func unresolved(seed string, err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fmt.Errorf("%s does not resolve", seed)
	}
	return fmt.Errorf("%s does not resolve (the look-up failed)", seed)
}

// leads returns the addresses that the node has heard of and that are not seeds.
func (e *Enroller) leads() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.heard)), func(address string) bool {
		return slices.Contains(e.Seeds, address)
	})
}

// Answering yields the addresses at which a member of the node's cluster answers now.
func (e *Enroller) Answering(ctx context.Context) iter.Seq[string] {
	return func(yield func(string) bool) {
		cluster := e.Cluster()
		for f := range e.survey(ctx) {
			if f.standing.GetSeat() != 0 && cluster.Same(f.standing.GetCluster()) && !yield(f.address) {
				return
			}
		}
	}
}
