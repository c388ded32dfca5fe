package wiring

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Members is the replicated side of package membership. A node keeps one for life.
type Members interface {
	rsm.Service

	// Found writes a cluster's first state, in which the founders are the voters,
	// in seats 1 to n.
	Found(tx *rsm.Tx, f *wire.Founding) error

	// StartOver makes the disk that sends a claim the only server, in a new seat, at
	// the beginning of an epoch. Every other seat is dropped, every running operation
	// is cancelled, and the policy is switched off.
	StartOver(tx *rsm.Tx, c *wire.Claim, unixTime int64) error

	// Admit proposes a claim, after which [Seating.Judge] shows its seat. The claim
	// is rejected if its name has a holder that is not among probed: the seats
	// that were found not to answer.
	Admit(ctx context.Context, conn rsm.Conn, c *wire.Claim, probed []rsm.Seat) error

	// Seating returns the applied state, and a channel that is closed at its next
	// change.
	Seating() (Seating, <-chan struct{})

	// Applying returns the state as the running command sees it. It is only for the
	// goroutine that applies commands.
	Applying() Seating
}

// Seating is the state of membership at one moment, seen seat by seat. It never
// changes, and what its methods return is the caller's own.
type Seating interface {
	// Version grows with every change of seats, roles, names or addresses. It is
	// zero before there is any state.
	Version() uint64

	// Joint reports whether a change of voters is half made.
	Joint() bool

	// Servers returns every seat in order, pending ones too.
	Servers() []*wire.Server

	// Claim returns what the roster holds for a seat, or nil.
	Claim(seat rsm.Seat) *wire.Claim

	// Tombstone returns what remains of a seat that was dropped, or nil.
	Tombstone(seat rsm.Seat) *wire.Tombstone

	// IsVoter and IsLearner report which role a seat holds, if any.
	IsVoter(seat rsm.Seat) bool
	IsLearner(seat rsm.Seat) bool

	// WaitingFor returns what is missing for a seat to hold the role that the goal
	// asks, or "". A seat that only waits for its replacement to arrive lacks nothing.
	WaitingFor(seat rsm.Seat) string

	// Judge says what admitting a claim would do, by the rules that apply does.
	Judge(c *wire.Claim) Verdict

	// Tolerance returns how many more voters could fail, whichever they were, and
	// leave a healthy majority. It is zero if there is none even now.
	Tolerance(h rsm.Health) int

	// Running returns the running operations, oldest first.
	Running(h rsm.Health) []Operation
}

// Operation is a running operation. Its fields are those of a membership.Status.
type Operation struct{ Key, Request, By, Reason, WaitingFor string }

// Verdict is what the roster and the goal say to a disk's claim.
type Verdict struct {
	// Seat, if not zero, is the seat that the disk has.
	Seat rsm.Seat
	// Outdated, with Seat, says that the claim's name, address, zone, tags or
	// versions differ from the roster's, and that admitting it updates them.
	Outdated bool
	// Tombstone, if not nil, says that the disk's seat was dropped.
	Tombstone *wire.Tombstone
	// Wanted says of a blank disk that admitting the claim would seat it, and
	// of a tombstoned one that it should set its data aside and claim afresh.
	Wanted bool
	// Holders, with Wanted, are the seats that hold the name or UUID now. The
	// claim must not be admitted while one of them answers. A seat that an
	// operation is replacing under its own name is left out.
	Holders []*wire.Server
	// Waiting says why a disk is neither seated nor wanted, and the remedy.
	Waiting string
	// Err refuses the claim for good.
	Err error
}

// RemovalError says who dropped a seat, when and why.
func RemovalError(t *wire.Tombstone) error {
	text := strconv.Quote(t.GetName()) + " was removed from the cluster"
	if t.GetSucceeded() {
		text = "another disk took this one's place as " + strconv.Quote(t.GetName())
	}
	text += " at " + time.Unix(t.GetUnixTime(), 0).UTC().Format(time.RFC3339)
	if t.GetBy() != "" {
		text += fmt.Sprintf(", as asked by %q", t.GetBy())
	}
	if t.GetReason() != "" {
		text += fmt.Sprintf(", for the reason %q", t.GetReason())
	}
	return rsm.Errorf(rsm.ErrRemoved, "%s", text)
}
