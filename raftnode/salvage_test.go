package raftnode_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate/quorate/raftnode"
)

func TestOnlyCopyWithADamagedLogIsRefusedUntilItIsSalvaged(t *testing.T) {
	running, dir := t.TempDir(), t.TempDir()
	node := startLone(t, nil, running)
	for i := range 20 {
		check(t, errorOf(node.KV().Put(t.Context(), fmt.Sprintf("k%02d", i), fmt.Appendf(nil, "value %02d", i))))
	}
	check(t, os.CopyFS(dir, os.DirFS(running))) // This is what a kill leaves.
	logs, err := filepath.Glob(filepath.Join(dir, "current", "log", "*.log"))
	check(t, err)
	newest := logs[len(logs)-1]
	data, err := os.ReadFile(newest)
	check(t, err)
	data[bytes.Index(data, []byte("value 05"))] ^= 1
	check(t, os.WriteFile(newest, data, 0o600))

	for _, err := range []error{errorOf(raftnode.Inspect(t.Context(), dir)), errorOf(raftnode.Recover(t.Context(), dir))} {
		wantError(t, err, raftnode.ErrDamaged)
		wantWords(t, err.Error(), filepath.Base(newest), "restore a backup", "recover --salvage")
	}
	kept, err := raftnode.Salvage(t.Context(), dir)
	check(t, err)
	aside, err := os.ReadFile(filepath.Join(kept.SetAside, "log", filepath.Base(newest)))
	if lost := kept.SyncedIndex - kept.Index; err != nil || !bytes.Equal(aside, data) || lost < 15 {
		t.Errorf("%+v: %d entries are reported lost, and the damaged file was kept with %v", kept, lost, err)
	}
	keys, err := startLone(t, nil, dir).KV().List(t.Context(), "k")
	if check(t, err); len(keys) != 5 {
		t.Errorf("%d keys are served, want the 5 before the damage", len(keys))
	}
}

func TestSalvageOfASoundDirectoryLosesNothing(t *testing.T) {
	dir := t.TempDir()
	node := startLone(t, nil, dir)
	furnish(t, node)
	check(t, node.Close())
	kept, err := raftnode.Salvage(t.Context(), dir)
	if check(t, err); kept.SetAside != "" || kept.SyncedIndex != kept.Index {
		t.Errorf("got %+v", kept)
	}
	keys, err := startLone(t, nil, dir).KV().List(t.Context(), "k")
	if check(t, err); len(keys) != loneKeys {
		t.Errorf("%d keys are served, want %d", len(keys), loneKeys)
	}
}
