package kv

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
)

// The limits. An error for going past one matches raftnode.ErrLimit.
const (
	MaxKeyBytes   = kvproto.MaxKeyBytes   // The longest key has 4 KiB. The shortest has one byte.
	MaxValueBytes = kvproto.MaxValueBytes // The longest value has 1 MiB. A value may be empty.
)

var (
	// ErrNotFound means that there is no such key.
	ErrNotFound = rsm.NewError("kv-not-found", "no such key")

	// ErrConflict means that a key was not as [IfRevision] or [IfAbsent] required.
	ErrConflict = rsm.NewError("kv-conflict", "the key is not at the expected revision")

	// ErrFenced means that the [Fence] of a write no longer stands.
	ErrFenced = rsm.NewError("kv-fenced", "the fencing token is out of date")

	// ErrHistoryGone means that a watch cannot tell every change since its
	// revision. List the keys again, and watch from there.
	ErrHistoryGone = rsm.NewError("kv-history-gone", "the changes since that revision are no longer kept")
)
