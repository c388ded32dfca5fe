package rsm

import "context"

// Throttler is a Service that may hold a command back before it is proposed.
type Throttler interface {
	// Throttle runs on the proposing node, on the caller's goroutine, for
	// every command of the service but those of a [Term], before the command
	// is queued. It returns nil once the command may go, nearly always at
	// once. It fails only because ctx has ended, so ctx must also end when
	// the replica stops. The command is then not applied.
	Throttle(ctx context.Context, command []byte) error
}
