package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

const (
	exitDone     = 0
	exitFailed   = 1
	exitUsage    = 2
	exitNotFound = 3
	exitRemoved  = 4
	exitConflict = 5
)

// usageError is a fault in the command line. Nothing was changed.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
	if child, ok := errors.AsType[childError](err); ok {
		return child.code
	}
	switch {
	case errors.Is(err, errOutputClosed):
		return exitSignalBase + int(syscall.SIGPIPE)
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, raftnode.ErrOutcomeUnknown):
		// The write may have been applied, so this must not be exitNotFound, from which a script
		// would conclude that nothing changed.
		return exitFailed
	case errors.Is(err, kv.ErrConflict): // It may match kv.ErrNotFound too.
		return exitConflict
	case errors.Is(err, kv.ErrNotFound), errors.Is(err, lease.ErrNotFound),
		errors.Is(err, membership.ErrUnknownMember), errors.Is(err, membership.ErrUnknownOperation):
		return exitNotFound
	case errors.Is(err, raftnode.ErrRemoved):
		return exitRemoved
	}
	return exitFailed
}
