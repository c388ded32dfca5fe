package storage

import (
	"sync"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
)

// closeGuard keeps callers from using the log's and the state's databases after they are
// closed, which would make pebble panic.
//
// Every use of a database lies between enter and leave. No code of the caller's (a visitor, a
// reader, a writer) runs between the two, so close waits only for the disk. A resource that
// outlives one use is registered with track, and close releases any that its owner has not
// released.
type closeGuard struct {
	fault *stickyError
	// users counts the calls between enter and leave, plus closedBit once close has begun.
	users atomic.Int64
	idle  chan struct{}

	mu      sync.Mutex // Guards tracked.
	tracked map[resource]struct{}
}

// resource is something that must be released before the databases close: an iterator, or the files
// of a staged snapshot. It is released exactly once.
type resource interface{ release() }

const closedBit = 1 << 62

func newCloseGuard(fault *stickyError) *closeGuard {
	return &closeGuard{fault: fault, idle: make(chan struct{}, 1), tracked: map[resource]struct{}{}}
}

// enter begins a use of the databases, which leave must end. It fails if the databases are closed
// or the disk has failed.
func (g *closeGuard) enter() error {
	if err := g.fault.err(); err != nil {
		return err
	}
	if !g.enterIfOpen() {
		return errClosed
	}
	return nil
}

func (g *closeGuard) enterIfOpen() bool {
	if g.users.Add(1) >= closedBit {
		g.leave()
		return false
	}
	return true
}

func (g *closeGuard) leave() {
	if g.users.Add(-1) == closedBit {
		rsm.Poke(g.idle)
	}
}

func (g *closeGuard) isClosed() bool { return g.users.Load() >= closedBit }

// track registers r, so that close releases it if its owner has not. The caller must be between
// enter and leave.
func (g *closeGuard) track(r resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tracked[r] = struct{}{}
}

// release releases r, unless that has been done or close is about to do it.
func (g *closeGuard) release(r resource) {
	if !g.enterIfOpen() {
		return
	}
	defer g.leave()
	g.mu.Lock()
	_, tracked := g.tracked[r]
	delete(g.tracked, r)
	g.mu.Unlock()
	if tracked {
		r.release()
	}
}

// close refuses new users, waits for the current ones, and releases every tracked resource. It
// must be called only once.
func (g *closeGuard) close() {
	g.users.Add(closedBit)
	for g.users.Load() != closedBit {
		<-g.idle
	}
	for r := range g.tracked {
		r.release()
	}
	clear(g.tracked)
}

// chanMutex is a mutex that may be held during disk I/O. It is a channel because a wait on a
// sync.Mutex would stop the clock of package synctest while a disk is stalled.
type chanMutex chan struct{}

func newChanMutex() chanMutex { return make(chanMutex, 1) }
func (t chanMutex) lock()     { t <- struct{}{} }
func (t chanMutex) unlock()   { <-t }
