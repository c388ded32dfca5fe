package client

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// maxBacklog bounds the messages that all of a client's watches have received and not yet read.
	maxBacklog = 16 << 20
	// Once all the clients of a process hold maxProcessBacklog, each may hold only minBacklog.
	maxProcessBacklog = 64 << 20
	minBacklog        = 2 << 20
	// A watch that has maxWatchBacklog unread receives one more message. If it then reads nothing for
	// readTimeout, its stream is ended.
	maxWatchBacklog = 1 << 20
	readTimeout     = 250 * time.Millisecond
	// smallBacklog is so little that it is never dropped, even if every watch has as much.
	smallBacklog = maxBacklog / (maxObserverWatches + 1)
	// messageOverhead is added to each message's size.
	messageOverhead = 64
)

// processBacklog is the sum of all backlogs' bytes.
var processBacklog atomic.Int64

// backlog holds the unread messages of a client's watches. The zero value is ready.
//
// A stream that nobody reads would fill gRPC's buffers at both ends, which have no common limit,
// and would keep the server from sending to the other watches. So each stream is received by a
// goroutine of its own, and is ended with [rsm.ErrFellBehind] if its reader does not keep up. The
// reader later resumes from the last message that it read, so dropping the rest leaves no gap.
type backlog struct {
	mu      sync.Mutex // Guards what follows, and the inboxes. Nobody blocks while holding it.
	bytes   int
	inboxes map[*inbox]struct{}
	reads   uint64 // Counts the messages that were read.
}

// inbox is one watch's part of a backlog.
type inbox struct {
	messages [][]byte
	bytes    int
	// busySince is the backlog's count of reads when the reader took its last message. It is zero
	// while the reader waits for the next.
	busySince uint64
	// ended says that no more messages will come, and err why, if the stream failed.
	ended bool
	err   error

	stop           context.CancelFunc // Ends the stream.
	arrived, taken chan struct{}
}

// receive opens a stream, and yields its messages.
func (b *backlog) receive(ctx context.Context, open func(context.Context) iter.Seq2[[]byte, error]) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		streaming, stop := context.WithCancel(ctx)
		in := &inbox{stop: stop, arrived: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
		var receiver sync.WaitGroup
		receiver.Go(func() { b.end(in, b.fill(streaming, in, open(streaming))) })
		defer func() {
			stop()
			receiver.Wait()
			b.mu.Lock()
			defer b.mu.Unlock()
			b.drop(in)
		}()
		for {
			message, ok, err := b.take(in)
			if err != nil {
				yield(nil, err)
			}
			if !ok || !yield(message, nil) {
				return
			}
		}
	}
}

// fill adds a stream's messages to an inbox, and returns why it stopped.
func (b *backlog) fill(ctx context.Context, in *inbox, stream iter.Seq2[[]byte, error]) error {
	for message, err := range stream {
		if err != nil {
			return err
		}
		wasFull := b.full(in) // One large message alone does not end the stream.
		for b.add(in, message); wasFull && b.full(in); {
			select {
			case <-in.taken:
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(readTimeout):
				return rsm.ErrFellBehind
			}
		}
	}
	return nil
}

func (b *backlog) add(in *inbox, message []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if in.ended {
		return
	}
	if b.inboxes == nil {
		b.inboxes = map[*inbox]struct{}{}
	}
	b.inboxes[in] = struct{}{}
	in.messages = append(in.messages, message)
	b.count(in, len(message)+messageOverhead)
	rsm.Poke(in.arrived)
	for b.bytes > maxBacklog || b.bytes > minBacklog && processBacklog.Load() > maxProcessBacklog {
		slowest := b.slowest()
		if slowest == nil {
			return // Whoever holds much is waiting, and is about to take it.
		}
		b.drop(slowest)
	}
}

func (b *backlog) count(in *inbox, bytes int) {
	in.bytes += bytes
	b.bytes += bytes
	processBacklog.Add(int64(bytes))
}

// slowest returns the inbox whose reader has been busy for longest, of those that hold much.
func (b *backlog) slowest() (slowest *inbox) {
	for in := range b.inboxes {
		if in.busySince != 0 && in.bytes > smallBacklog && (slowest == nil || in.busySince < slowest.busySince) {
			slowest = in
		}
	}
	return slowest
}

// drop discards an inbox's messages, and ends its stream. The caller holds the mutex.
func (b *backlog) drop(in *inbox) {
	delete(b.inboxes, in)
	b.count(in, -in.bytes)
	in.messages, in.ended, in.err = nil, true, rsm.ErrFellBehind
	in.stop()
}

func (b *backlog) full(in *inbox) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return in.bytes >= maxWatchBacklog && in.busySince != 0
}

func (b *backlog) end(in *inbox, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !in.ended {
		in.ended, in.err = true, err
	}
	rsm.Poke(in.arrived)
}

// take waits for an inbox's next message. If there will be none, it returns the stream's error.
func (b *backlog) take(in *inbox) (message []byte, ok bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for in.busySince = 0; len(in.messages) == 0; {
		if in.ended {
			return nil, false, in.err
		}
		b.mu.Unlock()
		<-in.arrived
		b.mu.Lock()
	}
	message, in.messages[0] = in.messages[0], nil
	in.messages = in.messages[1:]
	b.count(in, -len(message)-messageOverhead)
	b.reads++
	in.busySince = b.reads
	rsm.Poke(in.taken)
	return message, true, nil
}
