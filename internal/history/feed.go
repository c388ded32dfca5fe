package history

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

// Run sends the feed's messages, as [rsm.Watcher] describes, and then closes it.
func (f *Feed) Run(ctx context.Context, turn *quota.Turn, send func([]byte) error) error {
	defer f.Close()
	progress := time.NewTicker(progressInterval)
	defer progress.Stop()
	if f.queued {
		progress.Stop()
	}
	for room := readBytes; ctx.Err() == nil; {
		if err := turn.Await(ctx, room); err != nil {
			return err
		}
		message, needs, err := f.next(room)
		if room = max(needs, readBytes); message != nil {
			err = send(message)
		} else if err == nil && needs == 0 {
			turn.End()
			select {
			case <-f.Woken():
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

// Feed yields the messages of one watch, and waits only for the disk. It is for one goroutine.
//
// It reads the history for as long as the reader is behind the recent changes, and then those.
type Feed struct {
	recent *Recent
	read   rsm.ReadState
	// Watcher is nil until the feed has caught up. Until then it reads replay.
	watcher *watcher
	replay  replay
	// sent is the revision through which the reader has every change. Opened says that it has had
	// the first message, which tells it the revision that the watch starts after.
	sent   uint64
	opened bool
	// These are as in [wire.KVWatch].
	queued, previous bool
}

// Open starts a watch, whose changes come from h and, before those, from log. The request may start after
// any revision up to the latest change's, or up to reached. The caller must close or run the result.
func (h *Recent) Open(log *Log, r *wire.KVWatch, reached uint64, read rsm.ReadState) (*Feed, error) {
	start := h.Latest()
	if reached = max(reached, start); r.GetAfter() > reached {
		// The replica caught up before the watch began, so it is not merely behind.
		return nil, rsm.Errorf(kvproto.ErrHistoryGone, "%s %d is unknown to this cluster, whose latest is %d: list the keys again", log.Unit, r.GetAfter(), reached)
	}
	if r.After != nil {
		start = r.GetAfter()
	}
	f := &Feed{recent: h, read: read, sent: start, queued: r.GetQueued(), previous: r.GetPrevious()}
	if f.watcher = h.subscribe(string(r.GetPrefix()), start); f.watcher != nil {
		return f, nil
	}
	f.replay = newReplay(log, r.GetPrefix(), start)
	err := read(func(view *rsm.View) error {
		_, err := f.replay.check(view)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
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
		return f.encode(nil), 0, nil
	}
	for {
		switch b, err := f.nextBatch(room); {
		case err != nil:
			return nil, 0, err
		case len(b.changes) > 0 || b.through > f.sent:
			f.sent = max(f.sent, b.through)
			return f.encode(b.changes), 0, nil
		case !b.more:
			return nil, b.needs, nil
		}
	}
}

func (f *Feed) nextBatch(room int) (b batch, err error) {
	if f.watcher != nil {
		return f.recent.read(f.watcher, room)
	}
	err = f.read(func(view *rsm.View) (err error) {
		b, err = f.replay.read(view, room)
		return err
	})
	if err == nil && !b.more && b.needs == 0 {
		f.watcher, b.more = f.recent.subscribe(string(f.replay.prefix), b.through), true
	}
	return b, err
}

// Woken returns a channel that has a value when a key under the prefix has changed, or the watch
// has ended, since Next returned nil.
func (f *Feed) Woken() <-chan struct{} { return f.watcher.woken }

// Close ends the watch.
func (f *Feed) Close() {
	if f.watcher != nil {
		f.recent.unsubscribe(f.watcher)
	}
}

func (f *Feed) encode(changes []Change) []byte {
	message := &wire.KVEvents{Events: make([]*wire.KVEvent, len(changes)), Through: f.sent}
	for i := range changes {
		message.Events[i] = changes[i].event(f.previous)
	}
	return rsm.Encode(message)
}
