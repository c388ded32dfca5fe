package client

import (
	"math/rand/v2"
	"time"
)

const (
	// searchHeadStart is what one hung server costs a search.
	searchHeadStart = 100 * time.Millisecond
	// reconnectSpacing is the time between one observer and the next, of those
	// that one server leaves to the others.
	reconnectSpacing = time.Millisecond
)

// manners says how a client shares the servers. The zero value is that of a client
// with no name, whose caller is waiting. Observers come by the thousand, with the
// same seeds and at the same moment, and have a TTL in hand.
type manners struct{ ttl time.Duration }

func (c Config) manners() manners {
	if c.Name == "" {
		return manners{}
	}
	// A longer TTL is no reason to be slower to act than this allows.
	return manners{min(c.TTL, defaultTTL)}
}

// order returns the seeds in the order in which to try them.
func (m manners) order(seeds []string) []string {
	if m.ttl == 0 {
		return seeds
	}
	return shuffled(seeds)
}

// headStart keeps a server that is only busy from being dialled beside the next.
func (m manners) headStart() time.Duration { return max(searchHeadStart, m.ttl/20) }

// maxInterval is the longest that a crowded server may leave between beacons. An
// observer learns that its server has hung from its renewals, too.
func (m manners) maxInterval() time.Duration { return m.ttl / 2 }

// delay returns how long to wait before a search, after losing a server along with
// its other followers. The renewal that is next due has two thirds of a TTL.
func (m manners) delay(followers uint32) time.Duration {
	return rand.N(min(time.Duration(followers)*reconnectSpacing, m.ttl/4) + 1) //nolint:gosec // Jitter is no secret.
}
