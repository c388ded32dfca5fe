package raftnode_test

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// keyWatch is read one update at a time, and is stalled in between.
type keyWatch struct {
	t    *testing.T
	pull func() (kv.Update, error, bool)
}

// watchKeys returns a watch once it has been established.
func (c cluster) watchKeys(p process, prefix string) keyWatch {
	c.t.Helper()
	pull, stop := iter.Pull2(p.KV().Watch(c.ctx, prefix))
	c.t.Cleanup(stop)
	w := keyWatch{c.t, pull}
	w.next()
	return w
}

func (w keyWatch) next() kv.Update {
	w.t.Helper()
	update, err, _ := w.pull()
	check(w.t, err)
	return update
}

// want requires the next event, however many interruptions come first.
func (w keyWatch) want(kind kv.EventType, key string) {
	w.t.Helper()
	update := w.next()
	for len(update.Events) == 0 {
		update = w.next()
	}
	if e := update.Events; len(e) != 1 || e[0].Type != kind || e[0].Key != key {
		w.t.Fatalf("got %+v, want a %s of %q", e, kind, key)
	}
}

// end reads on until the watch fails, and returns the revisions of its events.
func (w keyWatch) end() (revisions []uint64, err error) {
	for {
		update, err, _ := w.pull()
		if err != nil {
			return revisions, err
		}
		for _, event := range update.Events {
			revisions = append(revisions, event.Revision)
		}
	}
}

// clientOn returns a client that the given node serves, and that knows the others.
func (c cluster) clientOn(host string) *client.Client {
	c.t.Helper()
	cl := c.Client("client", func(config *client.Config) { config.Seeds = []string{c.Node(host).Status().Address} })
	check(c.t, errorOf(cl.KV().List(c.ctx, "none")))
	return cl
}

func TestWatchSeesWritesAndTheEndOfALeaseThroughAFailover(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		w := c.watchKeys(p, "svc/")
		check(t, errorOf(c.Node("b").KV().Put(c.ctx, "svc/1", nil, kv.WithLease(c.grant("b", time.Second).ID))))
		c.put("b", "other", "v")
		c.put("b", "svc/2", "v")
		c.Kill("a")
		w.want(kv.EventPut, "svc/1")
		w.want(kv.EventPut, "svc/2")
		w.want(kv.EventDelete, "svc/1")

		check(t, p.Close())
		wantError(t, errorOf(w.end()), raftnode.ErrClosed)
	})
}

func TestWatcherWhoseNodeCatchesUpBySnapshotMissesNothing(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		cl := c.clientOn("c")
		watches := []keyWatch{c.watchKeys(c.Node("c"), "k"), c.watchKeys(cl, "k")}
		c.Isolate("c", "client")
		time.Sleep(3 * time.Second)
		for i := range 10 { // More than the Raft log keeps.
			c.put("a", fmt.Sprint("k", i), string(make([]byte, 256<<10)))
		}
		time.Sleep(3 * time.Second)
		c.Heal()
		c.Isolate("client")
		c.Ready("c")
		c.put("c", "k-after", "v")
		c.Heal()
		for _, w := range watches {
			for i := range 10 {
				w.want(kv.EventPut, fmt.Sprint("k", i))
			}
			w.want(kv.EventPut, "k-after")
		}
	})
}

func TestWatcherOnACutOffNodeIsToldAndCarriesOnAfterwards(t *testing.T) {
	for _, host := range []string{"a", "c"} {
		t.Run("host="+host, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a", "b", "c")
				c.lead("a")
				w := c.watchKeys(c.Node(host), "k")
				c.Isolate(host)
				cut := time.Now()
				wantWords(t, fmt.Sprint(w.next().Interrupted), "lost touch with the leader")
				if took := time.Since(cut); took > 3100*ms {
					t.Fatalf("the watcher was told after %v", took)
				}
				c.put("b", "k", "v")
				c.Heal()
				check(t, w.next().Interrupted)
				w.want(kv.EventPut, "k")
			})
		})
	}
}

func TestWatchingClientLeavesANodeThatIsCutOffFromTheLeader(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.lead("a")
		w := c.watchKeys(c.clientOn("c"), "k")
		c.put("a", "k1", "v")
		w.want(kv.EventPut, "k1")
		for _, peer := range []string{"a", "b"} {
			c.Cut("c", peer)
			c.Cut(peer, "c")
		}
		c.put("a", "k2", "v")
		if update := w.next(); update.Interrupted == nil {
			t.Fatalf("got %+v, want word of an interruption", update)
		}
		w.want(kv.EventPut, "k2")
		c.put("a", "k3", "v")
		w.want(kv.EventPut, "k3")
	})
}

func TestWatchingClientFollowsARollingRestart(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a", "b", "c")
		w := c.watchKeys(c.clientOn("a"), "k")
		for _, host := range []string{"a", "b", "c", "a"} {
			c.Stop(host)
			c.put(c.Leader(), "k-"+host, "v")
			w.want(kv.EventPut, "k-"+host)
			c.Start(host)
			c.Ready(host)
		}
	})
}

func TestWatcherThatNeverReadsSlowsNoOneAndIsToldWhenItDoes(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a")
		cl := c.Client("client")
		stalled, reading := []keyWatch{c.watchKeys(c.Node("a"), "k"), c.watchKeys(cl, "k")}, c.watchKeys(cl, "k")
		var written []uint64
		for range 24 {
			began := time.Now()
			written = append(written, c.put("a", "k", string(make([]byte, 512<<10))))
			reading.want(kv.EventPut, "k")
			if took := time.Since(began); took > 50*ms {
				t.Fatalf("a write took %v to reach the other watcher", took)
			}
		}
		check(t, c.Node("a").KV().TrimHistory(c.ctx, written[len(written)-1]))
		for _, w := range stalled {
			// What was on its way when the reader stalled still arrives.
			got, err := w.end()
			if !errors.Is(err, kv.ErrHistoryGone) || !slices.Equal(got, written[:len(got)]) {
				t.Fatalf("a stalled watcher got %v of %v, and then %v", got, written, err)
			}
		}
	})
}

func TestWriteRepeatedUnderItsKeyAppliesOnce(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		first, err := p.KV().Put(c.ctx, "k", nil, kv.IfAbsent(), kv.WithIdempotencyKey("once"))
		check(t, err)
		again, err := c.Node("b").KV().Put(c.ctx, "k", nil, kv.IfAbsent(), kv.WithIdempotencyKey("once"))
		if err != nil || again != first {
			t.Fatalf("the repeat of revision %d gave %d, %v", first, again, err)
		}
		wantError(t, errorOf(p.KV().Put(c.ctx, "k", nil, kv.IfAbsent())), kv.ErrConflict, raftnode.ErrNotApplied)
	})
}
