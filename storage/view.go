package storage

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// View is the state as of one moment, whatever is committed or installed later.
// It pins memory and files, so it should be closed soon.
type View struct {
	state *State
	// iter is nil once the View is closed. Generation is as in [idleIters].
	iter       atomic.Pointer[guardedIter]
	generation uint64
}

// View returns the state as it is now.
//
// A View is built on an iterator, not on a pebble snapshot. A snapshot would take the
// database's mutex twice, look for compactions when closed, and not survive an Install.
func (s *State) View() (*View, error) {
	if err := s.guard.enter(); err != nil {
		return nil, err
	}
	defer s.guard.leave()
	c, generation := s.idle.take()
	if c == nil {
		var err error
		if c, err = s.guard.newIter(func() (*pebble.Iterator, error) { return s.db.NewIter(nil) }); err != nil {
			return nil, err
		}
	}
	v := &View{state: s, generation: generation}
	v.iter.Store(c)
	return v, nil
}

// use is [guardedIter.use], unless the View is closed.
func (v *View) use(step func(*pebble.Iterator) error) error {
	if c := v.iter.Load(); c != nil {
		return c.use(step)
	}
	return errClosed
}

// Get is like [State.Get].
func (v *View) Get(key []byte) (value []byte, found bool, err error) {
	err = v.use(func(it *pebble.Iterator) (err error) {
		if isServiceKey(key) {
			value, found, err = v.state.lookUp(it, key)
		}
		return err
	})
	return value, found, err
}

// Scan is like [State.Scan]. The visitor may use the View.
func (v *View) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return v.scan(lower, upper, forward, visit)
}

// ScanBack is Scan in reverse order.
func (v *View) ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error {
	return v.scan(lower, upper, backward, visit)
}

// direction is how an iterator makes its first move, and each later one.
type direction struct {
	first, next func(*pebble.Iterator) bool
	reversed    bool
}

var (
	forward  = direction{(*pebble.Iterator).First, (*pebble.Iterator).Next, false}
	backward = direction{(*pebble.Iterator).Last, (*pebble.Iterator).Prev, true}
)

func (v *View) scan(lower, upper []byte, d direction, visit func(key, value []byte) bool) error {
	return v.state.scanThrough(func(o *pebble.IterOptions) (clone *pebble.Iterator, err error) {
		err = v.use(func(it *pebble.Iterator) (err error) {
			clone, err = it.Clone(pebble.CloneOptions{IterOptions: o})
			return err
		})
		return clone, err
	}, bounds(lower, upper), d, visit)
}

// Close releases the View. It may be repeated.
func (v *View) Close() {
	if c := v.iter.Swap(nil); c != nil {
		v.state.idle.put(c, v.generation)
	}
}

// seek returns a copy of key's value, read through the iterator.
func seek(it *pebble.Iterator, key []byte) (value []byte, found bool, err error) {
	// SeekPrefixGE uses the bloom filters. It finds only an exact match, because pebble's
	// default comparer treats the whole key as its prefix.
	if !it.SeekPrefixGE(key) {
		return nil, false, it.Error()
	}
	value, err = it.ValueAndErr()
	return bytes.Clone(value), err == nil, err
}

// bounds confines an iterator to the services' keys in [lower, upper).
func bounds(lower, upper []byte) *pebble.IterOptions {
	if !isServiceKey(lower) {
		lower = []byte(firstServiceKey)
	}
	if upper != nil && bytes.Compare(upper, lower) < 0 {
		upper = lower
	}
	return &pebble.IterOptions{LowerBound: lower, UpperBound: upper}
}

// guardedIter is an iterator that the Store may close between any two calls of use.
type guardedIter struct {
	guard *closeGuard
	mu    sync.Mutex       // Guards the iterator.
	it    *pebble.Iterator // Nil once released.
}

func (g *closeGuard) newIter(open func() (*pebble.Iterator, error)) (*guardedIter, error) {
	if err := g.enter(); err != nil {
		return nil, err
	}
	defer g.leave()
	it, err := open()
	if err != nil {
		return nil, err
	}
	c := &guardedIter{guard: g, it: it}
	g.track(c)
	return c, nil
}

// use runs step, unless the iterator is closed. An error from step is recorded in the guard's
// [stickyError], and fails all later uses of the database.
func (c *guardedIter) use(step func(*pebble.Iterator) error) error {
	if err := c.guard.enter(); err != nil {
		return err
	}
	defer c.guard.leave()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.it == nil {
		return errClosed
	}
	return c.guard.fault.check(step(c.it))
}

// scan passes copies of each key and value to visit, since the Store may close the iterator
// and free its memory while visit runs. It returns the key at which visit stopped it, if any.
func (c *guardedIter) scan(d direction, visit func(key, value []byte) bool) (cost readCost, stoppedAt []byte, _ error) {
	var key, value []byte
	move, more := d.first, false
	step := func(it *pebble.Iterator) error {
		if more = move(it); !more {
			cost.stepped = stepped(it)
			return it.Error()
		}
		v, err := it.ValueAndErr()
		key, value = append(key[:0], it.Key()...), append(value[:0], v...)
		return err
	}
	for ; ; move = d.next {
		if err := c.use(step); err != nil || !more {
			return cost, nil, err
		}
		if cost.found++; !visit(key, value) {
			// This can fail only if the iterator has been closed, which does not undo the scan.
			_ = c.use(func(it *pebble.Iterator) error {
				cost.stepped = stepped(it)
				return nil
			})
			return cost, key, nil
		}
	}
}

func (c *guardedIter) close() { c.guard.release(c) }

func (c *guardedIter) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The error of Close is ignored: it only repeats one that an earlier use of the iterator
	// returned.
	_ = c.it.Close()
	c.it = nil
}
