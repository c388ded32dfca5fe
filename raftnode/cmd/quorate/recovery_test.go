//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestBackupRecoverAndRestoreReportInJSONAndUsePipes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	dir := func(name string) string { return filepath.Join(c.dir, name) }
	file := filepath.Join(t.TempDir(), "prod.backup")
	c.ok("put", "k", "v")
	c.ok("lease", "grant", "1h")
	id := c.ok("status").field("cluster_id")

	report := c.ok("backup", file)
	info, err := os.Stat(file)
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is %v, %v", info, err)
	}
	report.prints(fmt.Sprintf(`{"index": "<number>", "bytes": %d}`, info.Size()))
	piped := c.ok("backup", "-").says(`"bytes":`).stdout.String()
	begin(t, c.env(), piped, "inspect", "-").exits(0).prints(`{"cluster_id": "` + id + `", "epoch": 1, "keys": 1, "leases": 1,
		"taken": "<string>", "members": [{"name": "a", "role": "voter"}]}`)

	c.nodes["a"].kill()
	c.plain("inspect", "--dir", dir("a")).shows("digest", c.ok("inspect", "--dir", dir("a")).field("digest"))
	for _, command := range [][]string{{"recover", "--dir", dir("a")}, {"recover", "--dir", dir("a"), "--salvage"}} {
		c.run(command...).exits(2, "nothing was changed", "--yes")
		c.run(append(command, "--yes", "--cluster", "other")...).exits(1, `not to "other"`)
	}
	c.ok("recover", "--dir", dir("a"), "--yes").prints(`{"name": "a", "cluster_id": "` + id + `", "epoch": "<number>"}`)
	c.ok("inspect", "--dir", dir("a")).prints(`{"epoch_pending": true}`)
	c.ok("recover", "--dir", dir("a"), "--salvage", "--yes").prints(`{"name": "a", "synced_index": "<number>", "set_aside": ""}`)

	c.run("restore", file, "--dir", dir("n"), "--name", "n").exits(2, "--same-cluster", "--new-cluster")
	c.run("restore", file, "--dir", dir("n"), "--name", "n\n1", "--same-cluster").exits(2, "--name:")
	c.run("restore", dir("a"), "--dir", dir("n"), "--name", "n", "--same-cluster").exits(2, "is a directory")
	begin(t, c.env(), piped, "restore", "-", "--name", "n", "--same-cluster", "--dir", dir("n")).exits(0).prints(`{"name": "n", "cluster_id": "` + id + `"}`)
	c.serve("n") // The name and the address are not in the backup.
	c.ok("get", "k", "--seeds", c.seeds("n")).prints(`{"value": "v"}`)
}

func TestProgressIsShownOnlyForLongWork(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var stderr buffer
		m := &meter{total: 8 << 20}
		stop := (&console{stderr: &stderr}).showProgress("restoring", m)
		_, _ = m.Write(make([]byte, 2<<20))
		time.Sleep(progressInterval * 3 / 2)
		stop()
		if got, want := stderr.String(), "restoring: 2.0 MiB of 8.0 MiB (25%) after 2s\n"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
