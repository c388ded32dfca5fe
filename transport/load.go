package transport

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/quorate/quorate/internal/rsm"
)

// gRPC reads whatever a caller sends, so a command that waits at a server takes
// up that server's memory. These bounds make it wait at its caller instead.
const (
	// connectionLoad is how many bytes of commands a [Conn] has under way.
	connectionLoad = 16 << 20
	// connectionCommands bounds their number. It is below maxCalls, so that they
	// leave room for reads, and wait here, where it is known that they were not sent.
	connectionCommands = maxCalls - maxWatches
	// serverLoad is how many bytes a [Server] holds for all its callers. It
	// refuses more with [rsm.ErrOverloaded], and they try again.
	serverLoad = 64 << 20
	// callWeight is added to each command's size, to bound their number too.
	callWeight = 2 << 10
)

// weight is what a command counts for. One that is too large is refused for
// that elsewhere, so it must not wait for ever here.
func weight(body []byte) int64 { return int64(min(len(body), rsm.MaxCommandBytes) + callWeight) }

// connectionWeight is what a command counts for at a [Conn].
func connectionWeight(body []byte) int64 { return max(weight(body), connectionLoad/connectionCommands) }

var errServerOverloaded = rsm.NotApplied(rsm.Errorf(rsm.ErrOverloaded,
	"the server is overloaded, with %d MiB of writes under way", serverLoad>>20))

// awaitRoom waits until a connection may send a command of the given weight.
func awaitRoom(ctx context.Context, room *semaphore.Weighted, weight int64) error {
	if ctx.Err() != nil {
		return rsm.NotApplied(context.Cause(ctx))
	}
	if room.TryAcquire(weight) {
		return nil
	}
	if room.Acquire(ctx, weight) == nil {
		// Calls often share a deadline, and one that ends makes room for the next.
		if deadline, ok := ctx.Deadline(); !ok || time.Now().Before(deadline) {
			return nil
		}
		room.Release(weight)
		<-ctx.Done()
	}
	return rsm.NotApplied(rsm.Errorf(rsm.ErrOverloaded,
		"the connection is overloaded, at its limit of %d writes or %d MiB under way: %w",
		connectionCommands, connectionLoad>>20, context.Cause(ctx)))
}
