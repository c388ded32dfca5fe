package client

import "github.com/quorate/quorate/internal/rsm"

// The errors that any call can return, for [errors.Is]. They are the same values as package
// raftnode's.
var (
	// ErrNotApplied means that a write changed nothing, and never will.
	ErrNotApplied = rsm.ErrNotApplied
	// ErrOutcomeUnknown means that a write may have taken effect, or may yet.
	ErrOutcomeUnknown = rsm.ErrOutcomeUnknown
	// ErrInvalid means that a request or a [Config] is not valid.
	ErrInvalid = rsm.ErrInvalid
	// ErrLimit means that a request exceeds a limit, which the message names.
	ErrLimit = rsm.ErrLimit
	// ErrOverloaded means that a call failed after the connection or a server had no room for it, or
	// a server had no file descriptor for the client. The error also matches the reason why the client
	// stopped retrying, such as the end of the context. Make fewer calls or connections at once.
	ErrOverloaded = rsm.ErrOverloaded
	// ErrClosed means that the client has stopped. See [Client.Err].
	ErrClosed = rsm.ErrClosed
	// ErrRemoved means that an observer was removed from the cluster.
	ErrRemoved = rsm.ErrRemoved
)

// ErrNewEpoch is the reason that a client's sessions are lost when it moves to a cluster that was
// restored, recovered or founded again. If the cluster was founded again, the calls and watches in
// flight also fail with this error.
var ErrNewEpoch = rsm.ErrNewEpoch

var errClosed = rsm.Errorf(ErrClosed, "the client is closed")
