package lock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/lockfsm"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
)

// MaxNameBytes is the length of the longest name of a mutex or an election. The shortest has one
// byte.
const MaxNameBytes = 1 << 10

var (
	// ErrHeld means that [Mutex.TryLock] would have had to wait.
	ErrHeld = lockfsm.ErrHeld
	// ErrLost means that a holder's or a waiter's key is gone: its lease has
	// ended, or someone has deleted or overwritten it. A holder that can neither
	// watch nor read its key must assume the same, and its key is then removed.
	ErrLost = lockfsm.ErrLost
	// ErrReleased is the cause with which Unlock and Resign end a context.
	ErrReleased = lockfsm.ErrReleased
	// ErrNoLeader means that an election has no candidate.
	ErrNoLeader = errors.New("there is no candidate")
)

// queue is the keys of one mutex or election, in the order of their revisions.
type queue struct {
	keys       *kv.Manager
	kind, name string
}

// prefix returns the prefix of the queue's keys. It escapes the name, so that no queue's prefix
// starts with another's.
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

// failed adds the queue's kind and name to an error.
func (q queue) failed(err error) error { return fmt.Errorf("%s %.128q: %w", q.kind, q.name, err) }

func (q queue) client() *kvproto.Client { return (*kvproto.Client)(q.keys) }

// watchKey watches one key of the queue. Unlike an ordinary watch, it costs the server nothing
// while other keys change.
func (q queue) watchKey(ctx context.Context, key string, after uint64) iter.Seq2[kv.Update, error] {
	return (*kv.Manager)(q.client().Queued()).Watch(ctx, key, kv.After(after))
}
