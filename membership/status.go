package membership

import (
	"context"
	"fmt"
	"iter"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// State says whether an operation is running, or how it ended.
type State string

// An operation starts as Running. Each of the other states is final.
const (
	Running State = "running"
	// Done means that the members that were to leave have been dropped, and that
	// every newcomer has applied the log entry that gave it its role.
	Done State = "done"
	// Superseded means that a later request contradicted the operation.
	Superseded State = "superseded"
	// Cancelled means that [Manager.Cancel] withdrew it.
	Cancelled State = "cancelled"
)

// Status describes an operation at one moment.
type Status struct {
	Key string
	// Request is what was asked, in words; By is who asked, and Reason why.
	Request, By, Reason string
	State               State
	// WaitingFor, while the operation is running, says what it needs next and
	// how to bring that about. It is for people, and its wording may change.
	WaitingFor string
	// SupersededBy is the key of the operation whose start or cancellation
	// superseded this one.
	SupersededBy string

	// DryRun says that nothing was changed. State and WaitingFor are what they
	// would be at the start, and Effects lists the edits that the goal would get
	// and the operations that would be superseded.
	DryRun  bool
	Effects []string
}

func decodeStatus(w *wire.MembershipStatus) Status {
	return Status{
		Key: w.GetKey(), Request: w.GetRequest(), By: w.GetBy(), Reason: w.GetReason(), State: State(w.GetState()),
		WaitingFor: w.GetWaitingFor(), SupersededBy: w.GetSupersededBy(), Effects: w.GetEffects(),
	}
}

// final reports whether the status can no longer change.
func (s Status) final() bool { return s.State != Running || s.DryRun }

// Operation is a handle on one request. The cluster carries the request out
// whether or not anyone holds or waits on the handle. It is safe for concurrent
// use, and its methods work even on the node that the operation removes.
type Operation struct {
	// Key identifies the operation. Pass it to [Manager.Operation] to get the operation again, from
	// any node or client.
	Key string

	conn rsm.Conn
	// known is the status when the handle was made.
	known Status
}

func (m *Manager) newOperation(status *wire.MembershipStatus) *Operation {
	return &Operation{Key: status.GetKey(), conn: m.conn(), known: decodeStatus(status)}
}

// Watch yields the operation's status, and again whenever it changes, until the
// operation has ended. It skips a WaitingFor that lasts less than 100 ms. An
// error is the last thing yielded.
func (op *Operation) Watch(ctx context.Context) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if op.known.final() {
			yield(op.known, nil)
			return
		}
		var last Status
		request := &wire.MembershipWatch{Kind: &wire.MembershipWatch_Operation{Operation: op.known.Key}}
		for answer, err := range watch[wire.MembershipStatus](ctx, op.conn, request) {
			if err != nil {
				yield(Status{}, err)
				return
			}
			status := decodeStatus(answer)
			if status.State == last.State && status.WaitingFor == last.WaitingFor {
				continue
			}
			if last = status; !yield(status, nil) || status.final() {
				return
			}
		}
		yield(Status{}, rsm.Errorf(rsm.ErrInterrupted, "the stream ended before the operation %q did", op.known.Key))
	}
}

// Status returns the operation's present status.
func (op *Operation) Status(ctx context.Context) (status Status, err error) {
	for status, err = range op.Watch(ctx) {
		break
	}
	return status, err
}

// Wait returns nil once the operation is done, and at once for a dry run. If
// the operation ends otherwise, the error matches [ErrSuperseded] or
// [ErrCancelled]. If ctx ends first, the error matches ctx's and says what the
// operation is waiting for; the operation keeps running.
func (op *Operation) Wait(ctx context.Context) error {
	last := op.known
	for status, err := range op.Watch(ctx) {
		switch {
		case err == nil:
			last = status
		case last.WaitingFor == "":
			return fmt.Errorf("wait for the operation %q (%s): %w", last.Key, last.Request, err)
		default:
			return fmt.Errorf("the operation %q (%s) is waiting for %s: %w", last.Key, last.Request, last.WaitingFor, err)
		}
	}
	switch {
	case last.DryRun:
	case last.State == Superseded:
		return rsm.Errorf(ErrSuperseded, "the operation %q (%s) was superseded by %q", last.Key, last.Request, last.SupersededBy)
	case last.State == Cancelled:
		return rsm.Errorf(ErrCancelled, "the operation %q (%s) was cancelled", last.Key, last.Request)
	}
	return nil
}
