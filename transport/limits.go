package transport

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/quorate/quorate/internal/rsm"
)

// gRPC reads whatever a caller sends, so a request that waits at a server uses that server's
// memory. These limits make requests wait at the caller instead.
const (
	// maxMessageBytes bounds one gRPC message. It leaves room for parcelBytes of frames, followed
	// by a log entry that holds the largest command.
	maxMessageBytes = 4 * rsm.MaxCommandBytes
	// maxWatches bounds one connection's watches, and separately its streams of beacons.
	maxWatches = 1000
	// maxCalls bounds one connection's calls in flight, including watches. It is above the sum of the
	// limits below, so calls of one kind leave room for the others, and wait in a [lane] and not in
	// gRPC. A command that times out in a lane is known not to have been sent.
	maxCalls = 8500

	// maxConnBytes bounds the total size of the requests that a [Conn] has in flight in one lane.
	maxConnBytes = 16 << 20
	// These bound the number of requests in each lane. Polls are queries that wait for a position. A
	// machine's other queries have a lane like that of the reads.
	maxConnCommands = 3000
	maxConnRenewals = 500
	maxConnReads    = 256
	maxConnPolls    = 3000
	// maxServerBytes bounds the commands that a [Server] holds for all its callers. It refuses
	// more with [rsm.ErrOverloaded], and the callers retry.
	maxServerBytes = 64 << 20
	// maxRenewalBytes is kept for renewals, in addition to maxServerBytes.
	maxRenewalBytes = 16 << 20
	// callWeight is added to each command's size, so that a bound on bytes also bounds the number.
	callWeight = 2 << 10
	// readWeight is the memory of a read that waits at a server, with its goroutine.
	readWeight = 16 << 10

	// A command's answer of up to smallAnswer bytes is not counted while it is being sent.
	smallAnswer = 1 << 10
)

var (
	errTooManyWatches = rsm.Errorf(rsm.ErrLimit, "a connection is limited to %d watches; end some, or watch a common prefix", maxWatches)
	errTooManyFollows = rsm.Errorf(rsm.ErrLimit, "a connection is limited to %d streams of beacons; one is enough", maxWatches)

	errServerOverloaded = rsm.NotApplied(rsm.Errorf(rsm.ErrOverloaded,
		"the server is overloaded, with too many writes under way"))
	errTooManyReads = rsm.Errorf(rsm.ErrOverloaded, "the server is overloaded, with too many reads waiting")
	// The client sends the command again under its idempotency key, and gets the stored result.
	errResultDropped = rsm.OutcomeUnknown(rsm.Errorf(rsm.ErrOverloaded,
		"the server is overloaded with results that are not yet sent, and has dropped this one"))
)

// weight returns how many bytes a command counts as. It is capped so that an oversized command
// reaches the check that refuses it, and does not wait forever for room.
func weight(body []byte) int64 { return int64(min(len(body), rsm.MaxCommandBytes) + callWeight) }

// lane limits the requests of one kind that a [Conn] has in flight.
type lane struct {
	what  string
	calls int64
	room  *semaphore.Weighted
}

func newLane(what string, calls int64) lane {
	return lane{what, calls, semaphore.NewWeighted(maxConnBytes)}
}

// weight returns how much room a request takes.
func (l lane) weight(body []byte) int64 { return max(weight(body), maxConnBytes/l.calls) }

// enter waits until a request may be sent. Unless it fails, the caller must call leave.
func (l lane) enter(ctx context.Context, body []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if l.room.TryAcquire(l.weight(body)) {
		return nil
	}
	if l.room.Acquire(ctx, l.weight(body)) == nil {
		// Check the deadline again. Calls often share one, so the capacity just acquired may have
		// been freed by a call that timed out. Sending a command now would turn "not applied"
		// into "outcome unknown".
		if !pastDeadline(ctx) {
			return nil
		}
		l.leave(body)
	}
	return rsm.Errorf(rsm.ErrOverloaded, "the connection is overloaded, at its limit of %d %s or %d MiB under way: %w",
		l.calls, l.what, maxConnBytes>>20, context.Cause(ctx))
}

func (l lane) leave(body []byte) { l.room.Release(l.weight(body)) }

// pastDeadline reports whether ctx's deadline has passed. If it has, it first waits for ctx's timer
// to fire, so that ctx.Err is set.
func pastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	if !ok || time.Now().Before(deadline) {
		return false
	}
	<-ctx.Done()
	return true
}
