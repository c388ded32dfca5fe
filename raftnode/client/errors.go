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
	// ErrClosed means that [Client.Close] has been called.
	ErrClosed = rsm.ErrClosed
)

var errClosed = rsm.Errorf(ErrClosed, "the client is closed")
