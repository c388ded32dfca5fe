package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

// Retention is the cluster's rule for how much history it keeps. A change is dropped once it is
// past either limit. Zero is a field's default. If the program's state machine is watched, its history
// is trimmed by the same rule, and its size is counted separately.
type Retention struct {
	// Age is at least a second, and an hour by default. It is measured by the leaders' wall clocks,
	// and a change may stay an eighth longer.
	Age time.Duration
	// Bytes is at least 4 KiB, and 256 MiB by default. It counts the keys that have changed, the values
	// that they had, and some 50 bytes for each change.
	Bytes int64
}

// History describes the history that a cluster has.
type History struct {
	// Every revision from Oldest to Latest can be read, or watched from.
	Oldest, Latest uint64
	// Bytes is its size, as Retention counts it.
	Bytes     int64
	Retention Retention
}

// History describes the cluster's history. The only option is [Stale].
func (m *Manager) History(ctx context.Context, options ...ReadOption) (History, error) {
	var h wire.KVHistory
	if err := m.client().Ask(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_HISTORY}, readOptionsOf(options).stale, &h); err != nil {
		return History{}, fmt.Errorf("describe the history: %w", err)
	}
	return History{
		Oldest: h.GetHead().GetFloor(), Latest: h.GetHead().GetRevision(), Bytes: int64(h.GetHead().GetBytes()),
		Retention: Retention{time.Duration(h.GetRetention().GetAgeMillis()) * time.Millisecond, int64(h.GetRetention().GetBytes())},
	}, nil
}

// SetRetention replaces the cluster's rule. A client needs the permission to change the members.
func (m *Manager) SetRetention(ctx context.Context, r Retention) error {
	// An age of under a millisecond must not pass for zero.
	age := cmp.Or(r.Age.Milliseconds(), int64(cmp.Compare(r.Age, 0)))
	if err := m.trim(ctx, &wire.KVTrim{Retention: &wire.KVRetention{AgeMillis: age, Bytes: uint64(r.Bytes)}}); err != nil {
		return fmt.Errorf("set the history's retention: %w", err)
	}
	return nil
}

// TrimHistory drops the history before a revision, sooner than the [Retention] would. It returns at
// once, and the space is freed in the background. A client needs the permission to change the members.
func (m *Manager) TrimHistory(ctx context.Context, oldest uint64) error {
	if err := m.trim(ctx, &wire.KVTrim{Floor: oldest}); err != nil {
		return fmt.Errorf("trim the history: %w", err)
	}
	return nil
}

func (m *Manager) trim(ctx context.Context, trim *wire.KVTrim) error {
	_, err := m.client().Propose(ctx, &wire.KVCommand{Kind: wire.KVCommand_KIND_TRIM, Trim: trim}, "")
	return err
}

// retryIfTrimmed runs a read of several pages. If the caller did not choose its revision, and that is
// trimmed between two pages, it starts again a few times.
func retryIfTrimmed[T any](chosen uint64, read func() (T, error)) (result T, err error) {
	for range 3 {
		if result, err = read(); chosen != 0 || !errors.Is(err, ErrHistoryGone) {
			break
		}
	}
	return result, err
}
