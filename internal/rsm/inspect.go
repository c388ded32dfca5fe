package rsm

import "context"

// Action is a kind of request that a remote caller may be allowed to make. Package auth
// publishes the type and defines its values.
type Action string

// Access is the permission that a remote caller needs for a request. The zero Access
// means that no remote caller may make the request.
type Access struct {
	Action Action
	// Key is what the action is on: a key, a key prefix or an observer's name. It is empty for an
	// action that has no such subject.
	Key string
	// NoBody keeps the request's body from the Authorize hook, which would take it for the machine's own.
	NoBody bool
	// Also lists further permissions that the request needs.
	Also []Access
}

// Inspection is what a node must know about a command before it proposes it.
type Inspection struct {
	Access Access
	// Reveals, if not nil, is another key that the command's outcome gives information
	// about. A remote caller must be allowed to read it.
	Reveals []byte

	// LargeResult says that the result may be large, so that the command must wait for [Command.Results].
	// The commands of the user's machine always do.
	LargeResult bool

	// Protocol is the first protocol version that can apply the command. Zero means any.
	// The command is not proposed until every seat supports that version.
	Protocol uint32

	// Held, if set, is a channel that the node waits on before it proposes the command, as
	// back-pressure. The service closes it when the command may be proposed.
	Held <-chan struct{}
	// Check, if set, runs on the caller's goroutine once the caller has been authorized, and may
	// refuse the command. Barrier waits until this node has applied everything that was
	// committed before the call.
	Check func(ctx context.Context, barrier func(context.Context) error) error

	// Describe returns the command's kind and subject, for a log line or an error. Only
	// the applier calls it.
	Describe func() string
}

// CheckSize returns an error if the command exceeds the limits that all services share.
func (c Command) CheckSize() error {
	switch {
	case len(c.Body) > MaxCommandBytes:
		return Errorf(ErrLimit, "the command is %d bytes; the limit is %d (4 MiB)", len(c.Body), MaxCommandBytes)
	case len(c.Key) > MaxIdempotencyKeyBytes:
		return Errorf(ErrLimit, "the idempotency key is %d bytes; the limit is %d", len(c.Key), MaxIdempotencyKeyBytes)
	}
	return nil
}
