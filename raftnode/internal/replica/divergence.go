package replica

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// This file holds what a replica does when its digest differs from another's.
//
// While it is not known to be with the majority, it proposes no entry and releases no
// linearizable read. If it is outvoted, it stops. If an election timeout passes with no
// majority either way, it is suspended: it refuses every call and sends no snapshot,
// but still runs Raft, so that a voter which was down can catch up and decide.

// OutvotedError ends a replica that differs from a quorum. It matches [rsm.ErrDiverged].
type OutvotedError struct{ difference string }

func (e OutvotedError) Error() string {
	return fmt.Sprintf("this node has diverged from the majority: %s; its data is kept; %s, "+
		"then move the directory away and start the node again, so that it copies the state from the others", e.difference, findTheCause)
}

func (OutvotedError) Unwrap() error { return rsm.ErrDiverged }

// divergence is the loop's part in the comparing of digests.
type divergence struct {
	agreement
	// open is the present dispute, or nil, and ticks is how long it has lasted.
	open  *dispute
	ticks int
	// naming says that the applier has been asked to describe the command.
	naming bool
	// owed holds the seats that have asked for this replica's digest since the last tick.
	owed map[rsm.Seat]bool
}

func newDivergence(self rsm.Seat, position, digest uint64) divergence {
	return divergence{agreement: newAgreement(self, position, digest), owed: map[rsm.Seat]bool{}}
}

// inDoubt reports whether this replica's state may differ from the majority's.
func (l *loop) inDoubt() bool { return l.divergence.open != nil || l.r.suspended() != nil }

func (l *loop) hearDigests(from rsm.Seat, report *wire.Digests) {
	if report.GetDisputed() {
		l.divergence.owed[from] = true
	}
	l.reviewDigests(l.divergence.hear(from, report))
}

// reviewDigests acts on what the comparisons show. With news, it tells the others at once.
func (l *loop) reviewDigests(news bool) {
	d := &l.divergence
	// A replica that is replaying its log has an old configuration, in which it may
	// even be a quorum by itself.
	if l.caughtUp() {
		d.confirm(l.config)
	}
	if d.open = d.dispute(l.config); d.open == nil {
		d.ticks = 0
	}
	if news {
		l.sendDigests(true)
	}

	switch suspended, overdue := l.r.suspended() != nil, d.ticks >= ticksPerTimeout; {
	case d.naming:
	case d.open == nil && suspended:
		l.resume()
	case d.open == nil:
	case d.open.outvoted && (d.open.earliest.exact() || overdue), overdue && !suspended:
		d.naming = true
		l.r.applier.jobs.push(applyJob{dispute: d.open})
	}
}

func (l *loop) caughtUp() bool {
	return l.lag.arrived(l.applied.index) && l.applied.term == l.guard.term
}

func (l *loop) tickDigests() {
	d := &l.divergence
	if d.open != nil && (d.open.outvoted || l.caughtUp()) {
		d.ticks++
	}
	l.reviewDigests(false)
	l.sendDigests(d.open != nil)
}

// sendDigests reports to the seats that have asked, or to all.
func (l *loop) sendDigests(toAll bool) {
	d := &l.divergence
	if !toAll && len(d.owed) == 0 {
		return
	}
	for _, seat := range seatsOf(l.config) {
		if seat != l.r.config.Seat && (toAll || d.owed[seat]) {
			report := d.reportFor(seat)
			report.Disputed = d.open != nil
			l.r.peers.Send(seat, &wire.Frame{Kind: &wire.Frame_Digests{Digests: report}})
		}
	}
	clear(d.owed)
}

// conclude stops or suspends the replica, once the applier has described the command.
func (l *loop) conclude(d *dispute, place, command string) {
	l.divergence.naming = false
	others := make([]string, len(d.others))
	for i, seat := range d.others {
		others[i] = l.r.nameOf(seat)
	}
	difference := fmt.Sprintf("its writes or result differ from those of %s %s", strings.Join(others, " and "), place)
	if d.outvoted {
		l.fail(OutvotedError{difference + command})
		return
	}
	if l.divergence.open == nil {
		return
	}
	cause := rsm.Errorf(rsm.ErrDiverged, "this node refuses calls, since the replicas have diverged and no majority of the voters is known to agree: %s; "+
		"start any voter that is down; if none is, %s, then stop every node and run Recover (quorate recover) on the one whose state is to be kept",
		difference, findTheCause)
	// The command may name a key that a caller must not see, so only the log has it.
	l.r.config.Logger.Error("the replicas have diverged", "reason", cause.Error(), "command", strings.TrimPrefix(command, ": "))
	l.suspend(cause)
}

func (l *loop) suspend(cause error) {
	// Lead ends first, so that a call that fails under it does not stop the node.
	if reign := l.reign; reign != nil && reign.stop != nil {
		reign.stop(rsm.ErrDeposed)
		reign.stop = nil
	}
	l.r.admission.Load().end(cause)
	l.r.outbox.suspend(cause)
	l.r.leaderChanged.Notify()
}

func (l *loop) resume() {
	l.r.config.Logger.Info("taking calls again, since no voter's digest is in dispute with this node's")
	l.r.admit()
	l.r.outbox.suspend(nil)
	l.contact = contact{}
	l.renewContact()
	l.r.leaderChanged.Notify()
}

// admission is a period in which the replica takes calls. It ends with the replica's
// life, or with a suspension.
type admission struct {
	ctx context.Context //nolint:containedctx // It is only ever waited on.
	end context.CancelCauseFunc
}

func (r *Replica) admit() {
	ctx, end := context.WithCancelCause(r.life)
	r.admission.Store(&admission{ctx, end})
}

// serving returns a context that ends, with the error for a call, when the replica
// stops or is suspended.
func (r *Replica) serving() context.Context { return r.admission.Load().ctx }

// suspended returns why the replica refuses calls though it has not stopped, or nil.
func (r *Replica) suspended() error {
	if serving := r.serving(); serving.Err() != nil && r.life.Err() == nil {
		return context.Cause(serving)
	}
	return nil
}

const findTheCause = "look for an Apply that is not deterministic, a different build or faulty memory"

func (r *Replica) nameOf(seat rsm.Seat) string {
	if r.config.NameOf != nil {
		if name := r.config.NameOf(seat); name != "" {
			return strconv.Quote(name)
		}
	}
	return fmt.Sprint("seat ", seat)
}

// describeDifference says at which command a comparison found a difference. It is the
// applier's job because a service's Describe must run on that goroutine.
func (a *applier) describeDifference(c comparison) (place, what string) {
	if !c.exact() {
		return fmt.Sprintf("at some command from position %d to %d", c.agreed+1, c.differs), ""
	}
	text, at := fmt.Sprintf("at position %d", c.differs), c.command
	if at.index == 0 {
		return text, ""
	}
	text += fmt.Sprintf(", in entry %d", at.index)
	var entry unpacked
	if entries, err := a.r.log.Entries(at.index, at.index+1, 0); err != nil {
		return text, "" // The log has been cut since.
	} else if data, _, err := commandsOf(entries[0]); err != nil || entry.read(data) != nil || at.ordinal >= len(entry.commands) {
		return text, ""
	}
	command := entry.commands[at.ordinal]
	id, stamp := rsm.ServiceOf(command.service), rsm.Stamp{Proposer: command.proposer, Client: command.client}
	return text, fmt.Sprintf(": %v %s (%d bytes), proposed by %q", id, a.describe(id, command.body), len(command.body), stamp.Caller())
}
