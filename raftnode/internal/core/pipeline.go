package core

import "time"

const (
	// minSpacing is the shortest [pipeline.spacing]. Over a shorter time, batching gains more than
	// overlapping does.
	minSpacing = time.Millisecond
	// maxDepth is the most batches that a round trip is divided into. A request so waits for at most
	// a thirty-second of a long round trip.
	maxDepth = 32
)

// pipeline decides when another batch of requests may start while earlier ones are in flight. It
// serves both entries and ReadIndex rounds.
//
// On a fast network a few batches are in flight, and the requests that arrive meanwhile share the next.
// So batches grow with the load, and no timer is needed to fill one. On a slow link that rule would
// make a request wait for most of a round trip. There, a batch stops counting towards those few once
// it has been in flight for spacing. The zero value is for a fast network.
type pipeline struct {
	spacing time.Duration
	// depth is how many spacings fit in a round trip.
	depth int
}

func newPipeline(roundTrip time.Duration) pipeline {
	spacing := max(minSpacing, roundTrip/maxDepth)
	return pipeline{spacing, int(roundTrip / spacing)}
}

// nextStart returns the earliest time for another batch, which is zero if there is no need to wait. It
// returns false if one must finish first. Few is the limit on a fast network, and started gives the
// start of each of the batches in flight, oldest first.
func (p pipeline) nextStart(few, inFlight int, started func(i int) time.Time) (at time.Time, ok bool) {
	switch {
	case inFlight < few:
		return time.Time{}, true
	case inFlight < few*p.depth:
		return started(inFlight - few).Add(p.spacing), true
	}
	return time.Time{}, false
}
