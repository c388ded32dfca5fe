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
	// maxCalls bounds one connection's calls in flight, including watches.
	maxCalls = 4 * maxWatches

	// maxConnBytes bounds the total size of the commands that a [Conn] has in flight.
	maxConnBytes = 16 << 20
	// maxConnCommands bounds the number of commands that a [Conn] has in flight. It is below
	// maxCalls so that commands leave room for reads, and so that they wait in awaitRoom and not in
	// gRPC. A command that times out in awaitRoom is known not to have been sent.
	maxConnCommands = maxCalls - maxWatches
	// maxServerBytes bounds the commands that a [Server] holds for all its callers. It refuses
	// more with [rsm.ErrOverloaded], and the callers retry.
	maxServerBytes = 64 << 20
	// callWeight is added to each command's size, so that a bound on bytes also bounds the number.
	callWeight = 2 << 10

	// answerPiece is the most of a query's answer that goes in one message.
	answerPiece = 32 << 10
	// maxAnswerBacklog bounds the unsent answers that a server holds for one connection. Answers
	// of a single piece are not counted.
	maxAnswerBacklog = 32 << 20
)

var (
	errTooManyWatches = rsm.Errorf(rsm.ErrLimit, "a connection is limited to %d watches; end some, or watch a common prefix", maxWatches)
	errTooManyFollows = rsm.Errorf(rsm.ErrLimit, "a connection is limited to %d streams of beacons; one is enough", maxWatches)

	errServerOverloaded = rsm.NotApplied(rsm.Errorf(rsm.ErrOverloaded,
		"the server is overloaded, with %d MiB of writes under way", maxServerBytes>>20))
)

// weight returns how many bytes a command counts as. It is capped so that an oversized command
// reaches the check that refuses it, and does not wait forever for room.
func weight(body []byte) int64 { return int64(min(len(body), rsm.MaxCommandBytes) + callWeight) }

// awaitRoom waits until a connection may send a command of the given weight.
func awaitRoom(ctx context.Context, room *semaphore.Weighted, weight int64) error {
	if ctx.Err() != nil {
		return rsm.NotApplied(context.Cause(ctx))
	}
	if room.TryAcquire(weight) {
		return nil
	}
	if room.Acquire(ctx, weight) == nil {
		// Check the deadline again. Calls often share one, so the capacity just acquired may have
		// been freed by a call that timed out. Sending the command now would turn "not applied"
		// into "outcome unknown".
		if !pastDeadline(ctx) {
			return nil
		}
		room.Release(weight)
	}
	return rsm.NotApplied(rsm.Errorf(rsm.ErrOverloaded,
		"the connection is overloaded, at its limit of %d writes or %d MiB under way: %w",
		maxConnCommands, maxConnBytes>>20, context.Cause(ctx)))
}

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
