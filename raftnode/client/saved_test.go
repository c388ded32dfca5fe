package client

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

func TestServersAndClusterAreRememberedAcrossARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	inWorld(t, func(t *testing.T, w *world) {
		a := w.serve("a", roster(3, "a", "b"))
		c, conn := w.connect(Config{Dir: dir}, "a")
		w.servedBy(conn, "a", time.Millisecond)
		_ = c.Close()

		a.change(of(cluster("prod", 2, 1)))
		c, conn = w.connect(Config{Dir: dir}, "a")
		if v := c.Status(); !v.Stale || v.Version != 3 || !slices.Equal(v.Servers, []string{"a:7400", "b:7400"}) {
			t.Errorf("the remembered view is %+v", v)
		}
		w.serve("b")
		w.servedBy(conn, "b", longestPause)
		_ = c.Close()

		// The Config overrides the saved cluster.
		a.change(of(cluster("test", 3, 1)))
		_, conn = w.connect(Config{Dir: dir, Cluster: "test"}, "a")
		w.servedBy(conn, "a", time.Millisecond)
	})
}

func soundMemory(t testing.TB) []byte {
	dir := t.TempDir()
	if err := writeMemory(dir, &wire.ClientMemory{Cluster: cluster("prod", 1, 1), Version: 3, Servers: []string{"a:7400"}}); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(dir, memoryFile))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestDamagedMemoryIsSetAside(t *testing.T) {
	sound := soundMemory(t)
	otherID := bytes.Replace(sound, []byte{1, 1, 1}, []byte{1, 0, 1}, 1)
	for name, damaged := range map[string][]byte{"empty": {}, "zeros": make([]byte, 4), "cut": sound[:len(sound)/2], "one bit": otherID} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), memoryFile)
			if err := os.WriteFile(path, damaged, 0o600); err != nil {
				t.Fatal(err)
			}
			inWorld(t, func(_ *testing.T, w *world) {
				w.serve("a")
				_, conn := w.connect(Config{Dir: filepath.Dir(path)}, "a")
				w.servedBy(conn, "a", time.Millisecond)
			})
			if kept, err := os.ReadFile(path + damagedSuffix); err != nil || !bytes.Equal(kept, damaged) {
				t.Errorf("set aside: %x, %v", kept, err)
			}
			if _, err := readMemory(path); err != nil {
				t.Errorf("the new file: %v", err)
			}
		})
	}
}

func FuzzMemory(f *testing.F) {
	f.Add(soundMemory(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if memory, err := decodeMemory(data); err == nil && !memory.GetCluster().Known() {
			t.Errorf("took %v, which names no cluster", memory)
		}
	})
}
