package raftnode_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// scratchpad is a machine whose command is a list of words: KEY=VALUE sets a key, -KEY deletes one, KEY@LEASE
// has the lease's end delete one, KEY*N sets N bytes, and ! rejects the command. The result is its position.
type scratchpad struct{ watchable []string }

func (s scratchpad) Watchable() []string { return s.watchable }

func (scratchpad) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	for word := range strings.FieldsSeq(string(command)) {
		if key, value, ok := strings.Cut(word, "="); ok {
			tx.Set(key, []byte(value))
		} else if key, size, ok := strings.Cut(word, "*"); ok {
			n, _ := strconv.Atoi(size)
			tx.Set(key, make([]byte, n))
		} else if key, held, ok := strings.Cut(word, "@"); ok {
			id, _ := lease.ParseID(held)
			if err := tx.Attach(id, key); err != nil {
				return nil, err
			}
		} else if key, ok := strings.CutPrefix(word, "-"); ok {
			tx.Delete(key)
		} else {
			return nil, raftnode.Reject("as-asked", "no")
		}
	}
	return strconv.AppendUint(nil, tx.Position(), 10), nil
}

func (scratchpad) LeaseEnded(tx raftnode.Tx, _ lease.ID, key string) error {
	if tx.Delete(key); key == "huge" {
		tx.Set(key, make([]byte, 3<<20))
	}
	return nil
}

func (c cluster) foundScratchpads(names ...string) {
	c.UseMachine(func(string) raftnode.Machine { return scratchpad{} })
	c.Found(names...)
}

// scribble commits a command through the node a.
func (c cluster) scribble(command string) (position uint64) {
	c.t.Helper()
	result, err := c.Node("a").Propose(c.ctx, []byte(command))
	check(c.t, err)
	position, err = strconv.ParseUint(string(result), 10, 64)
	check(c.t, err)
	return position
}

// padWatch steps through a watch of a scratchpad.
type padWatch struct {
	t    *testing.T
	pull func() (raftnode.Update, error, bool)
}

// opened returns a watch that has had its first update.
func (c cluster) opened(updates iter.Seq2[raftnode.Update, error]) padWatch {
	c.t.Helper()
	pull, stop := iter.Pull2(updates)
	c.t.Cleanup(stop)
	w := padWatch{c.t, pull}
	if u := w.next(); len(u.Events) > 0 || u.Interrupted != nil {
		c.t.Fatalf("the first update is %+v", u)
	}
	return w
}

func (w padWatch) next() raftnode.Update {
	w.t.Helper()
	u, err, _ := w.pull()
	check(w.t, err)
	return u
}

// yields checks the next update that has events, and returns its position.
func (w padWatch) yields(want string) uint64 {
	w.t.Helper()
	u := w.next()
	for len(u.Events) == 0 {
		u = w.next()
	}
	var words []string
	for _, e := range u.Events {
		if e.Deleted {
			words = append(words, "-"+e.Key)
		} else {
			words = append(words, e.Key+"="+string(e.Value))
		}
	}
	if got := strings.Join(words, " "); got != want {
		w.t.Fatalf("position %d has %q, want %q", u.Position, got, want)
	}
	return u.Position
}

func firstError(updates iter.Seq2[raftnode.Update, error]) error {
	for _, err := range updates {
		return err
	}
	return nil
}

func TestAMachinesWatchYieldsWhatEachCommandLeft(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundScratchpads("a")
		node := c.Node("a")
		c.scribble("k/old=1")
		listing, err := node.List(c.ctx, "k/")
		if check(t, err); len(listing.Values) != 1 || string(listing.Values["k/old"]) != "1" {
			t.Fatalf("the listing is %+v", listing)
		}
		live := c.opened(c.Client("app").Watch(c.ctx, "k/"))

		first := c.scribble("k/2=x other=1 k/1=y k/1= -k/absent k/brief=1 -k/brief k/old=2 -k/old")
		_, err = node.Propose(c.ctx, []byte("k/3=undone !"))
		wantError(t, err, raftnode.ErrNotApplied)
		c.scribble("-k/absent")
		l, err := node.Leases().Grant(c.ctx, time.Hour)
		check(t, err)
		c.scribble(fmt.Sprintf("k/2=x k/1@%v k/2@%[1]v", l.ID))
		check(t, node.Leases().Revoke(c.ctx, l.ID))
		story := func(w padWatch) {
			t.Helper()
			if at := w.yields("k/1= k/2=x -k/old"); at != first {
				t.Errorf("the command at position %d is reported at %d", first, at)
			}
			w.yields("k/2=x")
			w.yields("-k/1 -k/2")
		}
		story(live)
		if elsewhere := c.scribble("other=2"); live.next().Position != elsewhere {
			t.Errorf("a quiet watch did not report progress to %d", elsewhere)
		}

		c.Stop("a") // The next start replays nothing, so the changes are then only on disk.
		c.Start("a")
		c.Ready("a")
		node = c.Node("a")
		story(c.opened(node.Watch(c.ctx, "k/", raftnode.After(listing.Position))))
		unchanged := c.scribble("")
		latest := c.opened(node.Watch(c.ctx, "k/", raftnode.After(unchanged)))
		wantError(t, firstError(node.Watch(c.ctx, "k/", raftnode.After(unchanged+1000))), kv.ErrHistoryGone)
		wantError(t, firstError(node.Watch(c.ctx, "k/", raftnode.After(listing.Position-1))), kv.ErrHistoryGone)
		c.scribble("k/4=last")
		latest.yields("k/4=last")
		if u := live.next(); u.Interrupted == nil {
			t.Errorf("a restart of the only server gave %+v", u)
		}
		live.yields("k/4=last")
	})
}

func TestAMachinesWatchContinuesAcrossASnapshotAndANewLeader(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.KeepLog(4)
		c.foundScratchpads("a", "b", "c")
		check(t, c.Node("c").Members().Transfer(c.ctx, "c"))
		w := c.opened(c.Node("c").Watch(c.ctx, "k"))
		c.Isolate("c")
		time.Sleep(10 * time.Second)
		for i := range 40 {
			c.scribble(fmt.Sprint("k=", i))
		}
		if u := w.next(); u.Interrupted == nil {
			t.Errorf("an isolated node gave %+v", u)
		}
		c.Heal()
		for i := range 40 {
			w.yields(fmt.Sprint("k=", i))
		}
	})
}

func TestAMachinesListingOfManyPagesShowsOnePosition(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		// Between any two requests, a command changes keys on the first page and on the last.
		var node *raftnode.Node
		requests := 0
		node = c.Start("a", func(config *raftnode.Config) {
			config.Machine, config.Seeds = scratchpad{}, nil
			config.Authorize = func(ctx context.Context, r auth.Request) (err error) {
				if r.Action == auth.Backup {
					requests++
					_, err = node.Propose(ctx, fmt.Appendf(nil, "a=%d z=%[1]d a%[1]d= z%[1]d= -a%[2]d -z%[2]d", requests, requests-1))
				}
				return err
			}
		})
		c.scribble("m1*1048576 m2*1048576")
		listing, err := c.Client("app").List(c.ctx, "")
		check(t, err)
		n := string(listing.Values["a"])
		want := map[string][]byte{"a": []byte(n), "z": []byte(n), "a" + n: nil, "z" + n: nil, "m1": make([]byte, 1<<20), "m2": make([]byte, 1<<20)}
		if !maps.EqualFunc(listing.Values, want, bytes.Equal) {
			t.Fatalf("the listing is %.8q", listing.Values)
		}
		w := c.opened(node.Watch(c.ctx, "z", raftnode.After(listing.Position)))
		if last, _ := strconv.Atoi(n); last < requests {
			w.yields(fmt.Sprintf("z=%d -z%d z%[1]d=", last+1, last))
		} else {
			t.Errorf("the listing is of request %d, and no change followed it", last)
		}
	})
}

func TestAMachineHasNoHistoryUntilItIsWatched(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(func(string) raftnode.Machine { return scratchpad{[]string{""}} })
		c.Found("a")
		check(t, c.Node("a").KV().SetRetention(c.ctx, kv.Retention{Age: time.Second}))
		backupSize := func() int {
			var backup bytes.Buffer
			_, err := c.Node("a").Backup(c.ctx, &backup)
			check(t, err)
			return backup.Len()
		}
		before, first := backupSize(), c.scribble("k=0")
		for i := range 200 {
			c.scribble(fmt.Sprint("k=", i))
		}
		if grown := backupSize() - before; grown > 100 {
			t.Errorf("200 writes to one key made the state %d bytes larger", grown)
		}
		time.Sleep(3 * time.Second)
		if next := c.scribble(""); next != first+201 {
			t.Errorf("the library made %d commands of its own", next-first-201)
		}
	})
}

func TestAMachinesHistoryIsTrimmedApartFromTheKeys(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundScratchpads("a")
		listing, err := c.Node("a").List(c.ctx, "")
		check(t, err)
		// resumes restarts the node, so that only the history on disk can serve the watch.
		resumes := func(position uint64) error {
			time.Sleep(2 * time.Second)
			c.Stop("a")
			c.Start("a")
			c.Ready("a")
			return firstError(c.Node("a").Watch(c.ctx, "", raftnode.After(position)))
		}
		check(t, c.Node("a").KV().SetRetention(c.ctx, kv.Retention{Bytes: 8 << 10}))
		c.scribble("k*1000")
		for range 20 {
			_, err := c.Node("a").KV().Put(c.ctx, "k", make([]byte, 1000))
			check(t, err)
		}
		check(t, resumes(listing.Position))

		keys, err := c.Node("a").KV().History(c.ctx)
		check(t, err)
		var last uint64
		for range 20 {
			last = c.scribble("k*1000")
		}
		wantError(t, resumes(listing.Position), kv.ErrHistoryGone)
		check(t, resumes(last-1))
		if now, err := c.Node("a").KV().History(c.ctx); now != keys {
			t.Errorf("the machine's writes changed the keys' history from %+v to %+v, %v", keys, now, err)
		}

		check(t, c.Node("a").KV().SetRetention(c.ctx, kv.Retention{Age: time.Second}))
		wantError(t, resumes(last-1), kv.ErrHistoryGone)
		check(t, resumes(last))
	})
}

func TestAMachinesWatchFailsRatherThanSkipAChange(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundScratchpads("a")
		node := c.Node("a")
		w := c.opened(node.Watch(c.ctx, "k"))
		l, err := node.Leases().Grant(c.ctx, time.Hour)
		check(t, err)
		c.scribble(fmt.Sprintf("k=1 k@%v huge@%[1]v", l.ID))
		w.yields("k=1")
		check(t, node.Leases().Revoke(c.ctx, l.ID))
		last := c.scribble("k=2 -huge")
		for u := (raftnode.Update{}); err == nil; u, err, _ = w.pull() {
			if len(u.Events) > 0 {
				t.Fatalf("a command too large to record was followed by %+v", u)
			}
		}
		wantError(t, err, kv.ErrHistoryGone)
		c.opened(node.Watch(c.ctx, "k", raftnode.After(last-1))).yields("k=2")

		c.Stop("a")
		_, err = c.Recover("a")
		check(t, err)
		node = c.Start("a")
		c.Ready("a")
		wantError(t, firstError(node.Watch(c.ctx, "k", raftnode.After(last))), kv.ErrHistoryGone)
		listing, err := node.List(c.ctx, "k")
		check(t, err)
		c.scribble("k=3")
		c.opened(node.Watch(c.ctx, "k", raftnode.After(listing.Position))).yields("k=3")
	})
}

func TestAClientWatchesOnlyWhatTheMachineHasMadeWatchable(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		var mu sync.Mutex
		asked := map[string]bool{}
		ca := c.foundSecure(func(config *raftnode.Config) {
			config.Machine = scratchpad{[]string{"open/"}}
			config.Authorize = func(_ context.Context, r auth.Request) error {
				mu.Lock()
				defer mu.Unlock()
				if r.Action == auth.Query {
					asked[fmt.Sprintf("%s %t", r.Key, r.Body == nil)] = true
				}
				if r.Caller.Name == "mute" && r.Action == auth.Query || r.Caller.Name == "junior" && r.Action == auth.Backup {
					return errors.New("no")
				}
				return nil
			}
		})
		for _, test := range []struct {
			name, role, prefix string
			want               error
		}{
			{"worker", "client", "open/7", nil}, {"wide", "client", "open", auth.ErrDenied}, {"all", "client", "", auth.ErrDenied},
			{"mute", "client", "open/7", auth.ErrDenied}, {"junior", "operator", "secret", auth.ErrDenied}, {"senior", "operator", "", nil},
		} {
			app := c.Client(test.name, clientTLS(credsOf(t, ca.Issue(test.name, test.role), ca)))
			_, listed := app.List(c.ctx, test.prefix)
			if watched := firstError(app.Watch(c.ctx, test.prefix)); !errors.Is(watched, test.want) || !errors.Is(listed, test.want) {
				t.Errorf("%s got %v and %v, want %v", test.name, watched, listed, test.want)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if !maps.Equal(asked, map[string]bool{"open/7 true": true}) {
			t.Errorf("the hook was asked about these keys, with or without a nil body: %v", asked)
		}
	})
}

func TestOnlyAMachineWithKeysCanBeWatched(t *testing.T) {
	for want, machine := range map[string]raftnode.Machine{"has no machine": nil, "outside the library": raftnode.InMemory(&total{})} {
		t.Run(want, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				node := c.Start("a", func(config *raftnode.Config) { config.Machine, config.Seeds = machine, nil })
				_, listed := node.List(c.ctx, "")
				for _, err := range []error{listed, firstError(c.Client("app").Watch(c.ctx, ""))} {
					if wantError(t, err, raftnode.ErrInvalid); !strings.Contains(err.Error(), want) {
						t.Errorf("got %v", err)
					}
				}
			})
		})
	}
}
