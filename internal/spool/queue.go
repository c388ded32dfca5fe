// Package spool writes log lines in the background, so that a log that blocks, is slow or fails
// never holds up the code that logs.
package spool

import (
	"fmt"
	"sync"
	"time"
)

const (
	// maxBytes bounds the lines that wait for a log that is taking them. It has room for a burst of
	// tens of thousands. A log that has stalled keeps only the latest maxStalledBytes.
	maxBytes        = 8 << 20
	maxStalledBytes = 256 << 10
	// lineOverhead is about what a waiting line takes beyond its text.
	lineOverhead = 400

	// stalledAfter is how long one write may take before the log counts as stalled.
	stalledAfter = 2 * time.Second
	// flushTimeout is the longest that Flush waits for a slow log.
	flushTimeout = 5 * time.Second
	// warnAfterDrop is the longest that a dropped line is cause for a warning.
	warnAfterDrop = 10 * time.Second
)

// Queue runs writes to a log one at a time, in the order in which they were added. It is safe for
// concurrent use.
//
// It has a goroutine only while lines are waiting. [Queue.Flush] waits for that goroutine, unless
// the log has stalled: nothing can end a write that does not return.
type Queue struct {
	report func(dropped uint64) error

	mu      sync.Mutex // It guards the rest, and is never held during a write.
	waiting []line
	bytes   int
	// idle is closed when the goroutine ends. It is nil while there is none.
	idle chan struct{}
	// since is when the goroutine began its latest write.
	since time.Time
	// unreported counts the dropped lines that the log has not been told of.
	dropped, unreported uint64
	lastDropped         time.Time
}

type line struct {
	size int
	// optional means that the log is expected to ignore the line. It is queued only if there is
	// ample room, and is never counted as dropped.
	optional bool
	write    func() error
}

// NewQueue returns an empty queue. After lines were dropped, report is called before the next one,
// to write their number to the log.
func NewQueue(report func(dropped uint64) error) *Queue { return &Queue{report: report} }

// Add queues a write of size bytes, and never blocks. If the queue is full, the oldest lines are
// dropped. A line is also dropped if its write fails, panics or calls [runtime.Goexit].
func (q *Queue) Add(size int, write func() error) { q.add(line{size: size, write: write}) }

func (q *Queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limit := maxBytes
	if q.stalledFor() > 0 {
		limit = maxStalledBytes
	}
	if l.size += lineOverhead; l.optional && q.bytes+l.size > limit/2 {
		return
	}
	for len(q.waiting) > 0 && q.bytes+l.size > limit {
		q.countDropped(q.pop())
	}
	q.waiting, q.bytes = append(q.waiting, l), q.bytes+l.size
	if q.idle == nil {
		q.idle, q.since = make(chan struct{}), time.Now()
		go q.drain()
	}
}

// pop removes the oldest line. The caller holds mu.
func (q *Queue) pop() line {
	l := q.waiting[0]
	q.waiting[0] = line{}
	q.waiting, q.bytes = q.waiting[1:], q.bytes-l.size
	return l
}

// countDropped counts a line that the log will never have. The caller holds mu.
func (q *Queue) countDropped(l line) {
	if !l.optional {
		q.dropped++
		q.unreported++
		q.lastDropped = time.Now()
	}
}

// stalledFor returns how long the current write has taken, if the log has stalled, and otherwise
// zero. The caller holds mu.
func (q *Queue) stalledFor() time.Duration {
	if took := time.Since(q.since); q.idle != nil && took >= stalledAfter {
		return took
	}
	return 0
}

// drain writes the waiting lines, until there are none.
func (q *Queue) drain() {
	for {
		l, missed, ok := q.next()
		if !ok {
			return
		}
		reported := missed > 0 && succeeds(func() error { return q.report(missed) })
		written := succeeds(l.write)

		q.mu.Lock()
		if reported {
			q.unreported -= missed
		}
		if !written {
			q.countDropped(l)
		}
		q.mu.Unlock()
	}
}

// next takes the oldest line, and the number of dropped lines to report before it. If there is no
// line, it marks the queue as idle.
func (q *Queue) next() (l line, missed uint64, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		close(q.idle)
		q.idle, q.waiting = nil, nil
		return line{}, 0, false
	}
	q.since = time.Now()
	return q.pop(), q.unreported, true
}

// succeeds reports whether write returns nil. It runs write on another goroutine, which is the only
// way to survive a call of [runtime.Goexit].
func succeeds(write func() error) (ok bool) {
	var writing sync.WaitGroup
	writing.Go(func() {
		defer func() { _ = recover() }()
		ok = write() == nil
	})
	writing.Wait()
	return ok
}

// Flush waits until every line has been written. It gives up as soon as one write has taken two
// seconds, or after five in all. The lines that are left are still written if the log resumes.
func (q *Queue) Flush() {
	for deadline := time.Now().Add(flushTimeout); ; {
		q.mu.Lock()
		idle, wait := q.idle, min(time.Until(deadline), time.Until(q.since.Add(stalledAfter)))
		q.mu.Unlock()
		if idle == nil || wait <= 0 {
			return
		}
		select {
		case <-idle:
			return
		case <-time.After(wait):
		}
	}
}

// Dropped returns how many lines have been dropped.
func (q *Queue) Dropped() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

// Warning says what is wrong with the log now, or returns "" if nothing is.
func (q *Queue) Warning() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	if took := q.stalledFor(); took > 0 {
		return fmt.Sprintf("the log output has been blocked for %v; check its reader, or the program's Logger", took.Round(time.Second))
	}
	// Only the next line can show that the log works again, and a healthy node may log none.
	if q.unreported > 0 && time.Since(q.lastDropped) < warnAfterDrop {
		return "the log output is losing lines; check its reader, or the program's Logger"
	}
	return ""
}
