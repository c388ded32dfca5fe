package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quorate/quorate/examples/internal/proctest"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var program = proctest.Program{
	Open: func(dir string) (raftnode.MemoryMachine, proctest.Length) {
		return newDatabase(dir), func(ctx context.Context, node *raftnode.Node, name string) (length int, err error) {
			answer, err := node.Query(ctx, must(encode(`SELECT coalesce(sum(length(text)), 0) FROM notes WHERE name = ?`, name)))
			if err == nil {
				_, err = fmt.Sscanf(string(answer), "[%d]", &length)
			}
			return length, err
		}
	},
	Setup:  must(encode(`CREATE TABLE notes (name, text); CREATE INDEX by_name ON notes (name)`)),
	Append: func(name, text string) []byte { return must(encode(`INSERT INTO notes VALUES (?, ?)`, name, text)) },
}

func TestMain(m *testing.M)                      { program.Main(m) }
func TestItSurvivesAKillAtAnyPoint(t *testing.T) { program.Kill(t) }
func TestANewcomerCatchesUp(t *testing.T)        { program.Grow(t) }

func TestEachRunCarriesOnFromTheLast(t *testing.T) {
	dir, out := filepath.Join(t.TempDir(), "odd? name#%41"), &strings.Builder{}
	for _, args := range [][2]string{
		{"exec", "CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)"}, {"exec", "CREATE TABLE u (n)"}, {"query", "SELECT sum(n), 'x' FROM t"},
	} {
		if err := run(t.Context(), out, dir, args[0], args[1]); err != nil {
			t.Fatal(err)
		}
	}
	if want := "rows changed: 2\nrows changed: 0\n[3,\"x\"]\n"; out.String() != want {
		t.Errorf("the runs printed %q, want %q", out, want)
	}
	must(os.Stat(filepath.Join(dir, "sqlite", "data.sqlite")))
}

func openDatabase(t *testing.T) (*database, *raftnodetest.State) {
	db := newDatabase(t.TempDir())
	t.Cleanup(func() { _ = db.Close() })
	must(db.Sync())
	return db, raftnodetest.NewState(t, raftnode.InDatabase(db))
}

func wantRows(t *testing.T, db *database, query, want string) {
	t.Helper()
	if got, err := db.Query(nil, must(encode(query))); string(got) != want+"\n" {
		t.Errorf("%s gives %q and %v; want %s", query, got, err, want)
	}
}

func TestWhatWouldDivergeIsRejectedAndUndone(t *testing.T) {
	db, state := openDatabase(t)
	must(state.Apply(must(encode(`CREATE TABLE t (n UNIQUE); CREATE TABLE stamped (n, at DEFAULT CURRENT_TIMESTAMP); INSERT INTO t VALUES (?)`, 1<<60+1))))
	for _, sql := range []string{
		"nonsense", "INSERT INTO t VALUES (2)", "INSERT OR ROLLBACK INTO t VALUES (2)", "INSERT INTO t VALUES (?)",
		"INSERT INTO t VALUES (random())", "INSERT INTO t VALUES (datetime('now'))", "INSERT INTO stamped (n) VALUES (1)",
		"COMMIT", "PRAGMA user_version = 1", "ATTACH ':memory:' AS other", "CREATE TEMP TABLE u (n)", "CREATE TABLE temp.u (n)", "VACUUM",
		"UPDATE Quorate_Position SET position = 0", "DROP TABLE quorate_position", "ALTER TABLE quorate_position RENAME TO u",
		"CREATE TRIGGER g AFTER UPDATE ON quorate_position BEGIN DELETE FROM t; END", "DELETE FROM sqlite_dbpage",
	} {
		if _, err := state.Apply(must(encode("INSERT INTO t VALUES (2); " + sql))); !errors.Is(err, &raftnode.Rejection{Code: "sql"}) {
			t.Errorf("%s gives %v", sql, err)
		}
		wantRows(t, db, "SELECT n FROM t", "[1152921504606846977]")
	}
	for _, sql := range []string{"", "-- nothing", "ALTER TABLE stamped RENAME TO other", "DROP TABLE other"} {
		must(state.Apply(must(encode(sql))))
	}
	if _, err := state.Apply([]byte("{")); !errors.Is(err, &raftnode.Rejection{Code: "bad-request"}) {
		t.Errorf("bad JSON gives %v", err)
	}
	if position := must(db.Sync()); position != 24 {
		t.Errorf("after 24 commands, the position is %d", position)
	}
	if _, err := db.Query(nil, must(encode("DELETE FROM t"))); err == nil {
		t.Error("a query has written")
	}
}

func TestASnapshotIsOfItsOwnMoment(t *testing.T) {
	db, state := openDatabase(t)
	must(state.Apply(must(encode(`CREATE TABLE t (n); INSERT INTO t VALUES (1)`))))
	snapshot := must(db.Snapshot())
	must(state.Apply(must(encode(`INSERT INTO t VALUES (zeroblob(10000000))`))))
	var image bytes.Buffer
	err := snapshot.Persist(&image)
	snapshot.Release()
	if err := errors.Join(err, db.Restore(&image)); err != nil {
		t.Fatal(err)
	}
	wantRows(t, db, "SELECT count(*) FROM t", "[1]")
	if position := must(db.Sync()); position != 1 {
		t.Errorf("the position is %d, want 1", position)
	}
}

func TestTheDatabaseRunsInTheTestKit(t *testing.T) {
	root, open := t.TempDir(), map[string]*database{}
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(func(host string) raftnode.Machine {
			if old := open[host]; old != nil {
				_ = old.Close()
			}
			open[host] = newDatabase(filepath.Join(root, host))
			return raftnode.InDatabase(open[host])
		})
		c.Found("a", "b", "c")
		app := c.Client("app")
		for range 3 {
			must(app.Propose(t.Context(), must(encode(`CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)`))))
			leader := c.Leader()
			c.Crash(leader)
			c.Start(leader)
		}
		for host, db := range open {
			c.Ready(host)
			if got, err := c.Node(host).Query(t.Context(), must(encode("SELECT count(*) FROM t"))); string(got) != "[3]\n" {
				t.Errorf("%s has %q rows: %v", host, got, err)
			}
			t.Cleanup(func() { _, _ = c.Node(host).Close(), db.Close() })
		}
	})
}

func TestSyncDoesNotCoverACommandThatFailed(t *testing.T) {
	db, _ := openDatabase(t)
	must(db.Apply(raftnode.Command{Position: 1, Data: must(encode(`CREATE TABLE t (n)`))}))
	if err := db.exec(`PRAGMA max_page_count = 1`); err != nil { // The disk is full.
		t.Fatal(err)
	}
	for i, sql := range []string{`no such statement`, `INSERT INTO t VALUES (zeroblob(100000))`} {
		_, err := db.Apply(raftnode.Command{Position: uint64(2 + i), Data: must(encode(sql))})
		if position := must(db.Sync()); err == nil || position != 2 {
			t.Errorf("%s gives %v, and Sync then reports %d; want the position of the rejected command, 2", sql, err, position)
		}
	}
}
