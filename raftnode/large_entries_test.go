package raftnode_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
)

// spreader turns a short command into that many MiB of writes, and counts the commands.
type spreader struct {
	applies atomic.Int32
	failAt  int32
}

func (s *spreader) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if s.applies.Add(1) == s.failAt {
		return nil, errBroken
	}
	mebibytes, _ := strconv.Atoi(string(command))
	for value := make([]byte, 1<<20); mebibytes > 0; mebibytes-- {
		tx.Set("spread", value)
	}
	tx.Set("n", []byte(strconv.Itoa(tallied(tx, "n")+1)))
	return nil, nil
}

func TestEntryThatWritesMuchIsCommittedInPartsAndEachCommandAppliedOnce(t *testing.T) {
	const commands = 40
	run(t, func(t *testing.T, c cluster) {
		machine := &spreader{failAt: commands}
		c.UseMachine(func(string) raftnode.Machine { return machine })
		c.Found("a")
		// With two entries in flight, all the other commands are batched into the third.
		c.SlowDisk("a", 50*ms)
		var proposers sync.WaitGroup
		for range commands {
			proposers.Go(func() { _, _ = c.Node("a").Propose(c.ctx, []byte("1")) })
			time.Sleep(ms)
		}
		proposers.Wait()
		wantError(t, c.Stopped("a"), errBroken)

		machine = &spreader{}
		node := c.Start("a")
		check(t, node.Read(c.ctx, func(v raftnode.View) error {
			if n, replayed := tallied(v, "n"), machine.applies.Load(); n != commands || replayed > 16 {
				t.Errorf("%d of %d commands took effect, and %d were replayed", n, commands, replayed)
			}
			return nil
		}))
		check(t, errorOf(node.Propose(c.ctx, []byte("0"))))
		wantError(t, errorOf(node.Propose(c.ctx, []byte("64"))), raftnode.ErrLimit, raftnode.ErrNotApplied)
	})
}
