//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestOperatorBacksUpRecoversAndRestores(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	dir := func(name string) string { return filepath.Join(c.dir, name) }
	file := filepath.Join(t.TempDir(), "prod.backup")
	c.ok("put", "early", "1")
	c.ok("lease", "grant", "1h")
	id := c.ok("status").field("cluster_id")

	report := c.ok("backup", file)
	info, err := os.Stat(file)
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is %v, %v", info, err)
	}
	report.prints(fmt.Sprintf(`{"index": "<number>", "bytes": %d}`, info.Size()))
	c.ok("inspect", file).prints(`{"cluster_id": "` + id + `", "epoch": 1, "keys": 1, "leases": 1, "taken": "<string>",
		"members": [{"name": "a", "role": "voter"}, {"name": "b", "role": "voter"}]}`)
	piped := c.ok("backup", "-").says(`"bytes":`).stdout.String()
	c.ok("put", "late", "2")
	c.run("recover", "--dir", dir("a"), "--yes").exits(1, "in use", "stop that node").prints("")

	// One of two voters is lost. A backup that fails leaves the last one alone.
	c.nodes["b"].kill()
	c.run("backup", file, "--timeout", "300ms").exits(1, "timed out").prints("")
	if left, err := os.ReadDir(filepath.Dir(file)); err != nil || len(left) != 1 {
		t.Fatalf("beside the backup are %v, %v", left, err)
	}
	c.nodes["a"].kill()
	c.plain("inspect", "--dir", dir("a")).shows("last entry", "voter")
	c.run("recover", "--dir", dir("a")).exits(2, "nothing was changed", "--yes")
	c.run("recover", "--dir", dir("a"), "--yes", "--cluster", "other").exits(1, `not to "other"`)
	c.ok("recover", "--dir", dir("a"), "--yes").prints(`{"name": "a", "cluster_id": "` + id + `", "epoch": "<number>"}`)
	c.ok("inspect", "--dir", dir("a")).prints(`{"epoch_pending": true}`)
	c.serve("a")
	c.ok("get", "late").prints(`{"value": "2"}`)
	c.ok("members").prints(`{"members": [{"name": "a", "role": "voter"}]}`)

	// Then the other voter is lost too.
	c.nodes["a"].kill()
	c.run("restore", file, "--dir", dir("a"), "--name", "a", "--same-cluster").exits(1, "not empty").prints("")
	c.run("restore", file, "--dir", dir("n"), "--name", "n").exits(2, "--same-cluster", "--new-cluster")
	c.run("restore", file, "--dir", dir("n"), "--name", "n\n1", "--same-cluster").exits(2, "--name:")
	c.run("restore", file, "--dir", dir("n"), "--name", "n", "--same-cluster", "--cluster", "other").exits(1, `not to "other"`)
	c.run("restore", dir("a"), "--dir", dir("n"), "--name", "n", "--same-cluster").exits(2, "is a directory")
	restore := strings.Fields("restore - --name n --same-cluster --dir")
	begin(t, c.env(), piped[:len(piped)-1], append(restore, dir("n"))...).exits(1, "cut off")
	begin(t, c.env(), piped, append(restore, dir("n"))...).exits(0).prints(`{"name": "n", "cluster_id": "` + id + `"}`)
	c.serve("n")
	c.ok("get", "early", "--seeds", c.seeds("n")).prints(`{"value": "1"}`)
	c.run("get", "late", "--seeds", c.seeds("n")).exits(3)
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
