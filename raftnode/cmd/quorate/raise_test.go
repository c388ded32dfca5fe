//go:build unix

package main

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// shopAt is a machine that has nothing but a version.
type shopAt int

func (shopAt) Apply(raftnode.Tx, []byte) ([]byte, error) { return nil, nil }
func (s shopAt) Version() (string, int)                  { return "shop", int(s) }

func TestTheCommandShowsAndRaisesTheVersionOfAProgramsMachine(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.founders = []string{"a"}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	start := func(name string, machine shopAt) *raftnode.Node {
		node, err := raftnode.Start(t.Context(), raftnode.Config{
			Dir: filepath.Join(c.dir, name), Name: name, Listen: c.seeds(name), Cluster: c.name, Seeds: []string{c.seeds("a")}, Founders: c.founders,
			ElectionTimeout: 100 * time.Millisecond, Machine: machine, Build: fmt.Sprint("shop\u202e ", machine),
		})
		must(err)
		t.Cleanup(func() { _ = node.Close() })
		return node
	}
	a := start("a", 1)
	must(a.Ready(t.Context()))
	op, err := a.Members().Add(t.Context(), "b", membership.AsLearner())
	must(err)
	start("b", 2)
	must(op.Wait(t.Context()))

	c.ok("members", "--role", "learner").prints(`{"protocol": 2, "machine": "shop", "machine_version": 1, "held_back_by": ["a"],
		"members": [{"build": "shop\u202e 2", "library": "<string>", "protocol": 2, "machine": "shop", "machine_version": 2}]}`)
	c.plain("members").shows(`shop\u202e 1  2         1`, `runs protocol 2, and the machine "shop" at version 1`, "held back by a.")
	c.run("raise-version", "2").exits(exitFailed, `"a" has the machine "shop" at version 1`, "upgrade or remove").prints("")

	must(a.Close())
	must(start("a", 2).Ready(t.Context()))
	c.plain("members").shows("quorate raise-version 2")
	for _, typed := range []string{"0", "1.2", "two", "", "2147483648"} {
		c.run("raise-version", typed).exits(exitUsage, "whole number")
	}
	for _, typed := range []string{"2", " V02"} {
		c.ok("raise-version", typed).prints(`{"machine": "shop", "machine_version": 2}`)
	}
	c.plain("raise-version", "1").shows("at version 2; a version is never lowered")
	c.ok("members").prints(`{"machine_version": 2, "held_back_by": []}`)
}
