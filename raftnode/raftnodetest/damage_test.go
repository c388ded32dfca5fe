package raftnodetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/raftnode"
)

const logDir = dataDir + "/current/log"

// logFiles returns the content of each file of a stopped host's log.
func (c *Cluster) logFiles(host string) map[string]string {
	disk, files := c.hosts[host].disk.files, map[string]string{}
	for _, name := range sure(disk.List(logDir)) {
		f := sure(disk.Open(disk.PathJoin(logDir, name)))
		files[name] = string(sure(io.ReadAll(f)))
		_ = f.Close()
	}
	return files
}

// spoilPut changes the log file that holds the given put, and returns the file's name.
func (c *Cluster) spoilPut(host string, put int, spoil func(data []byte, at int) []byte) string {
	c.t.Helper()
	disk := c.hosts[host].disk.files
	for name, content := range c.logFiles(host) {
		if at := strings.Index(content, fmt.Sprintf("key %03d", put)); at >= 0 && strings.HasSuffix(name, ".log") {
			f := sure(disk.Create(disk.PathJoin(logDir, name), vfs.WriteCategoryUnspecified))
			sure(f.Write(spoil([]byte(content), at)))
			if err := errors.Join(f.Sync(), f.Close()); err != nil {
				c.t.Fatal(err)
			}
			return name
		}
	}
	c.t.Fatalf("no log file of %s holds put %d", host, put)
	return ""
}

func flipBit(data []byte, at int) []byte { data[at] ^= 1; return data }

func (c *Cluster) putKeys(n int) {
	for i := range n {
		sure(c.Node("a").KV().Put(c.t.Context(), fmt.Sprintf("key %03d", i), nil))
	}
}

func (c *Cluster) wantKeys(n int, hosts ...string) {
	c.t.Helper()
	c.Ready(hosts...)
	for _, host := range hosts {
		if got := len(sure(c.Node(host).KV().List(c.t.Context(), "key "))); got != n {
			c.t.Fatalf("%s serves %d of %d keys", host, got, n)
		}
	}
}

func (c *Cluster) awaitWaiting(host string, words ...string) {
	c.t.Helper()
	for _, word := range words {
		c.Eventually(fmt.Sprintf("%s to mention %q", host, word), func() bool { return strings.Contains(c.Node(host).Status().WaitingFor, word) })
	}
}

func TestDamagedVoterDoesNotVoteAndRejoinsByItself(t *testing.T) {
	defer failIfUnsure(t)
	Run(t, func(t *testing.T, c *Cluster) {
		c.KeepLog(1000)
		c.Found("a", "b", "c")
		c.Stop("c")
		c.putKeys(100)
		c.Kill("a")
		c.Kill("b")
		file := c.spoilPut("b", 5, flipBit)

		c.Start("b")
		c.Start("c")
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		if keys, err := c.Node("c").KV().List(ctx, "key "); err == nil {
			t.Fatalf("b and c serve %d of 100 keys", len(keys))
		}
		c.awaitWaiting("b", file, "keeps all its data")
		c.awaitWaiting("c", `damaged directory, which has no vote: "b"`)

		c.Start("a")
		c.wantKeys(100, "a", "b", "c")
		if s := c.Node("b").Status(); len(s.SetAside) != 1 || s.State == raftnode.Learner {
			t.Fatalf("b is %+v", s)
		}
	})
}

func TestDamagedFirstNodeFindsItsClusterThoughItsStateShowsNoOtherMember(t *testing.T) {
	defer failIfUnsure(t)
	Run(t, func(t *testing.T, c *Cluster) {
		c.Start("a", func(config *raftnode.Config) { config.Seeds = nil })
		for _, host := range []string{"b", "c"} {
			c.Start(host)
			if err := sure(c.Node("a").Members().Add(t.Context(), host)).Wait(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		c.putKeys(10)
		c.Kill("a")
		if servers := sure(c.Inspect("a")).Servers; len(servers) != 1 {
			t.Fatalf("a's state was flushed with %d servers, so this would show nothing", len(servers))
		}
		c.spoilPut("a", 5, flipBit)
		c.Start("a")
		c.wantKeys(10, "a")
	})
}

func TestDamagedVoterThatTheQuorumNeedsKeepsItsData(t *testing.T) {
	defer failIfUnsure(t)
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found("a", "b")
		if err := c.Node("a").Members().Transfer(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		c.putKeys(10)
		c.Kill("b")
		file, before := c.spoilPut("b", 5, flipBit), c.logFiles("b")
		c.Start("b") // For now, a still believes that it is the leader.
		time.Sleep(20 * time.Second)
		c.awaitWaiting("b", file, "quorate recover")
		c.awaitWaiting("a", "damaged directory", "quorate recover")
		if s := c.Node("b").Status(); len(s.SetAside) > 0 || fmt.Sprint(c.logFiles("b")) != fmt.Sprint(before) {
			t.Fatalf("b's data was changed, and it is %+v", s)
		}

		// The remedy that the messages name works, with no action needed on b.
		c.Stop("a")
		sure(c.Recover("a"))
		c.Start("a")
		sure(c.Node("a").Members().Add(t.Context(), "b"))
		c.wantKeys(10, "a", "b")
	})
}

func TestLoneNodeWithAnEmptiedLogFileRefusesToStart(t *testing.T) {
	defer failIfUnsure(t)
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found("a")
		c.putKeys(50)
		c.Kill("a")
		file := c.spoilPut("a", 49, func(data []byte, _ int) []byte { return data[:0] })
		for range 2 {
			_, err := c.TryStart("a")
			if !errors.Is(err, raftnode.ErrDamaged) || !strings.Contains(err.Error(), file) || !strings.Contains(err.Error(), "restore a backup") {
				t.Fatalf("the start gave %v", err)
			}
		}
	})
}
