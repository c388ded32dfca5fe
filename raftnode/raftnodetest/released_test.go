package raftnodetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/storage"
)

// These tests check that every later release can open all the data that one release stored. They
// are in this package because they need access to its hosts' disks.

var newRelease = flag.String("release", "", "store this build's data under testdata/released, as that of a new `version`")

const releasesDir, filesName, recordsName = "testdata/released", "files.tar.gz", "records.txt"

// release is the files that one version wrote, and the records that it read in them.
type release struct {
	version string
	files   fs.FS
	records []string
}

func releases(t *testing.T) (all []release) {
	for _, dir := range sure(os.ReadDir(releasesDir)) {
		read := func(name string) []byte { return sure(os.ReadFile(filepath.Join(releasesDir, dir.Name(), name))) }
		records := strings.Split(strings.TrimSuffix(string(read(recordsName)), "\n"), "\n")
		all = append(all, release{dir.Name(), unpack(read(filesName)), records})
	}
	if len(all) == 0 {
		t.Fatal("there is no release in", releasesDir)
	}
	return all
}

func unpack(packed []byte) fs.FS {
	files, from := fstest.MapFS{}, tar.NewReader(sure(gzip.NewReader(bytes.NewReader(packed))))
	for header, err := from.Next(); !errors.Is(err, io.EOF); header, err = from.Next() {
		if sure(header, err).Typeflag == tar.TypeReg {
			files[header.Name] = &fstest.MapFile{Data: sure(io.ReadAll(from))}
		}
	}
	return files
}

func (r release) write(under string) error {
	if !regexp.MustCompile(`^v\d+\.\d+\.\d+$`).MatchString(r.version) {
		return fmt.Errorf("%q is not a version, such as v1.2.3", r.version)
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	w, dir := tar.NewWriter(zipper), filepath.Join(under, r.version)
	if err := errors.Join(w.AddFS(r.files), w.Close(), zipper.Close()); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil {
		return fmt.Errorf("a release's data is written once, and never again: %w", err)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, filesName), packed.Bytes(), 0o600),
		os.WriteFile(filepath.Join(dir, recordsName), []byte(strings.Join(r.records, "\n")+"\n"), 0o600))
}

func TestThisBuildsDataOpensWhole(t *testing.T) {
	defer failIfUnsure(t)
	files := tellStory(t)
	r := release{*newRelease, files, kinds{}.everything(files)}
	if r.open(t); r.version != "" && !t.Failed() {
		if err := r.write(releasesDir); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEachReleasesDataOpensWhole(t *testing.T) {
	defer failIfUnsure(t)
	for _, r := range releases(t) {
		t.Run(r.version, r.open)
	}
}

func TestAReleasesDataIsNeverOverwritten(t *testing.T) {
	defer failIfUnsure(t)
	r, dir := releases(t)[0], t.TempDir()
	if first, second := r.write(dir), r.write(dir); first != nil || !errors.Is(second, fs.ErrExist) {
		t.Errorf("the first write gave %v, and the second %v", first, second)
	}
}

// same reports the first line that differs.
func same(t *testing.T, what string, got, want []string) {
	t.Helper()
	got, want = append(slices.Clip(got), "(the end)"), append(slices.Clip(want), "(the end)")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Errorf("%s, line %d:\n got %s\nwant %s", what, i+1, got[i], want[i])
			return
		}
	}
}

func (r release) open(t *testing.T) {
	defer failIfUnsure(t)
	state := r.records[slices.Index(r.records, "# backup")+2:]
	same(t, recordsName, kinds{}.everything(r.files), r.records)
	examine(r.files, "b", func(store *storage.Store) { same(t, "the flushed state", kinds{}.stateOf(store), state) })

	observerDir := t.TempDir()
	sure(0, os.CopyFS(observerDir, sure(fs.Sub(r.files, "observer"))))
	for name, test := range map[string]func(*testing.T, *Cluster){
		"start":   func(t *testing.T, c *Cluster) { r.start(t, c, state, observerDir) },
		"restore": r.restore,
		"recover": func(t *testing.T, c *Cluster) {
			c.setDisk("a", diskWith(r.files, "founder"))
			sure(c.Recover("a"))
			wantFirstEpoch(t, c.Start("a"))
		},
		"finish a recovery": func(t *testing.T, c *Cluster) { wantFirstEpoch(t, r.startOn(c, "a", "pending")) },
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, c *Cluster) {
				defer failIfUnsure(t)
				c.UseMachine(newShelf)
				test(t, c)
			})
		})
	}
}

func (r release) startOn(c *Cluster, host, dir string) *raftnode.Node {
	c.setDisk(host, diskWith(r.files, dir))
	return c.Start(host, placed(host))
}

func (r release) start(t *testing.T, c *Cluster, state []string, observerDir string) {
	// With no quorum, a replays what is committed and no more. The result must match the old
	// release's byte for byte, or a cluster of mixed versions would diverge.
	ctx, node := patient(t), r.startOn(c, "a", "a")
	committed := sure(raftnode.InspectBackup(ctx, sure(r.files.Open("backup")))).Applied
	c.Eventually("the replay", func() bool { return node.Status().Applied >= committed })
	same(t, "the replayed state", kinds{}.stateOf(c.hosts["a"].store), state)

	r.startOn(c, "b", "b")
	c.Ready("a")
	same(t, "the servers", servers(t, node), startedServers)
	r.wantData(t, node, `"uncommitted" = "in one log"`)

	// The observer was never closed, so a successor would wait out its TTL of an hour.
	members := sure(node.Members().List(ctx)).Members
	up := members[slices.IndexFunc(members, func(m membership.Member) bool { return m.Name == "up" })]
	sure(0, node.Leases().Revoke(ctx, up.Lease))
	// Only its directory can tell an observer under a new name who it is.
	renamed := c.Observer("renamed", func(config *client.Config) { config.Dir = observerDir })
	sure(0, renamed.Ready(ctx))
	if id := renamed.Status().ID.String(); !slices.Contains(state, fmt.Sprintf(`membership u %q = "up"`, id)) {
		t.Errorf("the observer came back as %s", id)
	}
	if _, err := r.startOn(c, "c", "c").KV().Get(ctx, "leased"); !errors.Is(err, raftnode.ErrRemoved) || !strings.Contains(err.Error(), "worn out") {
		t.Errorf("a call on the node that was removed: %v", err)
	}
}

func (r release) restore(t *testing.T, c *Cluster) {
	sure(c.Restore("a", sure(r.files.Open("backup")), raftnode.RestoreConfig{SameCluster: true, From: "library"}))
	node := c.Start("a", placed("a"))
	c.Ready("a")
	same(t, "the servers", servers(t, node), restoredServers)
	r.wantData(t, node)
}

func wantFirstEpoch(t *testing.T, node *raftnode.Node) {
	if entry, err := node.KV().Get(patient(t), "first epoch"); err != nil || string(entry.Value) != "kept" || entry.Lease != 1 {
		t.Errorf("the first epoch's key is %+v: %v", entry, err)
	}
}

// servers shows the roster, the goal, the policy and the operations that can change.
func servers(t *testing.T, node *raftnode.Node) (lines []string) {
	m := node.Members()
	roster := sure(m.List(patient(t), membership.ServersOnly()))
	for _, member := range roster.Members {
		lines = append(lines, fmt.Sprintf("%s is a %v in %s %v", member.Name, member.Role, member.Zone, member.Tags))
	}
	for _, target := range roster.Goal {
		lines = append(lines, fmt.Sprintf("%s is to be %v after %v", target.Name, target.Role, target.After))
	}
	for _, key := range []string{"running", "new disk"} {
		status := sure(sure(m.Operation(patient(t), key)).Status(patient(t)))
		lines = append(lines, fmt.Sprintf("%s: %s: %s", key, status.Request, status.State))
	}
	p := sure(m.Policy(patient(t)))
	return append(lines, fmt.Sprint("policy ", p.Open, p.Voters, p.DeadAfter, p.RemoveAfter))
}

var startedServers = []string{
	"a is a voter in east map[rack:7]",
	"B is a voter in west map[]",
	"d is a learner in east map[]",
	"a is to be voter after []",
	"B is to be none after [z]",
	"d is to be learner after []",
	"z is to be voter after []",
	`running: replace "B" with "z": running`,
	`new disk: replace "a" with "a": running`,
	"policy true 2 1h0m0s 24h0m0s",
}

var restoredServers = []string{
	"a is a voter in east map[rack:7]",
	"a is to be voter after []",
	`running: replace "B" with "z": cancelled`,
	`new disk: replace "a" with "a": cancelled`,
	"policy false 0 0s 0s",
}

var storedData = []string{
	"a is aaaaaaaa-0000-4000-8000-000000000001",
	"observer down up=false  map[]",
	"observer released up=true  map[]",
	"observer up up=true north map[desk:3]",
	`add: add "B" by a "": done ""`,
	`replace: replace "c" with "d" by a "worn out": done ""`,
	`set: set the voters to "a", "B", "d" and the learners to nobody by a "": done ""`,
	`superseded: add "x" by a "": superseded "remove"`,
	`cancelled: add "y" by a "": cancelled ""`,
	"add x again: superseded",
	"lease for 3h0m0s, live=true",
	"lease for 2h0m0s, live=true",
	"lease for 1h0m0s, live=true",
	"lease for 1h0m0s, live=true",
	"lease for 24h0m0s, live=true",
	"the chair is ann",
	"the door is held: true",
	"put again: same=true",
	"delete again: not found=true",
	"shelve again: shelved atlas",
	"refuse again: true",
	"shelf 2: atlas from a",
	"shelf 2: expired book returned",
	"shelf 2: leased book returned",
	"shelf 2: revoked book returned",
	`"\x00\xff" = "\r\n\x00\n"`,
	`"fenced" = ""`,
	`"first epoch" = "kept"`,
	`"remote" = "from a client"`,
}

// wantData checks, through the public calls, all that a restore leaves as it was.
func (r release) wantData(t *testing.T, node *raftnode.Node, extraKeys ...string) {
	t.Helper()
	if r.version != "v0.1.0" {
		wantChosenLease(t, node)
	}
	ctx, m := patient(t), node.Members()
	var got []string
	say := func(format string, args ...any) { got = append(got, fmt.Sprintf(format, args...)) }

	for _, member := range sure(m.List(ctx)).Members {
		if member.Role == membership.Observer {
			say("observer %s up=%t %s %v", member.Name, member.Healthy, member.Zone, member.Tags)
		} else if member.Name == "a" {
			say("a is %s", member.ID)
		}
	}
	for _, key := range []string{"add", "replace", "set", "superseded", "cancelled"} {
		s := sure(sure(m.Operation(ctx, key)).Status(ctx))
		say("%s: %s by %s %q: %s %q", key, s.Request, s.By, s.Reason, s.State, s.SupersededBy)
	}
	say("add x again: %s", sure(sure(m.Add(ctx, "x", membership.WithKey("superseded"))).Status(ctx)).State)
	for l, err := range node.Leases().List(ctx, 0) {
		say("lease for %v, live=%t", sure(l, err).TTL, l.Remaining > l.TTL-time.Minute)
	}

	keys := node.KV()
	say("the chair is %s", sure(lock.NewElection(keys, "chair").Leader(ctx)).Value)
	session := sure(node.Leases().NewSession(ctx, time.Minute))
	_, err := lock.NewMutex(keys, "front/door").TryLock(ctx, session)
	say("the door is held: %t", errors.Is(err, lock.ErrHeld))
	sure(0, session.Close(ctx))
	first := sure(keys.Get(ctx, "\x00\xff")).Revision
	say("put again: same=%t", first == sure(keys.Put(ctx, "\x00\xff", []byte("\r\n\x00\n"), kv.WithIdempotencyKey("put once"))))
	sure(keys.Put(ctx, "deleted", nil))
	_, err = keys.Delete(ctx, "deleted", kv.WithIdempotencyKey("not found once"))
	say("delete again: not found=%t", errors.Is(err, kv.ErrNotFound))
	sure(keys.Delete(ctx, "deleted"))
	say("shelve again: %s", sure(node.Propose(ctx, []byte("atlas"), raftnode.WithIdempotencyKey("shelve once"))))
	_, err = node.Propose(ctx, []byte("atlas"), raftnode.WithIdempotencyKey("refuse once"))
	say("refuse again: %t", errors.Is(err, &raftnode.Rejection{Code: "taken"}))

	// What is attached to a lease must still be deleted with it.
	sure(0, node.Leases().Revoke(ctx, sure(keys.Get(ctx, "leased")).Lease))
	sure(0, node.Read(ctx, func(v raftnode.View) error {
		for key, value := range v.Scan("") {
			say("shelf %d: %s %s", v.Version(), key, value)
		}
		return nil
	}))
	for _, entry := range sure(keys.List(ctx, "")) {
		if !strings.HasPrefix(entry.Key, "quorate/") {
			say("%q = %q", entry.Key, entry.Value)
		}
	}
	same(t, "the data", got, slices.Concat(storedData, extraKeys))
}
