package core

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// OutvotedError ends a replica whose state differs from a quorum's. It matches [rsm.ErrDiverged].
type OutvotedError struct{ difference string }

func (e OutvotedError) Error() string {
	return fmt.Sprintf("this node has diverged from the majority: %s; its data is kept; %s, "+
		"then move the directory away and start the node again, so that it copies the state from the others", e.difference, findTheCause)
}

func (OutvotedError) Unwrap() error { return rsm.ErrDiverged }

const findTheCause = "look for an Apply that is not deterministic, a different build or faulty memory"

// divergence decides what a replica does when [agreement] finds that its digests differ from
// another replica's.
//
// While this replica differs from a voter and is not known to be in the majority, it proposes no
// entry and answers no linearizable read. If a quorum differs from it, it stops. If an election
// timeout passes with no majority on either side, it is suspended: it refuses every call and sends
// no snapshot. It still runs Raft, so that a voter which was down can catch up and decide.
type divergence struct {
	*node
	agreement agreement
	// open is the unresolved mismatch of digests, or nil. Ticks is how long it has lasted.
	open  *dispute
	ticks int
	// describing is the mismatch for which a [Describe] job is under way, or nil. That job
	// describes the first command that differed.
	describing *dispute
	// askedBy has the seats that have asked for this replica's digests since the last tick.
	askedBy map[rsm.Seat]bool
}

func newDivergence(n *node) divergence {
	d := divergence{node: n, askedBy: map[rsm.Seat]bool{}}
	d.restart(n.Cursor)
	return d
}

// restart discards all digests and comparisons, and starts again from the position and digest in
// cursor. It is called at startup and after a snapshot is installed.
func (d *divergence) restart(cursor *wire.Cursor) {
	d.agreement = newAgreement(d.Seat, cursor.GetPosition(), cursor.GetDigest())
}

func (d *divergence) latest() *wire.Digests { return d.agreement.latest() }

// applied takes the digests of the commands that this replica has just applied.
func (d *divergence) applied(digests []CommandDigest, reconfigured bool) {
	changed := d.agreement.applied(digests)
	if reconfigured {
		d.agreement.forget(d.config)
	}
	if changed {
		d.review(true)
	}
}

// received takes another seat's digests.
func (d *divergence) received(from rsm.Seat, report *wire.Digests) {
	if report.GetDisputed() {
		d.askedBy[from] = true
	}
	d.review(d.agreement.hear(from, report))
}

func (d *divergence) tick() {
	if d.open != nil && (d.open.outvoted || d.caughtUp()) {
		d.ticks++
	}
	d.review(false)
	d.sendDigests(d.open != nil)
}

func (d *divergence) caughtUp() bool {
	return d.lag.caughtUpOnce(d.node.applied.Index) && d.node.applied.Term == d.term
}

// review works out whether this replica may have diverged from the majority. It begins to stop or
// suspend the replica, or ends a suspension, accordingly. Changed says that a comparison has a new
// result, and then the other seats are sent digests at once.
func (d *divergence) review(changed bool) {
	// A replica that is replaying its log has an old configuration, in which it may even be a
	// quorum by itself.
	if d.caughtUp() {
		d.agreement.confirm(d.config)
	}
	d.open = d.agreement.dispute(d.config)
	if d.disputed = d.open != nil; !d.disputed {
		d.ticks = 0
	}
	if changed {
		d.sendDigests(true)
	}

	switch overdue := d.ticks >= TicksPerTimeout; {
	case d.describing != nil:
	case d.open == nil && d.suspended != nil:
		d.Logger.Info("taking calls again, since no voter's digest is in dispute with this node's")
		d.suspended = nil
	case d.open == nil:
	case d.open.outvoted && (d.open.earliest.exact() || overdue), overdue && d.suspended == nil:
		d.describe(d.open)
	}
}

// sendDigests sends this replica's digests to the seats that have asked for them, or to every other
// seat if toAll is set.
func (d *divergence) sendDigests(toAll bool) {
	for _, seat := range d.config.Seats() {
		if seat != d.Seat && (toAll || d.askedBy[seat]) {
			report := d.agreement.reportFor(seat)
			report.Disputed = d.open != nil
			d.send(seat, &wire.Frame{Kind: &wire.Frame_Digests{Digests: report}})
		}
	}
	clear(d.askedBy)
}

// describe asks the applier for a readable description of the first command whose digest differed,
// for the error message. If that command is unknown or has been truncated from the log, the
// Describe job has a nil Entry.
func (d *divergence) describe(open *dispute) {
	job, at := Describe{}, open.earliest.command
	if open.earliest.exact() && at.Index != 0 {
		if entries, err := d.Log.Entries(at.Index, at.Index+1, 0); err == nil {
			job = Describe{entries[0], at.Ordinal}
		}
	}
	d.describing = open
	d.assign(job)
}

// conclude stops a replica whose state differs from a quorum's, or suspends one whose mismatch is
// still unresolved. Command is the applier's description of the first command that differed.
func (d *divergence) conclude(command string) {
	described := d.describing
	d.describing = nil
	difference := d.difference(described)
	switch {
	case described.outvoted:
		d.fail(OutvotedError{strings.TrimSuffix(difference+": "+command, ": ")})
	case d.open != nil:
		d.suspended = rsm.Errorf(rsm.ErrDiverged, "this node refuses calls, since the replicas have diverged and no majority of the voters is known to agree: %s; "+
			"start any voter that is down; if none is, %s, then stop every node and run Recover (quorate recover) on the one whose state is to be kept",
			difference, findTheCause)
		// The command may name a key that a caller must not see, so only the node's log has it.
		d.Logger.Error("the replicas have diverged", "reason", d.suspended.Error(), "command", command)
	}
}

// difference says from whom this replica differs, and where.
func (d *divergence) difference(of *dispute) string {
	var others []string
	for _, seat := range of.others {
		if name := d.NameOf(seat); name != "" {
			others = append(others, strconv.Quote(name))
		} else {
			others = append(others, fmt.Sprint("seat ", seat))
		}
	}
	text := "its writes or result differ from those of " + strings.Join(others, " and ")
	switch c := of.earliest; {
	case !c.exact():
		return fmt.Sprintf("%s at some command from position %d to %d", text, c.agreed+1, c.differs)
	case c.command.Index == 0:
		return fmt.Sprintf("%s at position %d", text, c.differs)
	default:
		return fmt.Sprintf("%s at position %d, in entry %d", text, c.differs, c.command.Index)
	}
}
