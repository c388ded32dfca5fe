// Package quota bounds the memory of the answers that a node builds and sends, and shares that
// memory fairly among its callers.
//
// A [Pool] is the memory for one kind of answer. Each caller has an [Account] in it, and each call
// waits for its [Turn] before it builds its answer.
package quota

import (
	"container/list"
	"sync"
)

const (
	// PoolBytes bounds what all the accounts of a pool hold.
	PoolBytes = 64 << 20
	// ShareBytes bounds what one account holds.
	ShareBytes = 16 << 20
	// An account that holds less than lightBytes is light. Half of a pool is kept for light accounts,
	// so they do not wait for a few heavy ones.
	lightBytes = 256 << 10
)

// Pool is a number of bytes that accounts share. The calls of one account are served in order, and
// the accounts take turns.
type Pool struct {
	what string

	mu   sync.Mutex // Guards what follows, and the pool's accounts. Nobody blocks while holding it.
	used int
	// estimate is the least that a turn counts as.
	estimate int
	waiting  list.List // The accounts that have waiters, next to be served first.
}

// NewPool returns a pool for the calls that what names, such as "reads". For answers whose size
// cannot be known beforehand, estimate is the size to assume until [Turn.Observe] corrects it.
func NewPool(what string, estimate int) *Pool { return &Pool{what: what, estimate: estimate} }

// Account is one caller's use of a pool. It is safe for concurrent use.
type Account struct {
	pool    *Pool
	held    int
	waiters list.List
	place   *list.Element // In the pool's waiting list, or nil.
}

// NewAccount returns an account that holds nothing. It needs no closing.
func (p *Pool) NewAccount() *Account { return &Account{pool: p} }

// waiter is a call that waits for bytes. Granted is closed once the account holds them.
type waiter struct {
	bytes   int
	granted chan struct{}
}

func (a *Account) light() bool { return a.held < lightBytes }

// take adds a call's bytes to the account if they fit, and returns how many it counted.
func (a *Account) take(bytes int) (counted int, ok bool) {
	p := a.pool
	counted = min(max(bytes, p.estimate), ShareBytes)
	if a.light() {
		ok = p.used+counted <= PoolBytes
	} else {
		ok = p.used+counted <= PoolBytes/2 && a.held+counted <= ShareBytes
	}
	if !ok {
		return 0, false
	}
	a.add(counted)
	return counted, true
}

func (a *Account) add(bytes int) {
	a.held += bytes
	a.pool.used += bytes
}

// serve grants bytes to every waiter that can have them now.
func (p *Pool) serve() {
	for e := p.waiting.Front(); e != nil; {
		a, _ := e.Value.(*Account)
		first := a.waiters.Front()
		w, _ := first.Value.(*waiter)
		counted, ok := a.take(w.bytes)
		switch {
		case ok:
			w.bytes = counted
			close(w.granted)
			p.waiting.MoveToBack(e)
			a.dequeue(first)
			e = p.waiting.Front()
		case a.light():
			return // The pool is full.
		default:
			e = e.Next()
		}
	}
}

func (a *Account) enqueue(w *waiter) *list.Element {
	if a.place == nil {
		a.place = a.pool.waiting.PushBack(a)
	}
	return a.waiters.PushBack(w)
}

func (a *Account) dequeue(e *list.Element) {
	if a.waiters.Remove(e); a.waiters.Len() == 0 {
		a.pool.waiting.Remove(a.place)
		a.place = nil
	}
}

// Charge counts bytes that are already in memory, even if they do not fit. Negative bytes undo a
// charge.
func (a *Account) Charge(bytes int) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	if a.add(bytes); bytes < 0 {
		a.pool.serve()
	}
}

// Overdrawn reports whether charges have taken the account or its pool so far past the limit that
// an answer which is already in memory should be dropped.
func (a *Account) Overdrawn() bool {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	return a.held >= PoolBytes || a.pool.used >= 2*PoolBytes
}

// Obstructs reports whether the bytes that the account holds may be delaying another account's call,
// and whether they may be keeping another account from being served at all.
func (a *Account) Obstructs() (delays, excludes bool) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	for e := a.pool.waiting.Front(); e != nil; e = e.Next() {
		switch other, _ := e.Value.(*Account); {
		case other == a:
		case other.light():
			return true, true
		default:
			delays = !a.light()
		}
	}
	return delays, false
}
