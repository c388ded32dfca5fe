//go:build unix

package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode/client"
)

const recoveryPage = "../../../docs/recovery.md"

// runbooks has a test for each heading of the page. A test begins with the page's first block
// already run. It causes the trouble, follows every block of its section, and checks what the
// section promises. A nil test is for a section with no commands.
var runbooks = map[string]func(*runbook){
	"Backup and recovery":           nil, // Every test runs its block.
	"Backups":                       (*runbook).backups,
	"One disk is lost":              (*runbook).oneDiskIsLost,
	"A majority is lost":            (*runbook).majorityIsLost,
	"Replicas have diverged":        nil,
	"One node differs":              (*runbook).oneNodeDiffers,
	"No majority agrees":            (*runbook).noMajorityAgrees,
	"The only copy is damaged":      (*runbook).onlyCopyIsDamaged,
	"Everything is lost":            (*runbook).restoresTheBackup,
	"Going back to a backup":        (*runbook).restoresTheBackup,
	"A drill":                       (*runbook).drill,
	"Epochs":                        nil,
	"A recovery that was a mistake": nil,
	"The old cluster still works":   (*runbook).oldClusterStillWorks,
	"There are two clusters":        nil, // The next two begin with it.
	"Keeping the old epoch":         (*runbook).keepingTheOldEpoch,
	"Keeping the new epoch":         (*runbook).keepingTheNewEpoch,
	"An old node has moved":         (*runbook).oldNodeHasMoved,
	"What is refused":               (*runbook).refusals,
	"Bringing data in":              nil,
}

func TestEachRunbookDoesWhatItsPageSays(t *testing.T) {
	t.Parallel()
	page := readSections(t, recoveryPage)
	headings := each(page, func(s section) string { return s.heading })
	if tested := slices.Sorted(maps.Keys(runbooks)); !slices.Equal(slices.Sorted(slices.Values(headings)), tested) {
		t.Fatalf("%s has the headings\n%q\nand there are tests for\n%q", recoveryPage, headings, tested)
	}
	// The runbooks mostly wait for timeouts, so more of them run at once than t.Parallel would allow
	// on a small machine.
	var group errgroup.Group
	group.SetLimit(4)
	for _, s := range page[1:] {
		test := runbooks[s.heading]
		if test == nil {
			if len(s.blocks) > 0 {
				t.Errorf("%q has commands, and no test", s.heading)
			}
			continue
		}
		group.Go(func() error {
			t.Run(s.heading, func(t *testing.T) {
				r := newRunbook(t, page, s)
				test(r)
				if len(r.section.blocks) > 0 {
					t.Errorf("the test does not follow:\n%s", r.section.blocks[0])
				}
			})
			return nil
		})
	}
	_ = group.Wait()
}

// runbook is an operator who follows one section of the page.
type runbook struct {
	*operator
	page []section
	// section holds the blocks that have not been followed yet.
	section section
	// first is the status of n1 before the trouble, and ids has each member's UUID from then.
	first client.NodeStatus
	ids   map[string]string
}

func newRunbook(t *testing.T, page []section, s section) *runbook {
	r := &runbook{operator: newOperator(t), page: page, section: s, ids: map[string]string{}}
	r.types(strings.Join(page[0].blocks, ""))
	for _, name := range r.founders {
		r.wantKeys(name, "greeting=hello")
		r.ids[name] = r.status(name).ID.String()
	}
	r.first = r.status("n1")
	return r
}

// follow types the section's next block, and requires words in what it prints.
func (r *runbook) follow(words ...string) {
	r.t.Helper()
	if len(r.section.blocks) == 0 {
		r.t.Fatal("the section has no more commands")
	}
	output := r.types(r.section.blocks[0])
	r.section.blocks = r.section.blocks[1:]
	for _, word := range words {
		if !strings.Contains(output, word) {
			r.t.Fatalf("the commands did not print %q:\n%s", word, output)
		}
	}
}

func (r *runbook) takeBackup() {
	r.t.Helper()
	r.types(r.page[slices.IndexFunc(r.page, func(s section) bool { return s.heading == "Backups" })].blocks[0])
}

// wantKeys requires that a linearizable listing at a node has these KEY=VALUE pairs, and no others.
func (r *runbook) wantKeys(name string, want ...string) {
	r.t.Helper()
	type entry struct{ Key, Value string }
	eventually(r.t, name+" to know a leader", func() bool { return r.status(name).Leader != "" })
	entries := decode[[]entry](r.t, r.ok("list", "", "--seeds", r.seeds(name)).stdout.String())
	if got := each(entries, func(e entry) string { return e.Key + "=" + e.Value }); !slices.Equal(got, want) {
		r.t.Fatalf("%s has %q, want %q", name, got, want)
	}
}

// epoch says whether a runbook ends in the epoch that it began in.
type epoch bool

const sameEpoch, newEpoch epoch = false, true

// wantWhole waits until the three nodes vote again. It requires that they are the same members of
// the same cluster, that each has exactly the given keys, and that the cluster takes a write.
func (r *runbook) wantWhole(want epoch, keys ...string) {
	r.t.Helper()
	for _, name := range r.founders {
		var status client.NodeStatus
		eventually(r.t, name+" to vote", func() bool {
			status = r.status(name)
			return status.State == "follower" || status.State == "leader"
		})
		if status.ClusterID != r.first.ClusterID || status.ID.String() != r.ids[name] || epoch(status.Epoch > r.first.Epoch) != want {
			r.t.Fatalf("%s was member %s of cluster %s in epoch %d, and is now %+v", name, r.ids[name], r.first.ClusterID, r.first.Epoch, status)
		}
		r.wantKeys(name, keys...)
	}
	r.types("quorate put written afterwards")
	for _, name := range r.founders {
		r.ok("get", "written", "--seeds", r.seeds(name)).prints(`{"value": "afterwards"}`)
	}
}

// wantStopsItself waits for a node to fail, and requires that it gave the reason. Started again, it
// must fail for the same reason.
func (r *runbook) wantStopsItself(name, reason string) {
	r.t.Helper()
	r.wantFails(name, reason)
	r.types(fmt.Sprintf("mv %s.log %[1]s.first.log; start %s", name, name[1:]))
	r.wantFails(name, reason)
}

func (r *runbook) wantFails(name, reason string) {
	r.t.Helper()
	code := r.types(fmt.Sprintf(`wait "$(cat %s.pid)" || echo $?`, name))
	_, message, _ := strings.Cut("\n"+readFile(r.t, r.path(name+".log")), "\nquorate: ")
	if code != fmt.Sprintln(exitFailed) || !strings.Contains(message, reason) {
		r.t.Fatalf("%s exited with %q and %q, want a failure with %q", name, code, message, reason)
	}
}

func (r *runbook) awaitWaiting(name, reason string) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("%s to wait for %q", name, reason), func() bool { return strings.Contains(r.status(name).WaitingFor, reason) })
}

// wantInDirectory requires that a directory which was moved away still has a key. It reads the key
// from a recovery of that directory, so every node must have been stopped.
func (r *runbook) wantInDirectory(dir, key string) {
	r.t.Helper()
	r.types(fmt.Sprintf(`quorate recover --dir %[1]s --yes
env -u QUORATE_SEEDS quorate serve --dir %[1]s --listen 127.0.0.1:7409 2>%[1]s.log &
quorate get %[2]s --seeds 127.0.0.1:7409
kill $!; wait $!`, dir, key))
}

func (r *runbook) backups() {
	r.follow(r.first.ClusterID.String())
	file := r.path("prod.backup")
	r.ok("inspect", file).prints(`{"keys": 1, "members": [{"name": "n1"}, {"name": "n2"}, {"name": "n3"}]}`)

	// A backup needs a quorum, and one that fails leaves the last one alone.
	r.types("quorate put late 1; stop 2; stop 3")
	before := readFile(r.t, file)
	r.run("backup", file, "--timeout", "300ms").exits(exitFailed, "timed out").prints("")
	if left, _ := filepath.Glob(r.path("*backup*")); len(left) != 1 || readFile(r.t, file) != before {
		r.t.Fatalf("a backup that failed changed the last one, or left a file: %q", left)
	}

	// A majority that is down with its disks intact only has to be started.
	r.types("start 2; start 3")
	r.takeBackup()
	r.ok("inspect", file).prints(`{"keys": 2}`)
	r.wantWhole(sameEpoch, "greeting=hello", "late=1")
}

func (r *runbook) oneDiskIsLost() {
	r.follow()
	if state := r.status("n3").State; state != "follower" && state != "leader" {
		r.t.Fatalf("n3 is %s after the line that waits for it to vote", state)
	}
	r.wantWhole(sameEpoch, "greeting=hello")
}

func (r *runbook) majorityIsLost() {
	revision := func() uint64 {
		return decode[struct{ Revision uint64 }](r.t, r.ok("put", "counter", "1").stdout.String()).Revision
	}
	before := revision()
	r.wantKeys("n1", "counter=1", "greeting=hello")
	r.follow("last entry", "only voter", "hello")
	r.wantWhole(newEpoch, "counter=1", "greeting=hello")
	if after := revision(); after < before+1_000_000 {
		r.t.Errorf("revisions went from %d to %d, and did not jump", before, after)
	}
}

func (r *runbook) oneNodeDiffers() {
	r.types("stop 3")
	diverge(r.t, r.path("n3"), "hello", "wrong")
	r.types("start 3")
	r.wantStopsItself("n3", "diverged")
	r.follow()
	r.wantWhole(sameEpoch, "greeting=hello")
}

func (r *runbook) noMajorityAgrees() {
	r.types("stop 1; stop 2; stop 3")
	diverge(r.t, r.path("n2"), "hello", "howdy")
	diverge(r.t, r.path("n3"), "hello", "salut")
	r.types("start 1; start 2; start 3")
	for _, name := range r.founders {
		r.awaitWaiting(name, "no majority")
	}
	r.follow("digest", "howdy")
	r.wantWhole(newEpoch, "greeting=howdy")
	for _, name := range []string{"n1", "n3"} {
		r.ok("status", "--seeds", r.seeds(name)).prints(`{"set_aside": [{"path": "<string>"}]}`)
	}
}

// damageTheOnlyCopy leaves only the directory of n1, with the key "late" in a file of its log that
// is then emptied. It returns that file's name.
func (r *runbook) damageTheOnlyCopy() string {
	r.types("stop 1; start 1; quorate put late 1") // A start begins a new file.
	r.wantKeys("n1", "greeting=hello", "late=1")
	r.types(`kill -s KILL "$(cat n1.pid)"; wait "$(cat n1.pid)" || true; stop 2; stop 3; rm -r n2 n3`)
	files, err := filepath.Glob(r.path("n1/current/log/*.log"))
	must(r.t, err)
	last := files[len(files)-1]
	must(r.t, os.Truncate(last, 0))
	return filepath.Base(last)
}

func (r *runbook) onlyCopyIsDamaged() {
	file := r.damageTheOnlyCopy()
	r.types("start 1")
	r.awaitWaiting("n1", file)
	r.follow("later ones are lost", "damaged files are kept", "hello")
	r.wantWhole(newEpoch, "greeting=hello")
	r.ok("status", "--seeds", r.seeds("n1")).prints(`{"set_aside": [{"path": "<string>"}]}`)
}

func (r *runbook) restoresTheBackup() {
	r.ok("lease", "grant", "1h")
	r.takeBackup()
	r.types("quorate put greeting ruined; quorate put late 1")
	r.follow("only voter", "hello")
	r.wantWhole(newEpoch, "greeting=hello")
	r.ok("status").prints(`{"leases": 1}`)
}

func (r *runbook) drill() {
	r.takeBackup()
	r.types("quorate put greeting later")
	r.follow("hello")
	copied := r.ok("inspect", "--dir", r.path("drill"), "--cluster", "drill").prints(`{"cluster": "drill", "members": [{"name": "d"}]}`)
	if copied.field("cluster_id") == r.first.ClusterID.String() {
		r.t.Error("the copy has the live cluster's ID")
	}
	r.wantWhole(sameEpoch, "greeting=later")
}

func (r *runbook) oldClusterStillWorks() {
	r.types("stop 1; quorate put old 1; quorate recover --dir n1 --yes; start 1")
	r.awaitWaiting("n1", "no new epoch begins while it runs")
	r.follow()
	r.wantWhole(sameEpoch, "greeting=hello", "old=1")
}

// recoverByMistake leaves n1 running alone in a new epoch. Only that epoch has the key "new", and
// only the old one has "old".
func (r *runbook) recoverByMistake() {
	r.types("stop 1; quorate put old 1; stop 2; stop 3; quorate recover --dir n1 --yes; start 1; quorate put new 1")
}

func (r *runbook) makeTwoClusters() {
	r.recoverByMistake()
	r.types("start 2; start 3")
	r.wantStopsItself("n1", "second cluster")
}

func (r *runbook) keepingTheOldEpoch() {
	r.makeTwoClusters()
	r.follow()
	r.wantWhole(sameEpoch, "greeting=hello", "old=1")
	r.types("stop 1; stop 2; stop 3")
	r.wantInDirectory("n1.mistaken", "new")
}

func (r *runbook) keepingTheNewEpoch() {
	r.makeTwoClusters()
	r.follow("hello")
	r.wantWhole(newEpoch, "greeting=hello", "new=1")
	r.types("stop 1; stop 2; stop 3")
	r.wantInDirectory("n2.old", "old")
}

func (r *runbook) oldNodeHasMoved() {
	r.recoverByMistake()
	r.types("start 2; quorate set --voters n1,n2; start 3")
	r.wantKeys("n2", "greeting=hello", "new=1")
	r.follow()
	r.wantWhole(sameEpoch, "greeting=hello", "old=1")
}
