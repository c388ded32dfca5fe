package raftnode_test

import (
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// copyOf returns a copy of a host's database as it is now.
func (c diaries) copyOf(host string) *diary {
	d, duplicate := c.of[host], &diary{}
	d.edit(func() { duplicate.lines = slices.Clone(d.lines) })
	return duplicate
}

// wantRefused starts a stopped host on another database, which it must refuse and leave unchanged.
func (c diaries) wantRefused(host string, wrong *diary, words string) {
	c.t.Helper()
	right, lines := c.of[host], len(wrong.lines)
	c.of[host] = wrong
	c.Start(host)
	err := c.Stopped(host)
	wantError(c.t, err, raftnode.ErrDamaged)
	wantWords(c.t, err.Error(), words)
	if c.of[host] = right; len(wrong.lines) != lines {
		c.t.Errorf("the wrong database has been given commands: %v", wrong.lines)
	}
}

func TestAnOldCopyOfADatabaseGetsTheCommandsThatWereSkipped(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.KeepLog(1000)
		c.Found("a", "b")
		c.write("a", 2)
		old := c.copyOf("a")
		c.write("a", 2)
		c.Crash("a") // The library's state has not been flushed, so the database is ahead.
		c.Start("a")
		c.write("a", 2)
		c.Stop("a")
		c.of["a"] = old
		c.Start("a")
		c.wantLines(6, "b", "a")
	})
}

func TestAFollowerRefusesADatabaseThatIsAheadOfItsLog(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.KeepLog(1000)
		c.Found("a", "b", "c")
		c.lead("a")
		c.write("a", 2)
		put := orPanic(c.Node("c").KV().Put(c.ctx, "key", nil))
		c.Crash("c")
		c.write("a", 2)
		c.wantRefused("c", &diary{lines: []diaryLine{{1000, "of another cluster"}}}, "belongs to another cluster")
		c.wantRefused("c", &diary{lines: []diaryLine{{put, "at a command that is not the machine's"}}}, "belongs to another cluster")
		c.Start("c")
		c.wantLines(4, "a", "c")
	})
}

func TestADatabaseOfAnEarlierEpochIsRefused(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.Found("a")
		c.write("a", 2)
		backup := c.backup("a")
		c.write("a", 1)
		old := c.copyOf("a")
		c.Wipe("a")
		check(t, errorOf(c.Restore("a", backup, raftnode.RestoreConfig{SameCluster: true})))
		c.Start("a")
		c.write("a", 2)
		c.Stop("a")
		c.wantRefused("a", old, "belongs to another cluster")
		c.Start("a")
		c.wantLines(4, "a")
	})
}

// That is also how a database outlasts the end of a log that is salvaged.
func TestRecoverKeepsADatabaseThatIsAheadOfTheLog(t *testing.T) {
	runDiaries(t, true, func(t *testing.T, c diaries) {
		c.Found("a")
		c.write("a", 1)
		c.Stop("a")
		c.CopyDisk("a", "old")
		c.Start("a")
		c.write("a", 2)
		c.Stop("a")
		c.CopyDisk("old", "a")
		c.wantRefused("a", c.of["a"], "later copy of the data directory")

		check(t, errorOf(c.Recover("a")))
		c.Start("a")
		c.wantLines(3, "a")
		time.Sleep(time.Second)
		c.Crash("a")
		c.Start("a")
		c.wantResult(c.Node("a"), "line", "4")
	})
}
