package raftnode_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func TestADirectoryThatAShellShouldHaveExpandedIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	for dir, cause := range map[string]string{
		"data\r": "carriage return", "var\r/data": "carriage return", "data\n": "control character", "\ufeffdata": "invisible",
		"data ": "space", " data": "space", `"data"`: "quotation mark", "~/data": "~", "~": "~",
		"$HOME/data": "variable", "var/${NAME}": "variable", "var/$(POD_NAME)": "variable", "%APPDATA%/data": "variable",
	} {
		node, err := raftnode.Start(t.Context(), raftnode.Config{Dir: dir, Name: "a"})
		if err == nil {
			check(t, node.Close())
		}
		if !errors.Is(err, raftnode.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("a node on %q: %v", dir, err)
		}
		_, err = raftnode.Restore(t.Context(), strings.NewReader(""), raftnode.RestoreConfig{Dir: dir, Name: "a", SameCluster: true})
		if !errors.Is(err, raftnode.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("a restore to %q: %v", dir, err)
		}
		c, err := client.Connect(t.Context(), client.Config{Dir: dir, Seeds: []string{"127.0.0.1:1"}})
		if err == nil {
			check(t, c.Close())
		}
		if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("a client on %q: %v", dir, err)
		}
	}
	if left, err := os.ReadDir("."); err != nil || len(left) > 0 {
		t.Errorf("left behind: %q, %v", left, err)
	}

	// The error messages suggest these spellings for a directory that really has such a name.
	for _, dir := range []string{"./~/data", "./$HOME/my data", `./"data"`, "data /"} {
		node, err := raftnode.Start(t.Context(), raftnode.Config{Dir: dir, Name: "a"})
		check(t, err)
		check(t, node.Close())
	}
}

func TestIdleNodeStopsSoonAfterItsDirectoryIsDeleted(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		disk := vfs.NewMem()
		node := startLone(t, disk, "/data")
		check(t, disk.RemoveAll("/data"))
		time.Sleep(2 * time.Second)
		wantError(t, node.Err(), raftnode.ErrDamaged)
		wantWords(t, node.Err().Error(), `"/data" was deleted`)
	})
}
