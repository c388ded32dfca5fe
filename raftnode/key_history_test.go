package raftnode_test

import (
	"bytes"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

func (c cluster) history(host string) kv.History {
	c.t.Helper()
	history, err := c.Node(host).KV().History(c.ctx)
	check(c.t, err)
	return history
}

// listAt returns all the keys at a revision, of which zero is the present.
func (c cluster) listAt(host string, revision uint64) []kv.Entry {
	c.t.Helper()
	entries, err := c.Node(host).KV().List(c.ctx, "", kv.AtRevision(revision), kv.PageSize(2))
	check(c.t, err)
	return entries
}

// churn puts and deletes a few keys under "busy/", and returns the keys as of each revision.
func (c cluster) churn(host string, changes int) (states map[uint64][]kv.Entry, events []kv.Event) {
	c.t.Helper()
	states = map[uint64][]kv.Entry{}
	for i := range changes {
		event := kv.Event{Type: kv.EventPut, Entry: kv.Entry{Key: fmt.Sprint("busy/", i%3)}}
		if i%7 == 6 {
			event.Type = kv.EventDelete
			check(c.t, errorOf(c.Node(host).KV().Delete(c.ctx, event.Key)))
		} else {
			c.put(host, event.Key, fmt.Sprint(i))
		}
		states[c.history(host).Latest], events = c.listAt(host, 0), append(events, event)
	}
	return states, events
}

func (c cluster) wantStates(host string, states map[uint64][]kv.Entry) {
	c.t.Helper()
	for revision, want := range states {
		if got := c.listAt(host, revision); !reflect.DeepEqual(got, want) {
			c.t.Fatalf("at revision %d, %s has %+v, want %+v", revision, host, got, want)
		}
	}
}

func TestWatchesResumeAcrossARestartOfALoneNode(t *testing.T) {
	run(t, func(_ *testing.T, c cluster) {
		c.Found("a")
		cl := c.Client("client")
		quiet, busy := c.watchKeys(cl, "quiet/"), c.watchKeys(cl, "busy/")
		for _, end := range []func(string){c.Stop, c.Kill, c.Crash} {
			c.Isolate("client") // So that what it has missed is only on the disk.
			states, events := c.churn("a", 8)
			end("a")
			c.Start("a")
			c.Heal()
			c.put("a", "quiet/1", "v")
			quiet.want(kv.EventPut, "quiet/1")
			for _, event := range events {
				busy.want(event.Type, event.Key)
			}
			c.wantStates("a", states)
		}
	})
}

func TestASnapshotBringsTheHistoryToWatchesAndToANewcomer(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(5)
		c.Found("a", "b")
		early, _ := c.churn("a", 8)
		var snapshots atomic.Int32
		c.Start("c", func(config *raftnode.Config) {
			config.Env = &env.Env{Trace: func(event trace.Event) {
				if e, ok := event.(trace.Configured); ok && e.BySnapshot {
					snapshots.Add(1)
				}
			}}
		})
		c.done(c.members("a").Add(c.ctx, "c"))
		c.wantStates("c", early)

		quiet, busy := c.watchKeys(c.Node("c"), "quiet/"), c.watchKeys(c.Node("c"), "busy/")
		c.Isolate("c")
		time.Sleep(3 * time.Second)
		late, events := c.churn("a", 30)
		time.Sleep(3 * time.Second)
		c.Heal()
		for _, event := range events {
			busy.want(event.Type, event.Key)
		}
		c.put("a", "quiet/1", "v")
		quiet.want(kv.EventPut, "quiet/1")
		if c.wantStates("c", late); snapshots.Load() != 2 {
			t.Errorf("c had %d snapshots, want one to join and one to catch up", snapshots.Load())
		}
	})
}

func TestARestoreEndsTheOldHistoryAndBeginsANewOne(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		old, _ := c.churn("a", 8)
		present := c.listAt("a", 0)
		check(t, c.Node("a").KV().SetRetention(c.ctx, kv.Retention{Age: 2 * time.Hour}))
		c.restore("copy", c.backup("a"), raftnode.RestoreConfig{NewCluster: "copy"})
		keys := c.Node("copy").KV()
		for revision := range old {
			wantError(t, errorOf(keys.Get(c.ctx, "busy/1", kv.AtRevision(revision))), kv.ErrHistoryGone)
			for _, err := range keys.Watch(c.ctx, "", kv.After(revision)) {
				wantError(t, err, kv.ErrHistoryGone)
			}
		}
		c.Eventually("the old history to be erased", func() bool { return c.history("copy").Bytes == 0 })
		history := c.history("copy")
		if history.Oldest != history.Latest || history.Retention.Age != 2*time.Hour {
			t.Errorf("the new epoch begins with %+v", history)
		}
		states, _ := c.churn("copy", 8)
		states[history.Oldest] = present
		c.wantStates("copy", states)
	})
}

func TestAnIdleClusterTrimsItsHistoryByAge(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		const age = 8 * time.Second
		c.Found("a", "b", "c")
		c.lead("a")
		check(t, c.Node("a").KV().SetRetention(c.ctx, kv.Retention{Age: age}))
		states, _ := c.churn("a", 8)
		present, first := c.listAt("a", 0), c.listAt("a", 0)[1].Created
		time.Sleep(age / 2)
		c.Stop("a") // The next leader goes on counting.
		time.Sleep(age/2 - time.Second)
		c.wantStates("b", states)

		time.Sleep(time.Second + age/8)
		for _, host := range []string{"b", "c"} {
			if h := c.history(host); h.Oldest != h.Latest || h.Bytes != 0 {
				t.Fatalf("%s has %+v", host, h)
			}
			wantError(t, errorOf(c.Node(host).KV().List(c.ctx, "", kv.AtRevision(first))), kv.ErrHistoryGone)
			c.wantStates(host, map[uint64][]kv.Entry{0: present})
		}
		before := c.Node("b").Status().Applied
		if time.Sleep(age); c.Node("b").Status().Applied != before {
			t.Error("with nothing to trim, the log still grows")
		}
	})
}

func TestAClientsMirrorFollowsLeadersTrimmingAndANewEpoch(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.put("a", "busy/kept", "v")
		backup, cl := c.backup("a"), c.Client("client")
		mirror, err := cl.KV().Mirror(c.ctx, "busy/")
		check(t, err)
		defer mirror.Close()
		matches := func(host string) {
			t.Helper()
			check(t, mirror.Await(within(t, time.Minute), c.history(host).Latest))
			if got, want := mirror.Page().Entries, c.listAt(host, 0); !reflect.DeepEqual(got, want) || mirror.Err() != nil {
				t.Fatalf("the mirror has %+v, %v; want %+v", got, mirror.Err(), want)
			}
		}
		for _, end := range []func(string){c.Stop, c.Crash} {
			leader := c.Leader()
			end(leader)
			c.churn(c.Leader(), 7)
			matches(c.Leader())
			c.Start(leader)
			c.Ready(leader)
		}

		c.Isolate("client")
		c.Eventually("the mirror to say that it is cut off", func() bool { return mirror.Err() != nil })
		c.churn("a", 7)
		check(t, c.Node("a").KV().TrimHistory(c.ctx, c.history("a").Latest))
		for _, host := range c.Running() { // This also empties their recent changes.
			c.Restart(host)
		}
		c.Heal()
		matches("a")

		for _, host := range c.Running() {
			c.Wipe(host)
		}
		c.restore("new", backup, sameCluster)
		matches("new")
		c.churn("new", 7)
		matches("new")

		check(t, cl.Close())
		<-mirror.Done()
		wantError(t, mirror.Err(), client.ErrClosed)
	})
}

func TestALargeResultReachesAClientAgainUnderItsIdempotencyKey(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a", "b")
		value := bytes.Repeat([]byte("v"), kv.MaxValueBytes)
		for _, key := range []string{"k/1", "k/2"} {
			c.put("a", key, string(value))
		}
		take := func(host string) kv.TxnResult {
			cl := c.clientOn(host)
			defer cl.Close()
			result, err := cl.KV().Txn(c.ctx, kv.Txn{Then: []kv.Op{kv.Delete{Keys: kv.Prefix("k/"), Previous: true}}}, kv.WithIdempotencyKey("take"))
			check(t, err)
			return result
		}
		first := take("a")
		if taken := first.Results[0].Entries; len(taken) != 2 || !bytes.Equal(taken[1].Value, value) {
			t.Fatalf("%d entries were returned, or not whole", len(taken))
		}
		c.put("a", "k/1", "later")
		c.Restart("b")
		if !reflect.DeepEqual(take("b"), first) {
			t.Error("the repeat has another result")
		}
		c.wantValue("a", "k/1", "later")
	})
}

func TestTransactionsAtTheirEdgesOnARealStore(t *testing.T) {
	fromNodeAndClient(t, func(t *testing.T, c cluster, p process, _ string) {
		longest := string(bytes.Repeat([]byte{0xff}, kv.MaxKeyBytes))
		all := []string{"\x00", "\x00\x00", "a", "a\x00", "a\x00\xff", "a\xff", "\xff", longest[1:] + "\x00", longest}
		var before uint64
		for _, key := range all {
			before = c.put("a", key, "v")
		}
		ranges := map[kv.Keys]int{
			kv.Prefix(""): 9, kv.Prefix("\x00"): 2, kv.Prefix("a\x00"): 2, kv.Prefix("\xff"): 3, kv.Prefix(longest): 1, kv.Key(longest): 1, kv.From(longest + "\x00"): 0,
			kv.Between("a", "a\x00\x00"): 2, kv.Between("b", "a"): 0, kv.Between("a", "a"): 0, kv.Between("a", ""): 0, kv.Between("", ""): 0,
		}
		read := func(revision uint64) {
			for keys, want := range ranges {
				n, err := p.KV().Count(c.ctx, keys, kv.AtRevision(revision))
				check(t, err)
				for _, reverse := range []bool{false, true} {
					page, err := p.KV().Range(c.ctx, kv.Range{Keys: keys, Reverse: reverse}, kv.AtRevision(revision), kv.PageSize(1))
					if check(t, err); len(page.Entries) != want || n != want {
						t.Errorf("%v, at %d, has %d entries and counts %d; want %d", keys, revision, len(page.Entries), n, want)
					}
				}
			}
		}
		read(0)
		result, err := p.KV().Txn(c.ctx, kv.Txn{Then: []kv.Op{
			kv.Put{Key: "\xfe"}, kv.Delete{Keys: kv.Between("b", "a")}, kv.Range{Keys: kv.Between("b", "a"), Reverse: true}, kv.Delete{Keys: kv.Between("a", "")},
			kv.Delete{Keys: kv.Prefix("\xff")}, kv.Delete{Keys: kv.Between("", "b")}, kv.Range{Keys: kv.Prefix(""), Reverse: true},
		}})
		if check(t, err); len(result.Results[6].Entries) != 1 || result.Results[4].Count != 3 || result.Results[5].Count != 6 {
			t.Errorf("got %+v", result)
		}
		read(before)

		var large kv.Txn
		for range 5 {
			large.If = append(large.If, kv.Key("k").Value(kv.Equal, make([]byte, kv.MaxValueBytes)))
		}
		wantError(t, errorOf(p.KV().Txn(c.ctx, large)), raftnode.ErrLimit, raftnode.ErrNotApplied)
		large.Then = []kv.Op{kv.Put{Key: "k"}}
		wantError(t, errorOf(p.KV().Txn(c.ctx, large)), raftnode.ErrLimit, raftnode.ErrNotApplied)

		deepest := kv.Txn{Then: []kv.Op{kv.Put{Key: "deep"}}}
		for range kv.MaxTxnOps - 1 {
			deepest = kv.Txn{Then: []kv.Op{deepest}}
		}
		check(t, errorOf(p.KV().Txn(c.ctx, deepest)))
	})
}
