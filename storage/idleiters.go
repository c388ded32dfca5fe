package storage

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxIdleIters = 16
	// maxIdleTime bounds how long an iterator is reused. It pins memtables and tables, which flushes and
	// compactions make obsolete even when nothing is committed.
	maxIdleTime = 50 * time.Millisecond
)

// idleIters keeps the iterators of closed Views until the state changes, because opening one costs more
// than reading a key through it. The zero value is ready.
type idleIters struct {
	changing atomic.Bool

	mu   sync.Mutex // Guards the fields below.
	idle []*guardedIter
	// generation identifies the iterators that may be reused.
	generation uint64
	// expiry ends the generation. It is nil until an iterator of that generation is kept.
	expiry *time.Timer
}

// take returns an iterator over the present state, or nil if the caller must open one. Either is of the
// generation that it returns.
func (p *idleIters) take() (it *guardedIter, generation uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		it, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
	}
	return it, p.generation
}

// put keeps an iterator for reuse, or closes it.
func (p *idleIters) put(it *guardedIter, generation uint64) {
	p.mu.Lock()
	keep := generation == p.generation && !p.changing.Load() && len(p.idle) < maxIdleIters
	if keep {
		if p.idle = append(p.idle, it); p.expiry == nil {
			p.expiry = time.AfterFunc(maxIdleTime, p.discard)
		}
	}
	p.mu.Unlock()
	if !keep {
		it.close()
	}
}

// change runs write, which changes the state. An iterator that is opened meanwhile may or may not see
// the change, so it is never reused.
func (p *idleIters) change(write func() error) error {
	p.changing.Store(true)
	defer p.changing.Store(false)
	p.discard()
	defer p.discard()
	return write()
}

// discard ends a generation.
func (p *idleIters) discard() {
	p.mu.Lock()
	idle, expiry := p.idle, p.expiry
	p.idle, p.expiry, p.generation = nil, nil, p.generation+1
	p.mu.Unlock()
	if expiry != nil {
		expiry.Stop()
	}
	for _, it := range idle {
		it.close()
	}
}
