package rsm

// Throttler is a Service that may hold a command back before it is proposed.
type Throttler interface {
	// Throttle runs on the proposing node, on the caller's goroutine, for
	// every command of the service but those of a [Term]. It returns nil if
	// the command may go at once, and otherwise a channel that is closed when
	// it may.
	Throttle(command []byte) <-chan struct{}
}
