package client

import "github.com/quorate/quorate/internal/rsm"

// The errors that any call can meet, for [errors.Is]. They are the same values
// as package raftnode's.
var (
	// ErrNotApplied means that a write changed nothing, and never will.
	ErrNotApplied = rsm.ErrNotApplied
	// ErrOutcomeUnknown means that a write may have taken effect, or may yet.
	ErrOutcomeUnknown = rsm.ErrOutcomeUnknown
	// ErrInvalid means that a request or a [Config] makes no sense.
	ErrInvalid = rsm.ErrInvalid
	// ErrLimit means that a request is past a limit, which the message names.
	ErrLimit = rsm.ErrLimit
	// ErrOverloaded means that a write was given up after the connection or a server
	// had no room for it. The error also matches why it was given up, such as the end
	// of its context. Send fewer at once.
	ErrOverloaded = rsm.ErrOverloaded
	// ErrClosed means that the client has stopped. See [Client.Err].
	ErrClosed = rsm.ErrClosed
	// ErrRemoved means that an observer was removed from the cluster.
	ErrRemoved = rsm.ErrRemoved
)

// ErrNewEpoch is why a client's sessions are lost when it follows a cluster that was
// restored, recovered or founded anew. In the last case the calls and watches under
// way fail with it too.
var ErrNewEpoch = rsm.ErrNewEpoch

var errClosed = rsm.Errorf(ErrClosed, "the client is closed")
