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
	// searchHeadStart is how long a search waits for one server before it also dials the next.
	searchHeadStart = 100 * time.Millisecond
	// reconnectSpacing is the average time between reconnections, when many observers lose the
	// same server.
	reconnectSpacing = time.Millisecond
)

// reconnectPolicy sets a client's timeouts and delays when it loses or looks for a server.
//
// The zero value is for a client with no name. Its caller is waiting, so it acts at once.
// Observers can number in the thousands, share the same seeds and lose a server at the same
// moment. They spread their reconnections over a part of their TTL, so as not to overload the
// other servers.
//
// In the methods, clients is the number of clients that a server reports in its beacons.
type reconnectPolicy struct {
	ttl time.Duration
	// movable says that a server with too many observers may ask this one to move.
	movable bool
}

func (c Config) policy() reconnectPolicy {
	if c.Name == "" {
		return reconnectPolicy{}
	}
	// The delays grow with the TTL only up to the default TTL.
	return reconnectPolicy{ttl: min(c.TTL, defaultTTL), movable: !c.SeedsOnly}
}

// order returns the seeds in the order in which to try them.
func (p reconnectPolicy) order(seeds []string) []string {
	if p.ttl == 0 {
		return seeds
	}
	return shuffled(seeds)
}

// headStart returns how long to wait for one server before also dialling the next. It grows with
// the number of clients that are reconnecting, since a slow server is then probably just busy.
// Added to the delay before the search, it is meant to stay near half the TTL.
func (p reconnectPolicy) headStart(clients uint32, delay time.Duration) time.Duration {
	return max(searchHeadStart, p.ttl/20, min(time.Duration(clients)*reconnectSpacing, max(p.ttl/4, p.ttl/2-delay)))
}

// reconnectWindow returns the period over which most clients of a lost server spread their
// reconnections. last is that server's last beacon (its periodic status message).
func (p reconnectPolicy) reconnectWindow(last *wire.Beacon) time.Duration {
	return min(time.Duration(last.GetFollowers())*reconnectSpacing, p.ttl*2/5)
}

// maxInterval is the longest time that the client lets a busy server leave between two beacons (its
// periodic status messages). It can be long, because an observer also detects a hung server when a
// lease renewal times out.
func (p reconnectPolicy) maxInterval() time.Duration { return p.ttl / 2 }

// interval returns the longest time that should pass between beacon b and the next.
func (p reconnectPolicy) interval(b *wire.Beacon) time.Duration {
	return max(electionTimeout(b)/2, min(time.Duration(b.GetInterval()), p.maxInterval()))
}

// firstBeaconTimeout bounds the wait for a server's first beacon (its periodic status message),
// once it has accepted the connection. It is long, because giving up on a busy server would waste
// the handshake that it has already done.
func (p reconnectPolicy) firstBeaconTimeout() time.Duration { return max(answerTimeout, p.ttl*3/2) }

// commandTimeout returns how long a server may take to answer an urgent command, such as a
// renewal. An election takes up to two election timeouts. A server with many clients gets longer,
// as far as the TTL allows.
func (p reconnectPolicy) commandTimeout(b *wire.Beacon) time.Duration {
	return max(3*electionTimeout(b), p.interval(b))
}

// grace returns how long the client stays with a slow server after the last sign that the server is
// answering commands. It grows with the server's number of clients. With many, it is longer than
// the wait for the server's next beacon, even a late one.
func (p reconnectPolicy) grace(clients uint32) time.Duration {
	return min(time.Duration(clients)*3*reconnectSpacing, p.ttl*9/10)
}

// delay returns how long to wait before searching, after leaving a server for the given cause.
//
// Observers reconnect in the order of their next renewals. So if the other servers fall behind,
// the observers that wait are those with the most time left. Slack is the fraction of the renewal
// period that this observer has left. Each observer starts its search with at least two fifths of
// its TTL to go.
func (p reconnectPolicy) delay(last *wire.Beacon, cause error, slack float64) time.Duration {
	// A graceful shutdown is recognized from the server's last beacon, and not from cause. A server
	// that is closed abruptly also makes cause ErrClosed, but its clients all notice at once, and
	// so need the delay.
	draining := errors.Is(rsm.DecodeError(last.GetUnfit()), rsm.ErrClosed)
	if errors.Is(cause, errSilent) || errors.Is(cause, errUnresponsive) || draining {
		return 0 // Clients notice these causes at different times, so they are spread out already.
	}
	window := p.reconnectWindow(last)
	return time.Duration(slack*float64(window)) + rand.N(window/2+1) //nolint:gosec // Jitter need not be unpredictable.
}

// trialTimeout returns how soon a server must answer a renewal for an observer to move to it from one
// that works. The lease's TTL is that of the last renewal, since a resumed lease keeps its own.
func (p reconnectPolicy) trialTimeout(last *renewal) time.Duration {
	if last == nil {
		return p.ttl / 10
	}
	return min(p.ttl, last.ttl) / 10
}

// renewal records when an observer sent its latest successful renewal, and the lease's TTL.
type renewal struct {
	at  time.Time
	ttl time.Duration
}

// slack returns the fraction of the renewal period that is left: one when the renewal is sent, and
// zero when the next is due. It is zero if there has been no renewal.
func (r *renewal) slack(now time.Time) float64 {
	if r == nil || r.ttl == 0 {
		return 0
	}
	return max(0, 1-float64(now.Sub(r.at))/float64(r.ttl/leaseproto.RenewalsPerTTL))
}
