package core

import (
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// pingTicks is the time between two pings of a seat.
const pingTicks = TicksPerTimeout / 2

// pingSamples is how many of a seat's latest round trips are kept. The least of them is taken for the
// link's, since the others include time spent in queues.
const pingSamples = 8

// pings measures round trips. The leader pings every seat. Any other node pings the voters, which
// also keeps its connections ready for an election, and the seats that do not answer the leader. It
// reports which seats answer it, and so the leader can tell one that is down from one that only it
// cannot reach.
type pings struct {
	*node
	// began is the time of the first tick. A ping carries the time since then.
	began time.Time
	ticks int
	// answered has each seat's answers, until two election timeouts after the last.
	answered map[rsm.Seat]answers
}

type answers struct {
	last time.Time
	took []time.Duration
}

// leaderChanged has the next tick ping, so that a new cluster soon knows its round trip.
func (p *pings) leaderChanged() { p.ticks = pingTicks - 1 }

// tick pings whom it must, given the leader's latest view of the seats.
func (p *pings) tick(health rsm.Health) {
	if p.began.IsZero() {
		p.began = p.now
	}
	if p.ticks++; p.ticks%pingTicks != 0 {
		return
	}
	maps.DeleteFunc(p.answered, func(_ rsm.Seat, a answers) bool { return p.now.Sub(a.last) > 2*p.ElectionTimeout })
	ping := &wire.Frame{Kind: &wire.Frame_Ping{Ping: &wire.Ping{Origin: p.Origin, Sent: int64(p.now.Sub(p.began))}}}
	for _, seat := range slices.Sorted(maps.Keys(health.Seats)) {
		if seat != p.Seat && (health.Leader == p.Seat || health.Leader == seat || p.config.Votes(seat) || !health.Seats[seat].Answering) {
			p.send(seat, ping)
		}
	}
}

func (p *pings) answer(from rsm.Seat, ping *wire.Ping) {
	p.send(from, &wire.Frame{Kind: &wire.Frame_Pong{Pong: ping}})
}

func (p *pings) receive(from rsm.Seat, pong *wire.Ping) {
	if took := p.now.Sub(p.began.Add(time.Duration(pong.GetSent()))); pong.GetOrigin() == p.Origin && took >= 0 {
		earlier := p.answered[from].took
		p.answered[from] = answers{p.now, append(earlier[max(0, len(earlier)+1-pingSamples):], took)}
		p.estimate()
		p.out.RoundTrips = append(p.out.RoundTrips, RoundTrip{from, took})
	}
}

// estimate sets the node's round trip to the time in which both the leader and a quorum answer it. It
// keeps the last estimate while too few do.
func (p *pings) estimate() {
	links := map[rsm.Seat]time.Duration{p.Seat: 0}
	for seat, a := range p.answered {
		links[seat] = slices.Min(a.took)
	}
	for _, limit := range slices.Sorted(maps.Values(links)) {
		if p.config.Quorum(func(seat rsm.Seat) bool { took, ok := links[seat]; return ok && took <= limit }) {
			p.roundTrip = max(limit, links[p.leaderSeat])
			return
		}
	}
}

// reached returns the seats other than the leader that have answered lately, in order.
func (p *pings) reached() (seats []uint64) {
	for seat := range p.answered {
		if seat != p.leaderSeat {
			seats = append(seats, uint64(seat))
		}
	}
	slices.Sort(seats)
	return seats
}
