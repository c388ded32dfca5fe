package kv

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
)

// The limits. An error for going past one matches raftnode.ErrLimit.
const (
	MaxKeyBytes    = kvproto.MaxKeyBytes    // The longest key has 4 KiB. The shortest has one byte.
	MaxValueBytes  = kvproto.MaxValueBytes  // The longest value has 1 MiB. A value may be empty.
	MaxTxnOps      = kvproto.MaxTxnOps      // A transaction has up to 1,000 conditions and operations in all.
	MaxDeletedKeys = kvproto.MaxDeletedKeys // It deletes up to 10,000 keys.
)

var (
	// ErrNotFound means that there is no such key.
	ErrNotFound = kvproto.ErrNotFound

	// ErrConflict means that a key was not as [IfRevision] or [IfAbsent] required.
	ErrConflict = rsm.NewError("kv-conflict", "the key is not at the expected revision")

	// ErrFenced means that a write was refused because its [Fence] no longer holds, as when the
	// writer has lost its lock.
	ErrFenced = rsm.NewError("kv-fenced", "the fencing token is out of date")

	// ErrHistoryGone means that a read or a watch needs a revision that the [Retention] no longer
	// keeps. List the keys again, and watch from there.
	ErrHistoryGone = kvproto.ErrHistoryGone

	// ErrFutureRevision means that a read asks for a revision past the latest.
	ErrFutureRevision = kvproto.ErrFutureRevision
)
