package membersvc

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// maxObserverHistory is how many changes of observers a watcher can fall behind without being sent
// the whole roster again. Up to twice as many are kept.
const maxObserverHistory = 8192

// observerIndex has the observers in memory as of the last commit, for watchers, renewals and the
// pruner. It is separate from the servers' [state] so that a change of one observer copies nothing,
// and wakes only that observer's stream and the watchers of the whole roster.
type observerIndex struct {
	byKey map[string]observer
	// down has the observers that have no lease, in the order in which they will be pruned.
	down []observer
	// history has the latest changes of observers that watchers must be told of, with consecutive
	// versions. It is never empty: its first element is only a starting point, and is not sent.
	history []observerChange
	// changed has the signals that wake an observer's own watch stream when its record changes, by
	// name key. A stream creates the signal, and the change deletes it.
	changed map[string]*rsm.Signal
	// sorted is what listing returns, until an observer changes.
	sorted func() []observer
}

// listing returns a function that returns the observers in the order of their keys. Watchers share
// the slice, and the first to call the function sorts it, without the service's mutex.
func (x *observerIndex) listing() func() []observer {
	if x.sorted == nil {
		all := slices.Collect(maps.Values(x.byKey))
		x.sorted = sync.OnceValue(func() []observer {
			slices.SortFunc(all, func(a, b observer) int { return cmp.Compare(a.key(), b.key()) })
			return all
		})
	}
	return x.sorted
}

// observerChange is the replacement of one observer's record (was) by a new one (is). The old
// record is missing when an observer first joins, and the new one when it is dropped.
type observerChange struct {
	was, is observer
	events  []membership.EventType
	// header has the count and the version of all observers after the change.
	header *wire.ObserverHeader
	// revision is the revision of the servers' state at the time. A watcher uses it to order this
	// change among the changes of servers.
	revision uint64
}

func newObserverIndex(header *wire.ObserverHeader) observerIndex {
	return observerIndex{byKey: map[string]observer{}, history: []observerChange{{header: header}}, changed: map[string]*rsm.Signal{}}
}

func loadObserverIndex(view *rsm.View) observerIndex {
	x := newObserverIndex(observers{view}.header())
	for key, record := range scan[wire.ObserverRecord](view, observerPrefix) {
		o := observer{record}
		if x.byKey[key] = o; !o.up() {
			x.down = append(x.down, o)
		}
	}
	slices.SortFunc(x.down, byPruneTime)
	return x
}

func byPruneTime(a, b observer) int {
	return cmp.Or(cmp.Compare(a.pruneAt(), b.pruneAt()), cmp.Compare(a.key(), b.key()))
}

// since returns the changes after the version and position in header, and whether the history
// includes that point. The elements of the slice never change.
func (x *observerIndex) since(header *wire.ObserverHeader) ([]observerChange, bool) {
	first := x.history[0].header.GetVersion()
	if n := header.GetVersion() - first; header.GetVersion() >= first && n < uint64(len(x.history)) {
		return x.history[n+1:], x.history[n].header.GetPosition() == header.GetPosition()
	}
	return nil, false
}

func (s *Service) publishObserver(c observerChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := &s.observers
	x.sorted = nil
	if changed := x.changed[c.was.key()]; changed != nil {
		changed.Notify()
	}
	delete(x.changed, c.was.key())
	delete(x.byKey, c.was.key())
	if i, found := slices.BinarySearchFunc(x.down, c.was, byPruneTime); found {
		x.down = slices.Delete(x.down, i, i+1)
	}
	if c.is.exists() {
		if x.byKey[c.is.key()] = c.is; !c.is.up() {
			i, _ := slices.BinarySearchFunc(x.down, c.is, byPruneTime)
			x.down = slices.Insert(x.down, i, c.is)
		}
	}
	if len(c.events) > 0 {
		if len(x.history) == 2*maxObserverHistory {
			x.history = slices.Clone(x.history[maxObserverHistory-1:])
		}
		x.history = append(x.history, c)
		s.anyChanged.Notify()
	}
}

// ObserversUp returns how many observers have a lease, as of the last commit.
func (s *Service) ObserversUp() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.observers.byKey) - len(s.observers.down)
}

// liveObserver returns the record of the observer that process p runs, and a channel that is closed
// when the record changes. The channel is nil unless p holds the observer's name on a live lease.
func (s *Service) liveObserver(p *wire.ObserverProcess) (observer, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x, key := &s.observers, p.GetNameKey()
	if o := x.byKey[key]; !o.heldBy(p.GetNonce()) || !o.up() {
		return observer{}, nil
	}
	x.changed[key] = cmp.Or(x.changed[key], &rsm.Signal{})
	return x.byKey[key], x.changed[key].Changed()
}
