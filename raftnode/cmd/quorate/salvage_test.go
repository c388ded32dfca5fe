//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestOperatorSalvagesANodeWhoseLogWasEmptied(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	dir := filepath.Join(c.dir, "a")
	c.ok("put", "k", "v")
	c.nodes["a"].kill()
	c.plain("inspect", "--dir", dir).shows("digest", c.ok("inspect", "--dir", dir).field("digest"))
	logs, err := filepath.Glob(filepath.Join(dir, "current", "log", "*.log"))
	if err != nil || os.Truncate(logs[len(logs)-1], 0) != nil {
		t.Fatalf("cannot empty the last of %q: %v", logs, err)
	}

	file := filepath.Base(logs[len(logs)-1])
	c.run("inspect", "--dir", dir).exits(1, "damaged", file).prints("")
	c.run("recover", "--dir", dir, "--yes").exits(1, file, "restore a backup", "--salvage").prints("")
	c.run("recover", "--dir", dir, "--salvage").exits(2, "nothing was changed")
	c.run("recover", "--dir", dir, "--salvage", "--yes", "--cluster", "other").exits(1, `not to "other"`)
	c.plain("recover", "--dir", dir, "--salvage", "--yes").shows("later ones are lost", "damaged files are kept", "only voter")
	c.ok("recover", "--dir", dir, "--salvage", "--yes").prints(`{"name": "a", "synced_index": "<number>", "set_aside": ""}`)
	c.serve("a")
	c.run("get", "k").exits(3)
}
