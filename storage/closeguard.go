package storage

import (
	"sync"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
)

// gate stands between callers and a pair of databases, which panic when they
// are used after being closed.
//
// Every use lies between enter and leave. Nobody stays inside while running a
// caller's code (a visitor, a reader, a writer), so shut waits for the disk
// alone. What lives longer than one use is registered with hold, and shut
// releases whatever its owner has not.
type closeGuard struct {
	fault *stickyError
	// inside counts the users, plus shutBit once shut has begun.
	users atomic.Int64
	idle  chan struct{}

	mu      sync.Mutex // Guards held.
	tracked map[resource]struct{}
}

// resource is an iterator or a set of files. It is released exactly once.
type resource interface{ release() }

const closedBit = 1 << 62

func newCloseGuard(fault *stickyError) *closeGuard {
	return &closeGuard{fault: fault, idle: make(chan struct{}, 1), tracked: map[resource]struct{}{}}
}

// enter fails if the databases are closed or the disk has failed.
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

// hold registers r. The caller is inside the gate.
func (g *closeGuard) track(r resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tracked[r] = struct{}{}
}

// drop releases r, unless that has been done or shut is about to do it.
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

// shut is called once. When it returns, nothing uses the databases.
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

// turn is a mutex for work on the disk. Waiting on a channel, unlike waiting
// on a sync.Mutex, lets a test's fake clock advance while that disk is stalled.
type chanMutex chan struct{}

func newChanMutex() chanMutex { return make(chanMutex, 1) }
func (t chanMutex) lock()     { t <- struct{}{} }
func (t chanMutex) unlock()   { <-t }
