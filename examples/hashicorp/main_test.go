package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/quorate/quorate/examples/hashicorp/notes"
	"github.com/quorate/quorate/examples/internal/proctest"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var program = proctest.Program{
	Open: func(string) (raftnode.MemoryMachine, proctest.Length) {
		fsm := &notes.FSM{}
		return adapter{fsm, encodeResponse}, func(ctx context.Context, node *raftnode.Node, name string) (int, error) {
			text, err := get(ctx, node, fsm, name)
			return len(text), err
		}
	},
	Append: func(name, text string) []byte { return []byte(name + "=" + text) },
}

func TestMain(m *testing.M)                      { program.Main(m) }
func TestItSurvivesAKillAtAnyPoint(t *testing.T) { program.Kill(t) }
func TestANewcomerCatchesUp(t *testing.T)        { program.Grow(t) }

func TestEachRunCarriesOnFromTheLast(t *testing.T) {
	dir, out := t.TempDir(), &strings.Builder{}
	for _, command := range []string{"list=milk ", "list=eggs"} {
		out.Reset()
		if err := run(t.Context(), out, dir, command); err != nil {
			t.Fatal(err)
		}
	}
	if want := "\"list\" has 9 bytes: \"milk eggs\"\n"; out.String() != want {
		t.Errorf("the last run printed %q, want %q", out, want)
	}
}

func TestTheFSMRunsInTheTestKit(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.KeepLog(1)
		c.UseMachine(func(string) raftnode.Machine { return raftnode.InMemory(adapter{&notes.FSM{}, encodeResponse}) })
		c.Found("a", "b", "c")
		app := c.Client("app")
		for _, want := range []string{"1", "2", "3"} {
			if got, err := app.Propose(t.Context(), []byte("n=x")); string(got) != want {
				t.Fatalf("got %q, %v; want %s", got, err, want)
			}
			leader := c.Leader()
			c.Crash(leader)
			c.Start(leader)
		}
		if _, err := app.Propose(t.Context(), []byte("nonsense")); !errors.Is(err, &raftnode.Rejection{Code: "bad-command"}) {
			t.Errorf("a bad command gives %v", err)
		}
	})
}

type cancelling struct{ raft.FSMSnapshot }

func (cancelling) Persist(sink raft.SnapshotSink) error { return sink.Cancel() }

func TestACancelledSnapshotIsNotKept(t *testing.T) {
	if (snapshot{cancelling{}}).Persist(io.Discard) == nil {
		t.Error("Persist has succeeded")
	}
}
