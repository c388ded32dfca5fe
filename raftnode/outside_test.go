package raftnode_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// diary is a machine whose state is outside the library: the commands that it has accepted. As a
// database, it lasts from one start to the next.
type diary struct {
	mu     sync.Mutex // Guards the rest.
	lines  []diaryLine
	synced int
	// hook is called with the name of each method, and can fail or block it.
	hook           func(method string) error
	open, mostOpen int
}

type diaryLine struct {
	Position uint64
	Text     string
}

func (d *diary) call(method string) error {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(method)
}

func (d *diary) edit(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
}

// on runs do in each later call of a method.
func (d *diary) on(method string, do func() error) {
	d.edit(func() {
		d.hook = func(called string) error {
			if called != method || do == nil {
				return nil
			}
			return do()
		}
	})
}

func (d *diary) Apply(c raftnode.Command) (result []byte, err error) {
	if err := d.call("Apply"); err != nil {
		return nil, err
	}
	if string(c.Data) == "refuse" {
		return nil, raftnode.Reject("as-asked", "no")
	}
	d.edit(func() {
		d.lines = append(d.lines, diaryLine{c.Position, fmt.Sprintf("%s by %s at %v in version %d", c.Data, c.Caller, c.Time, c.Version)})
		result = []byte(strconv.Itoa(len(d.lines)))
	})
	if string(c.Data) == "large" {
		result = make([]byte, 1<<20+1)
	}
	return result, nil
}

func (d *diary) Query(raftnode.View, []byte) (answer []byte, _ error) {
	d.edit(func() { answer = []byte(strconv.Itoa(len(d.lines))) })
	return answer, nil
}

func (d *diary) Sync() (position uint64, _ error) {
	if err := d.call("Sync"); err != nil {
		return 0, err
	}
	d.edit(func() {
		if d.synced = len(d.lines); d.synced > 0 {
			position = d.lines[d.synced-1].Position
		}
	})
	return position, nil
}

func (d *diary) Snapshot() (raftnode.Snapshot, error) {
	if err := d.call("Snapshot"); err != nil {
		return nil, err
	}
	s := diarySnapshot{of: d}
	d.edit(func() { s.lines, d.open, d.mostOpen = slices.Clone(d.lines), d.open+1, max(d.mostOpen, d.open+1) })
	return s, nil
}

func (d *diary) Restore(r io.Reader) (err error) {
	d.edit(func() {
		if d.lines, d.synced = nil, 0; d.open > 0 {
			err = errors.New("a snapshot is open during Restore")
		}
	})
	var lines []diaryLine
	if err := errors.Join(err, d.call("Restore"), json.NewDecoder(r).Decode(&lines)); err != nil {
		return err
	}
	d.edit(func() { d.lines = lines })
	return nil
}

type diarySnapshot struct {
	of    *diary
	lines []diaryLine
}

func (s diarySnapshot) Persist(w io.Writer) error {
	if err := s.of.call("Persist"); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(s.lines)
}

func (s diarySnapshot) Release() { s.of.edit(func() { s.of.open-- }) }

// diaries is a cluster whose machines are diaries.
type diaries struct {
	cluster
	t        *testing.T
	database bool
	of       map[string]*diary
}

func runDiaries(t *testing.T, database bool, test func(*testing.T, diaries)) {
	run(t, func(t *testing.T, c cluster) {
		d := diaries{c, t, database, map[string]*diary{}}
		c.KeepLog(5)
		c.UseMachine(func(host string) raftnode.Machine {
			if d.of[host] == nil || !database {
				d.of[host] = &diary{}
			}
			return d.machine(d.of[host])
		})
		test(t, d)
	})
}

func (c diaries) machine(d *diary) raftnode.Machine {
	if c.database {
		return raftnode.InDatabase(d)
	}
	return raftnode.InMemory(d)
}

func inBothForms(t *testing.T, test func(*testing.T, diaries)) {
	t.Run("in memory", func(t *testing.T) { runDiaries(t, false, test) })
	t.Run("in a database", func(t *testing.T) { runDiaries(t, true, test) })
}

func (c diaries) write(host string, n int) {
	c.t.Helper()
	for range n {
		c.propose(c.Node(host), "line")
	}
}

// wantLines checks that the hosts have the same lines, and so many.
func (c diaries) wantLines(n int, hosts ...string) {
	c.t.Helper()
	var first []diaryLine
	for i, host := range hosts {
		c.Ready(host)
		check(c.t, c.Node(host).Read(c.ctx, func(raftnode.View) error { return nil }))
		d := c.of[host]
		d.edit(func() {
			if i == 0 {
				first = slices.Clone(d.lines)
			}
			if len(d.lines) != n || !slices.Equal(d.lines, first) {
				c.t.Errorf("%s has %d lines, and should have %d:\n%.100v\n%s has:\n%.100v", host, len(d.lines), n, d.lines, hosts[0], first)
			}
		})
	}
}

// join asks the node on "a" to add a voter, and returns a function that waits for the end of that.
func (c diaries) join(host string) (wait func()) {
	op, err := c.Node("a").Members().Add(c.ctx, host)
	check(c.t, err)
	c.Start(host)
	return func() { c.t.Helper(); check(c.t, op.Wait(c.ctx)) }
}

func (c diaries) backup(host string) *bytes.Buffer {
	c.t.Helper()
	var backup bytes.Buffer
	check(c.t, errorOf(c.Node(host).Backup(c.ctx, &backup)))
	return &backup
}

func TestOutsideStateIsReplicatedAndSurvivesRestarts(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		c.Found("a", "b", "c")
		app := c.Client("app")
		for i, p := range []proposer{c.Node("a"), c.Node("b"), c.Node("c"), app} {
			c.wantResult(p, "line", strconv.Itoa(i+1))
			wantError(t, errorOf(p.Propose(c.ctx, []byte("refuse"))), raftnode.ErrNotApplied, &raftnode.Rejection{Code: "as-asked"})
		}
		if answer, err := app.Query(c.ctx, nil); string(answer) != "4" {
			t.Errorf("the query gives %q and %v", answer, err)
		}
		err := errorOf(app.Propose(c.ctx, []byte("large")))
		if wantError(t, err, client.ErrResultDropped); errors.Is(err, client.ErrNotApplied) {
			t.Errorf("a command that was applied fails with: %v", err)
		}
		c.propose(app, strings.Repeat("It spans several chunks of a snapshot. ", 15_000))

		for i, end := range []func(string){c.Stop, c.Kill, c.Crash} {
			c.write("a", 6)
			end("b")
			c.of["b"].edit(func() { c.of["b"].lines = c.of["b"].lines[:c.of["b"].synced] })
			c.write("a", 1+i*i*5) // The last time, it needs a snapshot.
			time.Sleep(time.Second)
			c.Start("b")
			c.wantLines([]int{13, 25, 52}[i], "a", "b", "c")
		}
		c.Wipe("c") // The database stays.
		c.Start("c")
		c.join("d")()
		c.wantLines(52, "a", "b", "c", "d")
		c.of["a"].edit(func() {
			if most := c.of["a"].mostOpen; !c.database && most != 1 {
				t.Errorf("%d snapshots were open at once", most)
			}
		})
	})
}

func TestOutsideStateIsInBackupsAndNewEpochs(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		c.Found("a", "b")
		c.write("a", 8)
		backup := c.backup("b")
		c.write("a", 3)
		c.wantLines(11, "a", "b")

		c.Wipe("b")
		c.Kill("a")
		check(t, errorOf(c.Recover("a")))
		c.Start("a")
		c.wantLines(11, "a")
		c.wantResult(c.Node("a"), "line", "12")

		// Each database has commands that the backup lacks.
		c.Wipe("a")
		check(t, errorOf(c.Restore("a", backup, raftnode.RestoreConfig{SameCluster: true})))
		c.Start("a")
		c.wantLines(8, "a")
		c.wantResult(c.Node("a"), "line", "9")
		c.join("b")()
		c.Restart("a")
		c.wantLines(9, "a", "b")
	})
}

func TestOutsideStateCanBeImported(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		var backup bytes.Buffer
		old := &diary{lines: []diaryLine{{1 << 62, "from a cluster whose positions were high"}}}
		check(t, errorOf(raftnode.Import(c.ctx, &backup, raftnode.ImportConfig{Machine: c.machine(old)})))
		check(t, errorOf(c.Restore("a", &backup, raftnode.RestoreConfig{NewCluster: "new"})))
		c.Start("a")
		c.wantResult(c.Node("a"), "line", "2")
		c.Restart("a")
		c.wantLines(2, "a")
	})
}

// The files never change. The one of a machine in memory has a snapshot and a journal.
func TestStoredOutsideStateOpensWhole(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		path := map[bool]string{false: "testdata/v0.2.0-in-memory.backup", true: "testdata/v0.2.0-in-database.backup"}[c.database]
		check(t, errorOf(c.Restore("a", bytes.NewReader(orPanic(os.ReadFile(path))), raftnode.RestoreConfig{NewCluster: "new"})))
		c.Start("a")
		c.wantLines(8, "a")
		wantWords(t, c.of["a"].lines[0].Text, "line by a at ", " in version 1")
		wantWords(t, c.of["a"].lines[7].Text, "last by app at ", " in version 1")
	})
}

func TestWritesGoOnWhileAnOutsideSnapshotIsWritten(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		c.Found("a")
		a, release := c.of["a"], make(chan struct{})
		a.on("Persist", func() error { <-release; return nil })
		c.write("a", 5)
		joined := c.join("b")
		time.Sleep(10 * time.Second)
		c.write("a", 30)
		a.edit(func() {
			if a.open != 1 {
				t.Errorf("%d snapshots are open; want the first still", a.open)
			}
		})
		close(release)
		joined()
		c.wantLines(35, "a", "b")
	})
}

func TestAFailedOutsideSnapshotIsTriedAgain(t *testing.T) {
	for method, fail := range map[string]func() error{"Snapshot": func() error { return errBroken }, "Persist": func() error { panic(errBroken) }} {
		t.Run(method, func(t *testing.T) {
			inBothForms(t, func(t *testing.T, c diaries) {
				c.Found("a")
				a := c.of["a"]
				a.on(method, fail)
				c.write("a", 12)
				if _, err := c.Node("a").Backup(c.ctx, io.Discard); c.database {
					wantWords(t, fmt.Sprint(err), errBroken.Error())
				} else {
					check(t, err) // It has an earlier snapshot, and the commands since.
				}
				joined := c.join("b")
				time.Sleep(time.Second)
				a.on(method, nil)
				joined()
				c.Restart("a")
				c.wantLines(12, "a", "b")
				a.edit(func() {
					if a.open != 0 {
						t.Errorf("%d snapshots were not released", a.open)
					}
				})
			})
		})
	}
}

func TestAFailedHookStopsTheNodeAndLosesNothing(t *testing.T) {
	for _, method := range []string{"Apply", "Sync", "Restore"} {
		t.Run(method, func(t *testing.T) {
			runDiaries(t, true, func(t *testing.T, c diaries) {
				c.Found("a", "b", "c")
				c.lead("a")
				c.of["c"].on(method, func() error { return errBroken })
				if method == "Restore" {
					c.Kill("c")
				}
				c.write("a", 30)
				if time.Sleep(3 * time.Second); method == "Restore" {
					c.Start("c")
				}
				wantError(t, c.Stopped("c"), errBroken)
				c.of["c"].on(method, nil)
				c.Start("c")
				c.wantLines(30, "a", "c")
			})
		})
	}
}

func TestADatabaseThatIsAheadGetsNothingTwiceAndLosesOnlyResults(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.KeepLog(1000)
		c.Found("a", "b", "c")
		once := func(host string) ([]byte, error) {
			return c.Node(host).Propose(c.ctx, []byte("line"), raftnode.WithIdempotencyKey("once"))
		}
		check(t, errorOf(once("b")))
		c.Crash("b") // The library's state has not been flushed.
		c.Start("b")
		c.Ready("b")
		err := errorOf(once("b"))
		wantError(t, err, raftnode.ErrResultDropped)
		wantWords(t, err.Error(), "lost its result")
		if result, err := once("a"); string(result) != "1" {
			t.Errorf("a node that did not crash gives %q and %v", result, err)
		}
		time.Sleep(3 * time.Second) // The digests are compared.
		c.wantResult(c.Node("b"), "line", "2")
		c.wantLines(2, "a", "b", "c")

		c.lead("c")
		time.Sleep(50 * ms)
		check(t, errors.Join(c.Node("a").Close(), c.Node("b").Close()))
		if a, b := orPanic(c.Inspect("a")), orPanic(c.Inspect("b")); a.Digest != b.Digest || a.Digest == "" {
			t.Errorf("the digests are %q at entry %d, and %q at entry %d", a.Digest, a.Applied, b.Digest, b.Applied)
		}
	})
}

func TestTheWrongDatabaseIsRefused(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.Found("a")
		c.write("a", 7)
		c.Stop("a")
		right := c.of["a"]

		c.of["a"] = &diary{lines: right.lines[:2:2]}
		c.Start("a")
		wantError(t, c.Stopped("a"), raftnode.ErrDamaged)
		wantWords(t, c.Stopped("a").Error(), "has lost commands")

		c.of["a"] = right
		c.Start("a")
		c.wantLines(7, "a")
		c.Stop("a")

		c.of["a"] = &diary{lines: []diaryLine{{1000, "of another cluster"}}}
		c.Start("a")
		wantWords(t, c.Stopped("a").Error(), "belongs to another cluster")

		c.Wipe("a")
		c.Start("a", seeds())
		wantError(t, c.Stopped("a"), raftnode.ErrIncompatible)
		wantWords(t, c.Stopped("a").Error(), "has never given it any")
	})
}

func TestAMachineCannotChangeItsForm(t *testing.T) {
	forms := map[string]func(string) raftnode.Machine{
		"ordinary": func(string) raftnode.Machine { return storeAll{} },
		"memory":   func(string) raftnode.Machine { return raftnode.InMemory(&diary{}) },
		"database": func(string) raftnode.Machine { return raftnode.InDatabase(&diary{}) },
	}
	for from, to := range map[string]string{"ordinary": "memory", "memory": "database", "database": "ordinary"} {
		t.Run(from, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.UseMachine(forms[from])
				c.Found("a")
				c.propose(c.Node("a"), "line")
				c.UseMachine(forms[to])
				c.Start("b")
				check(t, errorOf(c.Node("a").Members().Add(c.ctx, "b")))
				wantError(t, c.Stopped("b"), raftnode.ErrIncompatible)
				c.Stop("a")
				wantError(t, errorOf(c.TryStart("a")), raftnode.ErrIncompatible)
			})
		})
	}
}

type storeAll struct{}

func (storeAll) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	tx.Set(string(command), nil)
	return nil, nil
}

func TestAClusterWithNoMachineAdoptsAnOutsideOne(t *testing.T) {
	inBothForms(t, func(t *testing.T, c diaries) {
		c.UseMachine(noMachine, "a")
		c.Found("a")
		c.join("b")()
		c.UseMachine(func(string) raftnode.Machine { c.of["a"] = &diary{}; return c.machine(c.of["a"]) }, "a")
		c.Restart("a")
		c.Ready("a", "b")
		check(t, c.Node("a").RaiseVersion(c.ctx, 1))
		c.write("b", 7)
		c.wantLines(7, "a", "b")
	})
}

func TestAStuckBackupHoldsNoSnapshotOfAClosedNode(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.Found("a")
		c.propose(c.Node("a"), strings.Repeat("x", 1<<20))
		r, w := io.Pipe()
		done := make(chan error)
		go func() { done <- errorOf(c.Node("a").Backup(c.ctx, w)) }()
		time.Sleep(time.Second)
		a, open := c.of["a"], 0
		a.edit(func() { open = a.open })
		check(t, c.Node("a").Close())
		if open != 1 || a.open != 0 {
			t.Errorf("%d snapshots were open before Close, and %d after", open, a.open)
		}
		go func() { _, _ = io.Copy(io.Discard, r) }()
		if <-done == nil {
			t.Error("a backup that was cut short has succeeded")
		}
		check(t, w.Close())
	})
}

func TestAnOutsideMachineIsRefusedIfItIsNilOrWrapped(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		_, err := c.TryStart("a", func(config *raftnode.Config) { config.Machine = raftnode.InDatabase(nil) })
		wantError(t, err, raftnode.ErrInvalid)

		c.UseMachine(func(string) raftnode.Machine { return struct{ raftnode.Machine }{raftnode.InMemory(&diary{})} })
		c.Found("a")
		wantError(t, errorOf(c.Node("a").Propose(c.ctx, []byte("line"))), raftnode.ErrOutcomeUnknown)
		wantWords(t, c.Stopped("a").Error(), "must itself be Config.Machine")
	})
}

func TestAnOutsideMachineRunsInATableTest(t *testing.T) {
	d := &diary{}
	state := raftnodetest.NewState(t, raftnode.InMemory(d))
	check(t, errorOf(state.Apply([]byte("line"))))
	wantError(t, errorOf(state.Apply([]byte("refuse"))), &raftnode.Rejection{Code: "as-asked"})
	if want := []diaryLine{{1, "line by test at 0s in version 1"}}; !slices.Equal(d.lines, want) {
		t.Errorf("the machine has %v; want %v", d.lines, want)
	}
}
