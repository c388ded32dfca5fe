package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func TestEachRunCarriesOnFromTheLast(t *testing.T) {
	dir, out := t.TempDir(), &strings.Builder{}
	for _, name := range []string{"orders", "invoices", "orders"} {
		out.Reset()
		if err := run(t.Context(), out, dir, name); err != nil {
			t.Fatal(err)
		}
	}
	if want := "next: 2\n\"invoices\" is at 1\n\"orders\" is at 2\n"; out.String() != want {
		t.Errorf("the last run printed %q, want %q", out, want)
	}
}

func TestACounterNeedsAName(t *testing.T) {
	_, err := raftnodetest.NewState(t, counters{}).Apply(nil)
	if r, ok := errors.AsType[*raftnode.Rejection](err); !ok || r.Code != "no-name" {
		t.Errorf("got %v", err)
	}
}

func TestNoNumberIsGivenTwiceWhenTheLeaderCrashes(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(func(string) raftnode.Machine { return counters{} })
		c.Found("a", "b", "c")
		for _, want := range []string{"1", "2", "3"} {
			leader := c.Leader()
			if got, err := c.Node(leader).Propose(t.Context(), []byte("orders")); string(got) != want {
				t.Fatalf("got %q, %v; want %s", got, err, want)
			}
			c.Crash(leader)
			c.Start(leader)
		}
	})
}
