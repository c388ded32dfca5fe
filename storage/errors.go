package storage

import (
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/rsm"
)

var (
	// ErrInUse means that another Store, in any process, has the directory open.
	ErrInUse = errors.New("in use")
	// ErrNewerFormat means that a later release wrote the directory or snapshot.
	ErrNewerFormat = rsm.ErrNewerFormat
	// ErrDamaged means that part of a directory or snapshot is missing or altered.
	ErrDamaged = rsm.ErrDamaged
)

var errClosed = fmt.Errorf("storage is %w", rsm.ErrClosed)

// damaged returns an [ErrDamaged] error for a data directory, with advice for the operator. If one of
// args shows that a file could not be opened for want of a descriptor, it returns that instead.
func damaged(format string, args ...any) error {
	for _, arg := range args {
		if err, ok := arg.(error); ok && descriptors.Explain(err) != nil {
			return descriptors.Explain(err)
		}
	}
	return fmt.Errorf("%w: %w; if the rest of the cluster has a leader, move the directory away and start the node again, "+
		"so that it copies the data; if this is the only copy, restore a backup",
		ErrDamaged, fmt.Errorf(format, args...))
}

// suggestSalvage adds the advice to salvage if err is [ErrDamaged]. It is for errors from the
// log, since a damaged state cannot be salvaged.
func suggestSalvage(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf(`%w, or keep only what precedes the damage with "quorate recover --salvage"`, err)
}

func newerFormat(found, known uint64) error {
	return fmt.Errorf("%w (%d, and this build reads up to %d); run the release that wrote it, or a later one",
		ErrNewerFormat, found, known)
}

func unwritable(err error) error {
	if shortage := descriptors.Explain(err); shortage != nil {
		return shortage
	}
	return fmt.Errorf("cannot be written: %w; give this user write access to it, or choose another directory", err)
}
