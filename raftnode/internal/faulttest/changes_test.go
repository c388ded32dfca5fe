package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// changes compares what writers were told with what a watch saw: each write is
// applied at most once, as its caller was told, and a watch leaves no gap.
type changes struct {
	w *world

	mu     sync.Mutex // Guards what follows.
	writes map[write]outcome
	seen   map[write]uint64 // The revision of each.
	// watched has the revisions that each watch claimed to cover.
	watched []*span
}

// write is a put, which no two calls have in common.
type write struct{ key, value string }

func (w write) String() string { return fmt.Sprintf("the put of %s=%.20s", w.key, w.value) }

type outcome struct {
	revision uint64
	err      error
}

// span is the revisions in (after, through].
type span struct{ after, through uint64 }

func newChanges(w *world) *changes {
	return &changes{w: w, writes: map[write]outcome{}, seen: map[write]uint64{}}
}

func (c *changes) put(ctx context.Context, p process, key, value string, options ...kv.WriteOption) (uint64, error) {
	revision, err := p.KV().Put(ctx, key, []byte(value), options...)
	c.w.mayHaveApplied(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes[write{key, value}] = outcome{revision, err}
	return revision, err
}

// putLarge writes enough that entries and snapshots take several messages.
func (c *changes) putLarge(ctx context.Context, random *rand.Rand) {
	_, p := c.w.anyProcess(random)
	_, _ = c.put(ctx, p, fmt.Sprint("large/", random.Uint64()), strings.Repeat("x", 40<<10))
}

// watch watches every key through one node or client, until that stops serving it.
func (c *changes) watch(ctx context.Context, random *rand.Rand) {
	name, p := c.w.anyProcess(random)
	var s *span
	for update, err := range p.KV().Watch(ctx, "") {
		if err != nil || update.Interrupted != nil && name != clientHost {
			return
		}
		if update.Interrupted != nil {
			continue
		}
		c.mu.Lock()
		if s == nil {
			s = &span{update.Revision, update.Revision}
			c.watched = append(c.watched, s)
		}
		if update.Revision < s.through || update.Revision == s.through && len(update.Events) > 0 {
			c.w.violation("a watch through %s went from revision %d to %+v", name, s.through, update)
		}
		s.through = update.Revision
		for _, event := range update.Events {
			c.see(event)
		}
		c.mu.Unlock()
	}
}

func (c *changes) see(event kv.Event) {
	if event.Type == kv.EventDelete {
		if event.Lease != 0 {
			c.w.leases.ended(event.Lease, event.Revision)
		}
		return
	}
	put := write{event.Key, string(event.Value)}
	if other, ok := c.seen[put]; ok && other != event.Revision && put.value != "" {
		c.w.violation("%v was applied twice, at revisions %d and %d", put, other, event.Revision)
	}
	c.seen[put] = event.Revision
}

func (c *changes) check() {
	for put, told := range c.writes {
		revision, seen := c.seen[put]
		covered := slices.ContainsFunc(c.watched, func(s *span) bool { return s.after < told.revision && told.revision <= s.through })
		switch {
		case told.err == nil && (seen || covered) && revision != told.revision:
			c.w.violation("%v was acknowledged at revision %d, and watched at %d", put, told.revision, revision)
		case seen && errors.Is(told.err, raftnode.ErrNotApplied):
			c.w.violation("%v was applied at revision %d, and its caller was told: %v", put, revision, told.err)
		case seen && told.err != nil:
			c.w.reach(unknownButApplied)
		}
	}
}
