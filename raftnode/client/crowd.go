package client

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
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
// In a crowd it takes whatever the delay before the search has left of half a TTL.
func (m manners) headStart(crowd uint32, delay time.Duration) time.Duration {
	return max(searchHeadStart, m.ttl/20, min(time.Duration(crowd)*reconnectSpacing, max(m.ttl/4, m.ttl/2-delay)))
}

// rush returns the time over which most followers of one server come to the others.
func (m manners) rush(last *wire.Beacon) time.Duration {
	return min(time.Duration(last.GetFollowers())*reconnectSpacing, m.ttl*2/5)
}

// maxInterval is the longest that a crowded server may leave between beacons. An
// observer learns that its server has hung from its renewals, too.
func (m manners) maxInterval() time.Duration { return m.ttl / 2 }

// interval returns the longest that should pass between a beacon and the next.
func (m manners) interval(b *wire.Beacon) time.Duration {
	return max(electionTimeout(b)/2, min(time.Duration(b.GetInterval()), m.maxInterval()))
}

// firstWordTimeout bounds the wait for a server that has taken the connection. To
// give up on one that is only busy would waste what it has done so far.
func (m manners) firstWordTimeout() time.Duration { return max(answerTimeout, m.ttl*3/2) }

// patience returns how long a server may sit on a renewal. An election takes up to
// two timeouts, and a crowded server has longer, within what the TTL leaves.
func (m manners) patience(b *wire.Beacon) time.Duration {
	return max(3*electionTimeout(b), m.interval(b))
}

// credit returns for how long a sign that a server works excuses its slowness. In a
// large crowd that outlasts the wait for the next beacon, even for one that is late.
func (m manners) credit(crowd uint32) time.Duration {
	return min(time.Duration(crowd)*3*reconnectSpacing, m.ttl*9/10)
}

// delay returns how long to wait before a search, after leaving a server for cause.
//
// A crowd moves in the order of its deadlines, so that if the other servers fall
// behind, those kept waiting are those who can wait. Slack is the share of the time
// between renewals that this observer has left. Each starts with two fifths of its TTL
// in hand, or more.
func (m manners) delay(last *wire.Beacon, cause error, slack float64) time.Duration {
	// A server that is simply closed fails the calls of all at once, with the same error.
	dismissed := errors.Is(rsm.DecodeError(last.GetUnfit()), rsm.ErrClosed)
	if errors.Is(cause, errSilent) || errors.Is(cause, errUnresponsive) || dismissed {
		return 0 // Each has noticed, or been told, in its own time.
	}
	rush := m.rush(last)
	return time.Duration(slack*float64(rush)) + rand.N(rush/2+1) //nolint:gosec // Jitter is no secret.
}

// renewal is an observer's last, as of when it was sent.
type renewal struct {
	at  time.Time
	ttl time.Duration
}

// slack falls from one, as the renewal is sent, to zero when the next is due.
func (r renewal) slack(now time.Time) float64 {
	if period := r.ttl / leaseproto.RenewalsPerTTL; now.Sub(r.at) < period {
		return 1 - float64(now.Sub(r.at))/float64(period)
	}
	return 0
}
