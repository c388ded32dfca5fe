package raftnode_test

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/memnet"
	"github.com/quorate/quorate/storage"
)

// withDiary runs a lone node that takes a snapshot of its machine, and truncates its log, every few commands.
func withDiary(t *testing.T, disk vfs.FS, use func(*raftnode.Node, *diary)) {
	t.Helper()
	d, endpoint := &diary{}, new(memnet.Network).Attach("a", "127.0.0.1")
	node, err := raftnode.Start(t.Context(), raftnode.Config{
		Env:  &env.Env{FS: disk, Retention: core.Retention{Entries: 2, Bytes: 1 << 20}},
		Name: "a", Dir: loneDir, Memory: storage.MinMemory, Listener: endpoint.Listen("7400"), Dial: endpoint.Dial,
		ElectionTimeout: 10 * ms, Machine: raftnode.InMemory(d),
	})
	check(t, err)
	defer node.Close()
	check(t, node.Read(within(t, time.Minute), func(raftnode.View) error { return nil }))
	use(node, d)
}

func TestCrashDuringAnOutsideSnapshotLosesNoCommand(t *testing.T) {
	const commands = 6
	t.Parallel()
	mem, acknowledged := vfs.NewCrashableMem(), map[*vfs.MemFS]int{}
	withDiary(t, mem, func(*raftnode.Node, *diary) {})
	var final []diaryLine
	disks := crashes(mem, 0, func(disk vfs.FS) {
		withDiary(t, disk, func(node *raftnode.Node, d *diary) {
			for n := 1; n <= commands; n++ {
				check(t, errorOf(node.Propose(within(t, time.Minute), []byte("line"))))
				acknowledged[mem.CrashClone(vfs.CrashCloneCfg{})] = n
			}
			d.edit(func() { final = d.lines })
		})
	})
	wantAtLeast := func(disk *vfs.MemFS, least int) (found int) {
		withDiary(t, disk, func(_ *raftnode.Node, d *diary) {
			d.edit(func() {
				if found = len(d.lines); found < least || found > commands || found > 0 && d.lines[found-1] != final[found-1] {
					t.Errorf("after a crash, the machine has %v; want at least %d of %v", d.lines, least, final)
				}
			})
		})
		return found
	}
	for disk, n := range acknowledged {
		wantAtLeast(disk, n)
	}
	least := 0
	for _, disk := range disks { // What one crash has left, a later one leaves too.
		least = wantAtLeast(disk, least)
	}
}
