package sim

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

const oneHolder = "one holder of a lock"

// lockChecker checks who is granted the lock, and what is left in its queue.
type lockChecker struct {
	holders []*contender
	// broken has the leases whose keys someone else has tried to take away. The lock promises less for those.
	broken []lease.ID
	// left has the keys of the contenders that believe they have left the queue.
	left []string
}

// granted checks that a new holder was first in the queue, and that no earlier holder still
// believes, by its own clock, that it has the lock.
func (l *lockChecker) granted(c *contender) {
	queue := c.w.model.keysAt(lockPrefix, c.listedAt)
	if len(queue) == 0 || slices.MinFunc(queue, func(a, b kv.Entry) int { return cmp.Compare(a.Revision, b.Revision) }).Revision != c.fence.Token {
		c.w.violate(oneHolder, "%s is granted the lock with token %d, and the queue that it read was %v", c.name, c.fence.Token, queue)
	}
	if !c.session.liveSince(c.period) {
		c.w.violate(oneHolder, "%s is granted the lock, and its session has lapsed since it read the queue", c.name)
	}
	for _, earlier := range l.holders {
		c.w.count(lockPassedOn)
		switch {
		case slices.Contains(l.broken, earlier.session.id) || slices.Contains(l.broken, c.session.id):
		case earlier.holding && earlier.session.liveSince(earlier.period):
			c.w.violate(oneHolder, "%s is granted the lock, which %s holds on a live session", c.name, earlier.name)
		case earlier.fence.Token >= c.fence.Token:
			c.w.violate(oneHolder, "%s is granted the lock with token %d, after token %d", c.name, c.fence.Token, earlier.fence.Token)
		}
	}
	l.holders = append(l.holders, c)
}

// stillHolds checks a holder that has read the queue again, and has not been told that its hold is over.
func (*lockChecker) stillHolds(c *contender) {
	if !slices.ContainsFunc(c.w.model.keysAt(lockPrefix, c.listedAt), func(e kv.Entry) bool { return e.Revision == c.fence.Token }) {
		c.w.violate(oneHolder, "%s keeps the lock, and the queue that it read lacks its key", c.name)
	}
}

// checkQueue checks that nobody who has left the queue has a key in it. Such a key would keep the
// lock from everyone else for as long as its session lived.
func (l *lockChecker) checkQueue(w *world) {
	for _, key := range l.left {
		if _, found := w.model.keys[key]; found {
			w.violate("a contender that gives up leaves the queue", "the key %s exists, and its contender has finished", key)
		}
	}
}
