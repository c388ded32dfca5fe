package raftnodetest

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// This file runs a fixed scenario, the story, to write the data that later releases must be able to
// open. When a change stores something new, add it to the story.

// shelf is the story's machine. Released logs hold its commands, so what they do
// must never change.
type shelf struct{}

func (shelf) Version() (string, int) { return "shelf", 2 }

func (shelf) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	item, holder, lent := strings.Cut(string(command), " to ")
	if _, found := tx.Get(item); found {
		return nil, raftnode.Reject("taken", "%s is there already", item)
	}
	tx.Set(item, []byte("from "+tx.Caller()))
	if id, _ := strconv.ParseUint(holder, 10, 64); lent {
		return nil, tx.Attach(lease.ID(id), item)
	}
	return []byte("shelved " + item), nil
}

func (shelf) LeaseEnded(tx raftnode.Tx, _ lease.ID, item string) error {
	tx.Set(item, []byte("returned"))
	return nil
}

// firstShelf is the build that the cluster is founded with.
type firstShelf struct{ shelf }

func (firstShelf) Version() (string, int) { return "shelf", 1 }

func newShelf(string) raftnode.Machine { return shelf{} }

// sure panics if a step that should never fail returns an error. A test that uses it defers
// failIfUnsure.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failIfUnsure(t *testing.T) {
	if p := recover(); p != nil {
		t.Fatalf("%v\n%s", p, debug.Stack())
	}
}

// patient returns a context with a timeout, for a call that could otherwise wait forever.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func placed(name string) func(*raftnode.Config) {
	return func(config *raftnode.Config) {
		config.Cluster, config.Zone = "library", "east"
		config.Authorize = func(context.Context, auth.Request) error { return nil } // Clients' commands get guards.
		switch name {
		case "a":
			config.ID, config.Tags = "aaaaaaaa-0000-4000-8000-000000000001", map[string]string{"rack": "7"}
		case "b":
			config.Name, config.Zone = "B", "west"
		}
	}
}

type story struct {
	*Cluster
	files fstest.MapFS
}

// tellStory returns these files, of one cluster:
//
//	founder/   a founder, killed in the first epoch
//	pending/   the same, recovered and not yet started
//	a/         its next life, killed with the whole epoch in its log and none in its state
//	b/         a voter that was closed, so all is in its state; it has data set aside
//	c/         a member that knows that it was removed
//	observer/  a client's directory
//	backup     of b's state
func tellStory(t *testing.T) fstest.MapFS {
	files, observerDir := fstest.MapFS{}, t.TempDir()
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		s := story{c, files}
		c.KeepLog(10_000)
		s.foundAndRecover()
		s.changeMembers()
		s.observe(observerDir)
		s.trim()
		sure(s.Node("a").List(patient(t), "")) // The machine's history begins.
		s.store()
		s.mark()
		s.transact()
		s.useEtcd()
		s.end()
	})
	for _, file := range sure(os.ReadDir(observerDir)) {
		files["observer/"+file.Name()] = &fstest.MapFile{Data: sure(os.ReadFile(filepath.Join(observerDir, file.Name())))}
	}
	return files
}

func (s story) check(err error) {
	if s.t.Helper(); err != nil {
		s.t.Fatal(err)
	}
}

func (s story) wait(op *membership.Operation, err error) {
	s.t.Helper()
	s.check(err)
	s.check(op.Wait(patient(s.t)))
}

// keep copies a directory of a host's disk into the story's files.
func (s story) keep(host, from, to string) {
	disk := s.hosts[host].disk.files
	for _, name := range sure(disk.List(from)) {
		if from, to := disk.PathJoin(from, name), to+"/"+name; sure(disk.Stat(from)).IsDir() {
			s.keep(host, from, to)
		} else {
			var data bytes.Buffer
			file := sure(disk.Open(from))
			sure(data.ReadFrom(file))
			s.check(file.Close())
			s.files[to] = &fstest.MapFile{Data: data.Bytes()}
		}
	}
}

func (s story) foundAndRecover() {
	ctx := patient(s.t)
	s.UseMachine(func(string) raftnode.Machine { return firstShelf{} })
	for _, name := range []string{"a", "b"} {
		s.Start(name, placed(name), func(config *raftnode.Config) { config.Founders = []string{"a", "b"} })
	}
	s.Ready("a", "b")
	old := sure(s.Node("a").Leases().Grant(ctx, 24*time.Hour))
	sure(s.Node("a").KV().Put(ctx, "first epoch", []byte("kept"), kv.WithLease(old.ID)))
	s.Kill("a")
	s.Kill("b")
	s.keep("a", dataDir, "founder")
	sure(s.Recover("a"))
	s.keep("a", dataDir, "pending")
	s.UseMachine(newShelf)
	s.Start("a")
	s.Ready("a")
}

func (s story) changeMembers() {
	ctx, m, key := patient(s.t), s.Node("a").Members(), membership.WithKey
	for _, name := range []string{"b", "c", "d"} {
		s.Start(name, placed(name))
	}
	s.wait(m.Add(ctx, "B", key("add")))
	s.wait(m.Add(ctx, "c", key("add learner"), membership.AsLearner()))
	s.wait(m.Promote(ctx, "c", key("promote")))
	s.wait(m.Demote(ctx, "c", key("demote")))
	s.wait(m.Replace(ctx, "c", "d", key("replace"), membership.WithReason("worn out")))
	s.Eventually("c to hear", func() bool { return s.hosts["c"].store.Identity().Tombstone != nil })
	s.Stop("c")
	s.keep("c", dataDir, "c")

	s.Wipe("d")
	s.Start("d")
	s.Ready("d")
	s.wait(m.Set(ctx, []string{"a", "B", "d"}, nil, key("set")))
	policy := membership.Policy{LeaderMembers: "a", LeaderZones: "west", LastResort: "d"}
	s.check(m.SetPolicy(ctx, policy))
	s.check(m.Transfer(ctx, "B"))
	s.Eventually("leadership to return", func() bool { return s.Leader() == "a" })
	policy.Open, policy.Voters, policy.DeadAfter, policy.RemoveAfter = true, 2, time.Minute, 24*time.Hour
	s.check(m.SetPolicy(ctx, policy))
	sure(m.UpdatePolicy(ctx, func(p *membership.Policy) { p.DeadAfter = time.Hour }))
	s.Eventually("the policy to demote d", func() bool {
		ops := sure(m.Operations(ctx))
		return ops[len(ops)-1].Key != "set" && ops[len(ops)-1].State == membership.Done
	})

	sure(m.Add(ctx, "x", key("superseded")))
	s.wait(m.Remove(ctx, "x", key("remove")))
	sure(m.Add(ctx, "y", key("cancelled")))
	sure(m.Cancel(ctx, "cancelled"))
	sure(m.Replace(ctx, "B", "z", key("running"), membership.WithReason("too small")))
	sure(m.Replace(ctx, "a", "a", key("new disk")))

	s.Start("stranger", placed("stranger"), func(config *raftnode.Config) { config.Name = "d" })
	if err := s.Stopped("stranger"); !errors.Is(err, membership.ErrNameTaken) {
		s.t.Fatalf("a second node on a member's name: %v", err)
	}
}

func (s story) observe(dir string) {
	ctx, m := patient(s.t), s.Node("a").Members()
	start := func(name string, ttl, prune time.Duration, edits ...func(*client.Config)) *client.Client {
		o := s.Observer(name, append(edits, func(config *client.Config) { config.TTL, config.PruneAfter = ttl, prune })...)
		s.check(o.Ready(ctx))
		return o
	}
	described := func(config *client.Config) {
		config.Dir, config.Zone, config.Tags = dir, "north", map[string]string{"desk": "3"}
	}
	s.check(start("up", time.Hour, time.Hour, described).Close())
	up := start("up", time.Hour, time.Hour, described)
	sure(lock.NewMutex(up.KV(), "desk").Lock(ctx, sure(up.Session(ctx))))
	if err := s.Observer("rival", func(config *client.Config) { config.Name = "up" }).Ready(ctx); !errors.Is(err, membership.ErrNameTaken) {
		s.t.Fatalf("a second process on an observer's name: %v", err)
	}
	s.check(start("released", time.Hour, time.Hour, func(config *client.Config) { config.FreshLease = true }).Close())
	s.check(start("left", time.Hour, time.Hour).Leave(ctx))
	removed := start("removed", time.Hour, time.Hour)
	s.wait(m.Remove(ctx, removed.Status().ID.String(), membership.WithKey("remove observer"), membership.WithReason("lost")))

	start("down", time.Second, time.Hour)
	start("pruned", time.Second, time.Millisecond)
	late := start("late", time.Second, time.Hour)
	time.Sleep(time.Second / 2) // They renew.
	s.KillObserver("down")
	s.KillObserver("pruned")
	s.Isolate("late")
	s.Stop("d") // The three leases are extended.
	s.Start("d")
	time.Sleep(2 * time.Second)
	s.Heal()
	s.check(late.Ready(ctx))
	s.check(late.Leave(ctx))
	s.Eventually("an observer to be pruned", func() bool { return sure(m.List(ctx)).Observers == 3 })
}

func (s story) store() {
	ctx, node := patient(s.t), s.Node("a")
	leases, keys, remote := node.Leases(), node.KV(), s.Client("app")
	long, revoked, brief := sure(leases.Grant(ctx, 2*time.Hour)), sure(leases.Grant(ctx, time.Hour)), sure(leases.Grant(ctx, lease.MinTTL))
	sure(leases.Renew(ctx, long.ID))
	for key, id := range map[string]lease.ID{"leased": long.ID, "revoked": revoked.ID, "expired": brief.ID} {
		sure(keys.Put(ctx, key, []byte("on a lease"), kv.WithLease(id)))
		sure(node.Propose(ctx, []byte(key+" book to "+strconv.FormatUint(uint64(id), 10))))
	}
	s.check(leases.Revoke(ctx, revoked.ID))
	time.Sleep(2 * lease.MinTTL)

	spread := sure(leases.GrantMany(ctx, slices.Repeat([]time.Duration{2 * time.Hour}, 257)))
	for range 13 { // This completes a checkpoint of the renewal journal, and leaves another running.
		sure(leases.RenewMany(ctx, []lease.ID{spread[0].ID, spread[64].ID, spread[128].ID, spread[192].ID, spread[256].ID}))
	}
	var ids []lease.ID
	for _, l := range spread {
		ids = append(ids, l.ID)
	}
	sure(leases.RevokeMany(ctx, ids))
	session := sure(leases.NewSession(ctx, 3*time.Hour))
	hold := sure(lock.NewMutex(keys, "front/door").Lock(ctx, session))
	sure(lock.NewElection(keys, "chair").Campaign(ctx, session, []byte("ann")))
	sure(keys.Put(ctx, "fenced", nil, kv.WithFence(hold.Fence())))
	sure(keys.Put(ctx, "\x00\xff", []byte("\r\n\x00\n"), kv.WithIdempotencyKey("put once")))
	sure(keys.Delete(ctx, "deleted", kv.IfRevision(sure(keys.Put(ctx, "deleted", nil, kv.IfAbsent())))))
	if _, err := keys.Delete(ctx, "deleted", kv.WithIdempotencyKey("not found once")); !errors.Is(err, kv.ErrNotFound) {
		s.t.Fatalf("a second delete: %v", err)
	}

	s.check(node.RaiseVersion(ctx, 2))
	sure(remote.KV().Put(ctx, "remote", []byte("from a client")))
	sure(remote.Leases().Renew(ctx, long.ID))
	sure(node.Propose(ctx, []byte("atlas"), raftnode.WithIdempotencyKey("shelve once"), raftnode.WithFence(hold.Fence())))
	// The result of this is large, with a status for each lease.
	if _, err := remote.Leases().RevokeMany(ctx, slices.Repeat([]lease.ID{revoked.ID}, 300)); !errors.Is(err, lease.ErrNotFound) {
		s.t.Fatalf("a second revocation: %v", err)
	}
	if _, err := node.Propose(ctx, []byte("atlas"), raftnode.WithIdempotencyKey("refuse once")); !errors.Is(err, raftnode.ErrNotApplied) {
		s.t.Fatalf("a second atlas: %v", err)
	}
}

// trim leaves a mark on the history, and a floor above its start.
func (s story) trim() {
	ctx, keys := patient(s.t), s.Node("a").KV()
	for range 4 {
		sure(keys.Put(ctx, "busy", nil))
	}
	s.mark()
	s.check(keys.TrimHistory(ctx, sure(keys.History(ctx)).Latest-2))
}

// mark has the leader date the changes so far, of the keys and of the machine.
func (s story) mark() {
	ctx, keys := patient(s.t), s.Node("a").KV()
	s.check(keys.SetRetention(ctx, kv.Retention{Age: 16 * time.Second}))
	time.Sleep(2 * time.Second)
	s.check(keys.SetRetention(ctx, kv.Retention{Age: 1000 * time.Hour, Bytes: 1 << 30}))
}

func (s story) transact() {
	ctx, keys := patient(s.t), s.Node("a").KV()
	busy, held := kv.Key("busy"), sure(keys.Get(ctx, "leased"))
	sure(keys.Txn(ctx, kv.Txn{
		If: []kv.Condition{
			busy.Value(kv.NotEqual, []byte("x")), busy.Revision(kv.Less, held.Revision), busy.Created(kv.Greater, 1), busy.Exists(), busy.Lease(kv.Equal, 0),
		},
		Then: []kv.Op{kv.Put{Key: "t/1", Value: []byte("one"), Lease: held.Lease, Previous: true}, kv.Txn{Then: []kv.Op{kv.Put{Key: "t/2"}}}},
		Else: []kv.Op{kv.Range{Keys: kv.From("a"), Limit: 1, Reverse: true, KeysOnly: true, Revision: held.Revision}, kv.Count{Keys: busy}},
	}))
	sure(keys.DeleteInBatches(ctx, kv.Prefix("t/")))
	sure(keys.Delete(ctx, "busy"))
	for range 17 { // That is enough versions for a skip pointer.
		sure(keys.Put(ctx, "fenced", nil))
	}
}

// end leaves a with one entry more than b. Writing that entry also writes the commit index to the
// disk.
func (s story) end() {
	ctx := patient(s.t)
	s.check(s.Node("a").Members().Transfer(ctx, "a"))
	synctest.Wait()
	var backup bytes.Buffer
	sure(s.Node("b").Backup(ctx, &backup))
	s.files["backup"] = &fstest.MapFile{Data: backup.Bytes()}
	s.check(s.Node("b").Close())

	ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	if _, err := s.Node("a").KV().Put(ctx, "uncommitted", []byte("in one log")); !errors.Is(err, raftnode.ErrOutcomeUnknown) {
		s.t.Fatalf("a put with no quorum: %v", err)
	}
	s.Kill("a")
	s.keep("a", dataDir, "a")
	s.keep("b", dataDir, "b")
}
