package raftnode_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

func ExampleImport() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "imported")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	old := map[string]string{"region": "north", "greeting": "hello"}
	var backup bytes.Buffer // For much data, a file or an io.Pipe.
	_, err = raftnode.Import(ctx, &backup, raftnode.ImportConfig{
		Keys: func(yield func(raftnode.KeyValue, error) bool) {
			for _, key := range slices.Sorted(maps.Keys(old)) {
				if !yield(raftnode.KeyValue{Key: key, Value: []byte(old[key])}, nil) {
					return
				}
			}
		},
	})
	if err == nil {
		_, err = raftnode.Restore(ctx, &backup, raftnode.RestoreConfig{Dir: dir, Name: "app-0", NewCluster: "app"})
	}
	if err != nil {
		log.Print(err)
		return
	}

	node, err := raftnode.Start(ctx, raftnode.Config{Dir: dir})
	if err != nil {
		log.Print(err)
		return
	}
	defer node.Close()
	entry, err := node.KV().Get(ctx, "greeting")
	fmt.Println(node.Status().Name, string(entry.Value), err)
	// Output: app-0 hello <nil>
}

// pairs yields its arguments as alternating keys and values.
func pairs(texts ...string) iter.Seq2[raftnode.KeyValue, error] {
	return func(yield func(raftnode.KeyValue, error) bool) {
		for pair := range slices.Chunk(texts, 2) {
			if !yield(raftnode.KeyValue{Key: pair[0], Value: []byte(pair[1])}, nil) {
				return
			}
		}
	}
}

func TestImportedKeysAreServedAndReplicatedLikeAnyOthers(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		var backup bytes.Buffer
		large := strings.Repeat("v", kv.MaxValueBytes)
		_, err := raftnode.Import(c.ctx, &backup, raftnode.ImportConfig{
			Keys: pairs("\x00", "", "k", "v", "\xff", large), Machine: &tally{name: "tally", version: 1}, MachineKeys: pairs("", "0", "n", "41"),
		})
		check(t, err)
		in, err := raftnode.InspectBackup(c.ctx, bytes.NewReader(backup.Bytes()))
		if err != nil || in.Keys != 3 || in.MachineKeys != 2 || in.Machine != "tally" || in.Cluster != "" {
			t.Fatalf("the import holds %+v, %v", in, err)
		}
		_, err = c.Restore("a", bytes.NewReader(backup.Bytes()), sameCluster)
		wantError(t, err, raftnode.ErrForeignBackup)
		_, err = c.Restore("a", bytes.NewReader(backup.Bytes()), raftnode.RestoreConfig{NewCluster: "app", From: "prod"})
		wantWords(t, fmt.Sprint(err), `is not of cluster "prod"`)

		_, err = c.Restore("a", &backup, raftnode.RestoreConfig{NewCluster: "app"})
		check(t, err)
		_, err = c.TryStart("a")
		wantError(t, err, raftnode.ErrIncompatible)
		c.UseMachine(tallyAt("tally", 1))
		c.Start("a")
		c.join("b")
		c.wantResult(c.Node("b"), "add n", "42")
		c.wantValue("b", "\x00", "")
		c.wantValue("b", "\xff", large)
		_, err = c.Node("b").KV().Put(c.ctx, "k", nil, kv.IfAbsent())
		wantError(t, err, kv.ErrConflict)
		_, err = c.Node("b").KV().Put(c.ctx, "k", nil, kv.IfRevision(1))
		check(t, err)
	})
}

func TestBadImportNamesItsKeyAndLeavesNoBackup(t *testing.T) {
	t.Parallel()
	machine := &tally{version: 1}
	for words, bad := range map[string]struct {
		config raftnode.ImportConfig
		want   error
	}{
		`"a" comes after "b"`: {raftnode.ImportConfig{Keys: pairs("b", "", "a", "")}, raftnode.ErrInvalid},
		`"a" comes after "a"`: {raftnode.ImportConfig{Machine: machine, MachineKeys: pairs("a", "", "a", "")}, raftnode.ErrInvalid},
		"the key is empty":    {raftnode.ImportConfig{Keys: pairs("", "")}, raftnode.ErrInvalid},
		`kv key "big"`:        {raftnode.ImportConfig{Keys: pairs("big", strings.Repeat("v", 1<<20+1))}, raftnode.ErrLimit},
		`machine key "kk`:     {raftnode.ImportConfig{Machine: machine, MachineKeys: pairs(strings.Repeat("k", 4097), "")}, raftnode.ErrLimit},
		"Machine: it must be": {raftnode.ImportConfig{MachineKeys: pairs()}, raftnode.ErrInvalid},
		errBroken.Error():     {raftnode.ImportConfig{Keys: func(yield func(raftnode.KeyValue, error) bool) { yield(raftnode.KeyValue{}, errBroken) }}, errBroken},
	} {
		var backup bytes.Buffer
		_, err := raftnode.Import(t.Context(), &backup, bad.config)
		wantError(t, err, bad.want)
		wantWords(t, err.Error(), words)
		_, err = raftnode.InspectBackup(t.Context(), &backup)
		wantError(t, err, raftnode.ErrDamaged)
	}
}

func TestRecoveryLeavesTheMachinesCommandsToTheNextStart(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		machines := c.foundTallies(nil, "a", "b")
		c.wantResult(c.Node("a"), "add n; add n", "2")
		position := c.propose(c.Node("a"), "position")
		c.Crash("a")
		c.Wipe("b")
		if in, err := c.Inspect("a"); err != nil || in.MachineKeys != 0 || in.Applied >= in.LastIndex {
			t.Fatalf("the commands should be only in the log: %+v, %v", in, err)
		}

		c.recover("a")
		c.wantTally(c.Node("a"), "n", 2)
		if next := c.propose(c.Node("a"), "position"); len(next) < 15 || machines["a"].memory != 2 {
			t.Fatalf("position %s follows %s, and the machine remembers %d", next, position, machines["a"].memory)
		}
	})
}
