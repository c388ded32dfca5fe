package kvsvc

import (
	"context"
	"math"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// progressInterval is how often a watcher is sent the latest revision while only other keys
// change. Without that, the revision from which it would resume would drop out of the history.
const progressInterval = time.Second

// Watch streams the changes under a prefix.
func (s *Service) Watch(ctx context.Context, request []byte, turn *quota.Turn, send func([]byte) error) error {
	feed, err := s.OpenFeed(request)
	if err != nil {
		return err
	}
	defer feed.Close()
	progress := time.NewTicker(progressInterval)
	defer progress.Stop()
	if feed.queued {
		progress.Stop()
	}
	for room := readBytes; ctx.Err() == nil; {
		if err := turn.Await(ctx, room); err != nil {
			return err
		}
		message, needs, err := feed.next(room)
		if room = max(needs, readBytes); message != nil {
			err = send(message)
		} else if err == nil && needs == 0 {
			turn.End()
			select {
			case <-feed.Woken():
			case <-progress.C:
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Feed yields the messages of one watch, and never blocks. It is for one goroutine.
type Feed struct {
	history *history
	watcher *watcher
	// sent is the revision through which the reader has every change. Opened says that it has had
	// the first message, which tells it the revision that the watch starts after.
	sent   uint64
	opened bool
	queued bool // See [wire.KVWatch.Queued].
}

// OpenFeed starts the watch that request asks for. The caller must close the result.
func (s *Service) OpenFeed(request []byte) (*Feed, error) {
	var r wire.KVWatch
	if err := rsm.Decode(request, "kv watch", &r); err != nil {
		return nil, err
	}
	if err := kvproto.ValidatePrefix(r.GetPrefix()); err != nil {
		return nil, err
	}
	if r.GetQueued() && r.After != nil {
		r.After = new(s.queues.unchangedThrough(r.GetPrefix(), r.GetAfter()))
	}
	w, start, err := s.history.subscribe(string(r.GetPrefix()), r.After)
	if err != nil {
		return nil, err
	}
	return &Feed{history: &s.history, watcher: w, sent: start, queued: r.GetQueued()}, nil
}

// Next returns the next message, or nil if there is none for now.
func (f *Feed) Next() ([]byte, error) {
	message, _, err := f.next(math.MaxInt)
	return message, err
}

// next is like Next, but if the message would need more than room bytes, it returns only how many.
func (f *Feed) next(room int) (message []byte, needs int, _ error) {
	if !f.opened {
		f.opened = true
		return encodeChanges(nil, f.sent), 0, nil
	}
	for {
		switch b, err := f.history.read(f.watcher, room); {
		case err != nil:
			return nil, 0, err
		case len(b.changes) > 0 || b.through > f.sent:
			f.sent = b.through
			return encodeChanges(b.changes, b.through), 0, nil
		case !b.more:
			return nil, b.needs, nil
		}
	}
}

// Woken returns a channel that has a value when a key under the prefix has changed, or the watch
// has ended, since Next returned nil.
func (f *Feed) Woken() <-chan struct{} { return f.watcher.woken }

// Close ends the watch.
func (f *Feed) Close() { f.history.unsubscribe(f.watcher) }

func encodeChanges(changes []change, through uint64) []byte {
	message := &wire.KVEvents{Events: make([]*wire.KVEvent, len(changes)), Through: through}
	for i, c := range changes {
		message.Events[i] = &wire.KVEvent{Key: c.key, Revision: c.revision, Record: c.record, EndedLease: uint64(c.endedLease)}
	}
	return rsm.Encode(message)
}
