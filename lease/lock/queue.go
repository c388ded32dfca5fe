package lock

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
)

// MaxNameBytes is the length of the longest name. The shortest has one byte.
const MaxNameBytes = 1 << 10

var (
	// ErrHeld means that [Mutex.TryLock] would have had to wait.
	ErrHeld = errors.New("the lock is held")
	// ErrLost means that a holder's or a waiter's key is gone: its lease has
	// ended, or someone has deleted or overwritten it. A holder that can no longer
	// watch its key must assume the same.
	ErrLost = errors.New("the place in the queue is lost: its lease has ended, or its key was changed")
	// ErrReleased is the cause with which Unlock and Resign end a context.
	ErrReleased = errors.New("the lock was released")
	// ErrNoLeader means that an election has no candidate.
	ErrNoLeader = errors.New("there is no candidate")
)

// queue is the keys of one mutex or election, in the order of their revisions.
type queue struct {
	keys       *kv.Manager
	kind, name string
}

// prefix is escaped so that no queue lies inside another.
func (q queue) prefix() string { return "quorate/" + q.kind + "/" + url.PathEscape(q.name) + "/" }

func (q queue) validate() error {
	switch {
	case q.name == "":
		return rsm.Errorf(rsm.ErrInvalid, "the name is empty: a name has from 1 byte to 1 KiB")
	case len(q.name) > MaxNameBytes:
		return rsm.Errorf(rsm.ErrLimit, "the name has %d bytes, and the limit is 1 KiB: use a shorter one", len(q.name))
	}
	return nil
}

// failed says which queue an error is about.
func (q queue) failed(err error) error { return fmt.Errorf("%s %.128q: %w", q.kind, q.name, err) }

// ahead returns the key just ahead of own, or "" if there is none, and the revision
// as of which that is so. Nobody can join ahead of a key that exists, so even a
// listing in several pages cannot miss one who is.
func (q queue) ahead(ctx context.Context, own kv.Fence) (key string, asOf uint64, err error) {
	var nearest uint64
	present := false
	for page, err := range q.keys.Pages(ctx, q.prefix()) {
		if err != nil {
			return "", 0, err
		}
		asOf = page.Revision
		for _, e := range page.Entries {
			present = present || e.Revision == own.Token
			if nearest < e.Revision && e.Revision < own.Token {
				key, nearest = e.Key, e.Revision
			}
		}
	}
	if !present {
		return "", 0, ErrLost
	}
	return key, asOf, nil
}

// awaitChange returns once key has changed since a revision, or may have.
func (q queue) awaitChange(ctx context.Context, key string, since uint64) error {
	for update, err := range q.keys.Watch(ctx, key, kv.After(since)) {
		if err != nil && !errors.Is(err, kv.ErrHistoryGone) {
			return err
		}
		if len(update.Events) > 0 {
			break
		}
	}
	return nil
}

// awaitLoss returns [ErrLost] once own no longer stands, or why it cannot tell.
func (q queue) awaitLoss(ctx context.Context, own kv.Fence, since uint64) error {
	for {
		err := q.awaitChange(ctx, own.Key, since)
		if err == nil {
			_, since, err = q.ahead(ctx, own)
		}
		if err != nil {
			return err
		}
	}
}
