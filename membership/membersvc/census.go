package membersvc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// maxObserverHistory is how many changes of observers a watcher may fall behind,
// at least, before it is sent the whole roster again.
const maxObserverHistory = 8192

// census is the observers as of the last commit, for the streams and the leader.
// Queries, and most commands, read the state instead. It is kept apart from the servers'
// [state], so that a change of one observer copies nothing, and wakes only that
// observer's stream and the watchers of the whole roster.
//
// The service's mutex guards it.
type census struct {
	byKey map[string]observer
	down  map[string]observer
	// history holds the latest changes that had events. They lead from the mark
	// base, one version at a time.
	history []observerChange
	base    observerMark
	// lines holds a channel for each stream of an observer, by its name's key.
	// They outlast a Load.
	lines map[string][]chan struct{}
}

// observerMark is a point in the history of the observers.
type observerMark struct{ count, version, position uint64 }

func markOf(h *wire.ObserverHeader) observerMark {
	return observerMark{h.GetCount(), h.GetVersion(), h.GetPosition()}
}

// observerChange is one record giving way to another. Either may be missing.
type observerChange struct {
	was, is observer
	events  []membership.EventType
	after   observerMark
	// revision is that of the servers' state at the time, which orders the two.
	revision uint64
}

func (c observerChange) subject() observer { return cmp.Or(c.is, c.was) }

func loadCensus(view *rsm.View) (census, error) {
	stored := observers{view: view}
	c := census{byKey: map[string]observer{}, down: map[string]observer{}, base: markOf(stored.header())}
	err := scan(view, observerPrefix, func(_ string, r *wire.ObserverRecord) { c.enter(observer{r}) })
	return c, cmp.Or(stored.err, err)
}

func (c *census) enter(o observer) {
	if c.byKey[o.key()] = o; !o.up() {
		c.down[o.key()] = o
	}
}

func (c *census) ring(key string) {
	for _, line := range c.lines[key] {
		rsm.Poke(line)
	}
}

// mark returns the present point in the history.
func (c *census) mark() observerMark {
	if n := len(c.history); n > 0 {
		return c.history[n-1].after
	}
	return c.base
}

// since returns the changes after a version and position, and whether the history
// has that point. The slice's elements never change.
func (c *census) since(m observerMark) ([]observerChange, bool) {
	if m.version < c.base.version || m.version > c.mark().version {
		return nil, false
	}
	at, n := c.base, m.version-c.base.version
	if n > 0 {
		at = c.history[n-1].after
	}
	return c.history[n:], at.position == m.position
}

func (s *Service) publishObserver(change observerChange) {
	s.mu.Lock()
	c := &s.census
	if was := change.was; was.exists() {
		delete(c.byKey, was.key())
		delete(c.down, was.key())
		c.ring(was.key())
	}
	if change.is.exists() {
		c.enter(change.is)
	}
	if len(change.events) > 0 {
		if len(c.history) == 2*maxObserverHistory {
			c.base, c.history = c.history[maxObserverHistory-1].after, slices.Clone(c.history[maxObserverHistory:])
		}
		c.history = append(c.history, change)
	}
	s.mu.Unlock()
	if len(change.events) > 0 {
		s.anyChanged.Notify()
	}
}

// attend is an observer's stream. It passes on each probe, and ends once the
// process no longer holds its name on a live lease.
func (s *Service) attend(ctx context.Context, p *wire.ObserverProcess, send func(proto.Message) error) error {
	if err := checkProcess(p); err != nil {
		return err
	}
	key, line := p.GetNameKey(), make(chan struct{}, 1)
	s.mu.Lock()
	s.census.lines[key] = append(s.census.lines[key], line)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		lines := s.census.lines
		if lines[key] = slices.DeleteFunc(lines[key], func(l chan struct{}) bool { return l == line }); len(lines[key]) == 0 {
			delete(lines, key)
		}
	}()

	for sent := (*wire.ObserverCall)(nil); ; {
		s.mu.Lock()
		o := s.census.byKey[key]
		s.mu.Unlock()
		if !o.heldBy(p.GetNonce()) || !o.up() {
			return ctx.Err() // A node that is starting over has lost every record.
		}
		call := &wire.ObserverCall{}
		if o.GetProbed() > o.GetReplied() {
			call.Probe = o.GetProbed()
		}
		if sent == nil || call.GetProbe() > sent.GetProbe() {
			if err := send(call); err != nil {
				return err
			}
			sent = call
		}
		select {
		case <-line:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

const (
	// pruneTimeouts is how many election timeouts pass between the leader's looks
	// at the observers that are down.
	pruneTimeouts = 5
	// maxPruned bounds the time for which a pruning holds the applier.
	maxPruned = 128
)

// pruneObservers drops the observers that have been down for long enough, until
// ctx ends.
//
// What is left of an observer's time is read from the cluster clock once a term,
// and then counted on the leader's own: with no lease left, the cluster clock
// would stand still for as long as nobody writes.
func (s *Service) pruneObservers(ctx context.Context, term rsm.Term) {
	var due map[observer]time.Time
	for rsm.Sleep(ctx, pruneTimeouts*term.ElectionTimeout()) {
		s.mu.Lock()
		down := slices.Collect(maps.Values(s.census.down))
		s.mu.Unlock()

		known, now := due, time.Now()
		due = make(map[observer]time.Time, len(down))
		down = slices.DeleteFunc(down, func(o observer) bool {
			at, ok := known[o]
			if !ok {
				at = now.Add(time.Duration(o.GetPruneAfter()) - term.Now().Sub(rsm.Time(o.GetDownAt())))
			}
			due[o] = at
			return at.After(now)
		})
		for batch := range slices.Chunk(down, maxPruned) {
			p := &wire.ObserverPruning{}
			for _, o := range batch {
				p.NameKeys, p.Positions = append(p.NameKeys, o.key()), append(p.Positions, o.GetPosition())
			}
			command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Pruning{Pruning: p}})
			if err == nil {
				_, err = term.Propose(ctx, command)
			}
			if err != nil {
				s.log.Debug("the pruning of observers will be tried again", "error", err)
				break
			}
		}
	}
}
