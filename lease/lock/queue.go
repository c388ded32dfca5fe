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
	// ended, or someone has deleted or overwritten it. A holder that can neither
	// watch nor read its key must assume the same, and its key is then removed.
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

// awaitChange returns once key has changed since a revision, or may have. It calls
// inPlace, if that is not nil, whenever the server confirms the watch with no change,
// and returns early if the answer is false.
func (q queue) awaitChange(ctx context.Context, key string, since uint64, inPlace func() bool) error {
	for update, err := range q.keys.Watch(ctx, key, kv.After(since)) {
		if errors.Is(err, kv.ErrHistoryGone) {
			break
		} else if err != nil {
			return err
		}
		if len(update.Events) > 0 || inPlace != nil && !inPlace() {
			break
		}
	}
	return nil
}
