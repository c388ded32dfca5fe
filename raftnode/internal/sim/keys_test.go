package sim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
)

// The callers in this file use the keys. A write is checked when it is applied and answered, so
// they check only what they read.

func (c *caller) keys() *kv.Manager { return kvsvc.NewManager(c) }

// key returns one of a few keys, none of which is a prefix of another.
func (c *caller) key() string { return pick(c.dice, "k/1", "k/1", "k/2", "k/3") }

func (c *caller) write(key string, value []byte, options ...kv.WriteOption) error {
	_, err := c.keys().Put(c.ctx, key, value, options...)
	c.report(err, "put %s", key)
	return err
}

func (c *caller) put() { _ = c.write(c.key(), []byte(c.name)) }

// putLarge writes enough to fill a narrow link for a while.
func (c *caller) putLarge() { _ = c.write(c.key(), make([]byte, 4<<10)) }

func (c *caller) delete() {
	key := c.key()
	_, err := c.keys().Delete(c.ctx, key)
	c.report(err, "delete %s", key)
}

func (c *caller) get() { _, _ = c.read(c.key()) }

func (c *caller) read(key string) (kv.Entry, error) {
	committed := len(c.w.commands.positions)
	entry, err := c.keys().Get(c.ctx, key)
	if (err == nil || errors.Is(err, kv.ErrNotFound)) && c.readAt < uint64(committed) {
		c.w.violate(linearizability, "%s reads at position %d, and %d was committed before it began", c.name, c.readAt, committed)
	}
	switch c.report(err, "get %s", key); {
	case err == nil:
		c.w.model.checkKeys(c.name, key, c.readAt, []kv.Entry{entry})
	case errors.Is(err, kv.ErrNotFound):
		c.w.model.checkKeys(c.name, key, c.readAt, nil)
		return entry, nil
	}
	return entry, err
}

func (c *caller) swap() {
	key := c.key()
	if entry, err := c.read(key); err == nil {
		_ = c.write(key, []byte(c.name), kv.IfRevision(entry.Revision))
	}
}

func (c *caller) list() {
	var options []kv.ReadOption
	if c.oneIn(2) {
		options = append(options, kv.Stale())
	}
	entries, err := c.keys().List(c.ctx, "", options...)
	if c.report(err, "list"); err == nil {
		c.w.model.checkKeys(c.name, "", c.readAt, entries)
	}
}

// watch checks that a watch yields every change once and in order, across interruptions.
func (c *caller) watch() {
	prefix, model := pick(c.dice, "", "k/", "k/1"), &c.w.model
	c.watchUntil = c.w.now + c.upTo(3*timeout)
	var options []kv.WatchOption
	var through *uint64
	if n := len(model.changes); n > 0 && c.oneIn(2) {
		through = new(model.changes[c.IntN(n)].Revision)
		options = append(options, kv.After(*through))
	}
	interrupted := false
	for update, err := range c.keys().Watch(c.ctx, prefix, options...) {
		if err != nil {
			c.report(err, "watch %q", prefix)
			model.checkGone(err, *cmp.Or(through, new(uint64)))
			return
		}
		if interrupted && update.Interrupted == nil {
			c.w.count(watchResumed)
		}
		after := *cmp.Or(through, &update.Revision)
		want := model.changesIn(prefix, after, update.Revision)
		if update.Revision < after || !slices.EqualFunc(update.Events, want, func(a, b kv.Event) bool { return a.Type == b.Type && model.sameEntry(a.Entry, b.Entry) }) {
			c.w.violate("a watch leaves no gap", "%s goes from revision %d to %d with %.30v, and the changes were %.30v", c.name, after, update.Revision, update.Events, want)
		}
		through, interrupted = &update.Revision, update.Interrupted != nil
	}
}
