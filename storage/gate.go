package storage

import (
	"sync"
	"sync/atomic"
)

// gate stands between callers and a pair of databases, which panic when they
// are used after being closed.
//
// Every use lies between enter and leave. Nobody stays inside while running a
// caller's code (a visitor, a reader, a writer), so shut waits for the disk
// alone. What lives longer than one use is registered with hold, and shut
// releases whatever its owner has not.
type gate struct {
	latch *latch
	// inside counts the users, plus shutBit once shut has begun.
	inside atomic.Int64
	empty  chan struct{}

	mu   sync.Mutex // Guards held.
	held map[resource]struct{}
}

// resource is an iterator or a set of files. It is released exactly once.
type resource interface{ release() }

const shutBit = 1 << 62

func newGate(l *latch) *gate {
	return &gate{latch: l, empty: make(chan struct{}, 1), held: map[resource]struct{}{}}
}

// enter fails if the databases are closed or the disk has failed.
func (g *gate) enter() error {
	if err := g.latch.err(); err != nil {
		return err
	}
	if !g.enterIfOpen() {
		return errClosed
	}
	return nil
}

func (g *gate) enterIfOpen() bool {
	if g.inside.Add(1) >= shutBit {
		g.leave()
		return false
	}
	return true
}

func (g *gate) leave() {
	if g.inside.Add(-1) == shutBit {
		select {
		case g.empty <- struct{}{}:
		default:
		}
	}
}

func (g *gate) isShut() bool { return g.inside.Load() >= shutBit }

// hold registers r. The caller is inside the gate.
func (g *gate) hold(r resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held[r] = struct{}{}
}

// drop releases r, unless that has been done or shut is about to do it.
func (g *gate) drop(r resource) {
	if !g.enterIfOpen() {
		return
	}
	defer g.leave()
	g.mu.Lock()
	_, held := g.held[r]
	delete(g.held, r)
	g.mu.Unlock()
	if held {
		r.release()
	}
}

// shut is called once. When it returns, nothing uses the databases.
func (g *gate) shut() {
	g.inside.Add(shutBit)
	for g.inside.Load() != shutBit {
		<-g.empty
	}
	for r := range g.held {
		r.release()
	}
	clear(g.held)
}

// turn is a mutex for work on the disk. Waiting on a channel, unlike waiting
// on a sync.Mutex, lets a test's fake clock advance while that disk is stalled.
type turn chan struct{}

func newTurn() turn  { return make(turn, 1) }
func (t turn) take() { t <- struct{}{} }
func (t turn) give() { <-t }
