package core

import (
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxDigests is the number of recent commands for which a replica remembers its running digest. A
// divergence at an older command is still noticed, since each digest covers all earlier commands,
// but the command that caused it can no longer be named.
const maxDigests = 1 << 17

// CommandDigest is the running digest after one command, with the location of that command in the
// log. Index is zero for the digest that was loaded with the state.
type CommandDigest struct {
	Digest, Index uint64
	Ordinal       int // The command's place among those of its entry, from zero.
}

// digestLog is a ring of this replica's digests, at consecutive positions.
type digestLog struct {
	start, last uint64 // The position of the first digest ever added, and of the latest.
	ring        []CommandDigest
}

func newDigestLog(position, digest uint64) digestLog {
	return digestLog{start: position, last: position, ring: []CommandDigest{{Digest: digest}}}
}

func (d *digestLog) first() uint64 { return d.last + 1 - uint64(len(d.ring)) }

// at returns the digest at a position, which must be between d.first() and d.last.
func (d *digestLog) at(position uint64) *CommandDigest { return &d.ring[(position-d.start)%maxDigests] }

func (d *digestLog) add(next CommandDigest) {
	if d.last++; len(d.ring) < maxDigests {
		d.ring = append(d.ring, next)
	} else {
		*d.at(d.last) = next
	}
}

// comparison is how another seat's digests compare with this replica's.
type comparison struct {
	// agreed is the last position at which the two digests were found equal. Differs is the first
	// later position at which they were found to differ, or zero if there is none.
	agreed, differs uint64
	// command is this replica's digest, and the command's place in the log, at the position where
	// the two replicas were first found to differ.
	command CommandDigest
	// confirmed is the last position at which, by the other seat's own report, a quorum shares that
	// seat's digest.
	confirmed uint64
	// ahead is a report about positions that this replica has not applied yet. It is compared once
	// this replica gets there.
	ahead *wire.Digests
	// historySent counts how often the other seat has been sent this replica's digests for the
	// positions from agreed to differs.
	historySent int
}

// exact reports whether the very first command at which the two replicas diverged is known: their
// digests differ there, and agree at the position before.
func (c *comparison) exact() bool { return c.differs == c.agreed+1 }

// agreement decides whether this replica has the same state as the majority. It does
// no I/O.
//
// Replicas report their latest digest to each other, and whichever of two has both
// digests for a position compares them. A position is confirmed once a quorum is known
// to have this replica's digest there. Quorums intersect, so a replica that differs
// from another at a position which the other has confirmed is in the minority.
type agreement struct {
	self      rsm.Seat
	own       digestLog
	seats     map[rsm.Seat]*comparison
	confirmed uint64
}

func newAgreement(self rsm.Seat, position, digest uint64) agreement {
	return agreement{self: self, own: newDigestLog(position, digest), seats: map[rsm.Seat]*comparison{}}
}

// applied records the digests of newly applied commands, and compares any reports that were waiting
// for them. It reports whether that found a difference, or changed the known range of one.
func (a *agreement) applied(digests []CommandDigest) (changed bool) {
	for _, d := range digests {
		a.own.add(d)
	}
	for _, c := range a.seats {
		if report := c.ahead; report != nil && report.GetFirst() <= a.own.last {
			c.ahead = nil
			changed = a.compare(c, report) || changed
		}
	}
	return changed
}

// hear compares another seat's digests with this replica's, or keeps them until this replica has
// caught up. It reports whether that found a difference, or changed the known range of one.
func (a *agreement) hear(from rsm.Seat, report *wire.Digests) (changed bool) {
	if len(report.GetDigests()) == 0 {
		return false
	}
	c := a.seats[from]
	if c == nil {
		c = &comparison{}
		a.seats[from] = c
	}
	c.confirmed = report.GetConfirmed()
	if report.GetFirst() <= a.own.last {
		return a.compare(c, report)
	}
	// While this replica is behind, it keeps the oldest report that it cannot compare yet. If it
	// kept the newest, a replica that is always a little behind would never reach a position to
	// compare.
	if c.ahead == nil {
		c.ahead = report
	}
	return false
}

func (a *agreement) compare(c *comparison, report *wire.Digests) (changed bool) {
	before := *c
	for i, digest := range report.GetDigests() {
		position := report.GetFirst() + uint64(i)
		if position < a.own.first() || position > a.own.last {
			continue
		}
		if own := *a.own.at(position); own.Digest != digest {
			c.differ(position, own)
			break
		}
		c.agree(position)
	}
	if c.differs == 0 || c.differs == before.differs && c.agreed == before.agreed {
		return false
	}
	c.historySent = 0
	return true
}

// agree records that the two replicas have the same digest at a position, and differ records that
// they do not. Each withdraws any earlier finding that contradicts it, because a seat that restarts
// applies some commands again, perhaps with other effects.
func (c *comparison) agree(position uint64) {
	if c.agreed = max(c.agreed, position); c.differs <= position {
		c.differs = 0
	}
}

func (c *comparison) differ(position uint64, own CommandDigest) {
	if c.agreed >= position {
		c.agreed = 0
	}
	if c.differs == 0 || position < c.differs {
		c.differs, c.command = position, own
	}
}

// confirm advances a.confirmed, the last position at which a quorum of config is known to have the
// same digest as this replica.
func (a *agreement) confirm(config rsm.Configuration) {
	reached := a.sharedByMajority(config.Voters)
	if config.Joint() {
		reached = min(reached, a.sharedByMajority(config.Outgoing))
	}
	a.confirmed = max(a.confirmed, reached)
	for _, c := range a.seats {
		a.confirmed = max(a.confirmed, min(c.agreed, c.confirmed))
	}
}

func (a *agreement) sharedByMajority(voters []rsm.Seat) uint64 {
	if len(voters) == 0 {
		return 0
	}
	positions := make([]uint64, len(voters))
	for i, seat := range voters {
		if c := a.seats[seat]; seat == a.self {
			positions[i] = a.own.last
		} else if c != nil {
			positions[i] = c.agreed
		}
	}
	slices.Sort(positions)
	return positions[(len(positions)-1)/2]
}

// forget drops the comparisons with seats that are no longer in config.
func (a *agreement) forget(config rsm.Configuration) {
	members := config.Seats()
	maps.DeleteFunc(a.seats, func(seat rsm.Seat, _ *comparison) bool { return !slices.Contains(members, seat) })
}

// dispute describes a mismatch of digests in which this replica is not known to be in the majority.
type dispute struct {
	// others are the seats that differ from this replica, sorted.
	others []rsm.Seat
	// outvoted is set if a quorum is known to share a digest that differs from this replica's.
	outvoted bool
	// earliest is the comparison that found the earliest difference.
	earliest comparison
}

// dispute returns the mismatches that may put this replica in the minority, or nil if there are
// none. A mismatch counts if a quorum shares the other seat's digest. It also counts if the other
// seat is a voter, and no quorum is known to share this replica's digest.
func (a *agreement) dispute(config rsm.Configuration) *dispute {
	var d *dispute
	for seat, c := range a.seats {
		outvoted := c.differs <= c.confirmed
		if c.differs == 0 || !outvoted && (c.differs <= a.confirmed || !config.Votes(seat)) {
			continue
		}
		if d == nil {
			d = &dispute{earliest: *c}
		}
		if e := &d.earliest; c.differs < e.differs || c.differs == e.differs && c.agreed > e.agreed {
			d.earliest = *c
		}
		d.others, d.outvoted = append(d.others, seat), d.outvoted || outvoted
	}
	if d != nil {
		slices.Sort(d.others)
	}
	return d
}

// latest returns a report with only this replica's latest digest. One is sent with every heartbeat.
func (a *agreement) latest() *wire.Digests { return a.report(a.own.last, a.own.last) }

// maxHistorySent limits how many times a seat is sent the same range of digests, because one such
// report can be a megabyte.
const maxHistorySent = 3

// reportFor returns the digests to send to a seat. If the seat differs from this replica, they
// cover the range in which it diverged, so that it can find the first command that differed.
// Otherwise, or if that range is forgotten or has been sent often enough, it returns the latest
// digest.
func (a *agreement) reportFor(seat rsm.Seat) *wire.Digests {
	c := a.seats[seat]
	if c == nil || c.differs == 0 || c.differs < a.own.first() || c.historySent >= maxHistorySent {
		return a.latest()
	}
	c.historySent++
	return a.report(max(c.agreed, a.own.first()), c.differs)
}

func (a *agreement) report(first, last uint64) *wire.Digests {
	report := &wire.Digests{First: first, Confirmed: a.confirmed}
	for position := first; position <= last; position++ {
		report.Digests = append(report.Digests, a.own.at(position).Digest)
	}
	return report
}
