package fsm

import (
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
)

// A member dials a node back before it gives the node a seat. That takes two round trips, so it starts
// early: while it confirms that its roster is current. The leader, which a node asks first, starts as
// soon as the node has probed it.

// maxEarlyDials limits the dial-backs that wait for their nodes' requests.
const maxEarlyDials = 16

// earlyDial is a dial-back to a process whose request for a seat has not been judged yet.
type earlyDial struct {
	address string
	expires time.Time
	result  *Result
}

// planEarlyDial queues a dial-back to a process that has no seat, if the roster would give it one.
func (e *Enrollment) planEarlyDial(claim *wire.Claim, nonce uint64) {
	if membersvc.CheckClaim(claim) != nil || e.aloneOnLoopback(0, claim.GetAddress()) {
		return
	}
	if verdict := e.local.Roster.Judge(claim); !verdict.Wanted || verdict.Tombstone != nil || len(verdict.Holders) > 0 {
		return
	}
	maps.DeleteFunc(e.earlyDials, func(_ uint64, d *earlyDial) bool { return !e.now.Before(d.expires) })
	if e.earlyDials[nonce] == nil && len(e.earlyDials) < maxEarlyDials {
		d := &earlyDial{address: claim.GetAddress(), expires: e.now.Add(e.probeTimeout())}
		e.earlyDials[nonce], e.dialsDue = d, append(e.dialsDue, d)
	}
}

func (e *Enrollment) leads() bool {
	return e.local.Serving && e.raft.Leader != 0 && e.raft.Leader == rsm.Seat(e.local.Identity.Seat)
}

// makeEarlyDials makes the dial-backs that are queued, for as long as the job runs.
func (t *task) makeEarlyDials() {
	t.await(func() bool { return len(t.dialsDue) > 0 }, func() {
		for _, d := range t.dialsDue {
			t.send(DialBack{d.address}, d.expires, nil, func(r Result) { d.result = &r })
		}
		t.dialsDue = nil
		t.makeEarlyDials()
	})
}

// dialBack probes the address that a process has claimed. It uses an early dial-back to that process
// if there is one and it succeeds. Each is used once.
func (t *task) dialBack(address string, nonce uint64, then func(Result)) {
	again := func() { t.call(DialBack{address}, t.probeTimeout(), then) }
	d := t.earlyDials[nonce]
	delete(t.earlyDials, nonce)
	if d == nil || d.address != address || !t.now.Before(d.expires) {
		again()
		return
	}
	t.sleep(d.expires.Sub(t.now), func() bool { return d.result != nil }, func() {
		if d.result == nil || d.result.Err != nil {
			again()
			return
		}
		then(*d.result)
	})
}

// aloneOnLoopback reports whether an address for a seat is on loopback while another seat's is not.
func (e *Enrollment) aloneOnLoopback(seat rsm.Seat, address string) bool {
	return hostport.IsLoopback(address) && slices.ContainsFunc(e.local.Roster.Servers(), func(s *wire.Server) bool {
		return rsm.Seat(s.GetSeat()) != seat && !hostport.IsLoopback(s.GetAddress())
	})
}
