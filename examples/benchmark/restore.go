package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// restored backs a full cluster up, loses it, and restores it on one node.
func (t *leaseTrial) restored(ctx context.Context) error {
	took, err := t.fill(ctx, t.size, lasting)
	if err != nil {
		return err
	}
	t.filled(took, "")

	file, err := os.Create(filepath.Join(t.ours().root, "backup"))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := t.backUp(ctx, file); err != nil {
		return err
	}
	if err := t.cluster.close(); err != nil {
		return err
	}
	dir := filepath.Join(t.ours().root, "restored")
	if err := t.restore(ctx, file, dir); err != nil {
		return err
	}
	return t.serveRestored(ctx, dir)
}

// backUp times a backup, including the sync of its file.
func (t *leaseTrial) backUp(ctx context.Context, file *os.File) error {
	defer t.saying("backing up")()
	began := time.Now()
	info, err := t.ours().nodes[t.leader.nextFounder()].Backup(ctx, file)
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	t.result("a backup, from a follower", showTime(time.Since(began)), showBytes(float64(info.Bytes)))
	return nil
}

func (t *leaseTrial) restore(ctx context.Context, file *os.File, dir string) error {
	defer t.saying("restoring")()
	if _, err := file.Seek(0, 0); err != nil {
		return err
	}
	began := time.Now()
	if _, err := raftnode.Restore(ctx, file, raftnode.RestoreConfig{Dir: dir, Name: "lone", SameCluster: true}); err != nil {
		return err
	}
	t.result("its restore", showTime(time.Since(began)))
	return nil
}

// serveRestored first times the node's start, the beginning of the epoch, the election and a
// put. One caller then goes on writing while the leases load.
func (t *leaseTrial) serveRestored(ctx context.Context, dir string) (err error) {
	defer t.saying("starting the restored node")()
	const atOnce = time.Second
	w, began := newWorkload(0), time.Now()
	n, err := raftnode.Start(ctx, raftnode.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	if _, err := n.KV().Put(ctx, w.key(), w.value()); err != nil {
		return err
	}
	first, status := time.Since(began), n.Status()
	t.result("start to first write", showTime(first), grouped(status.UnloadedLeases)+" leases not yet in memory",
		t.verdict("≤ "+showTime(atOnce), first <= atOnce))
	if status.Leases != t.size {
		return fmt.Errorf("%d of %d leases were restored", status.Leases, t.size)
	}
	// The oldest lease is the last to be loaded.
	if _, err := n.Leases().Renew(ctx, lease.ID(1)); err != nil {
		return err
	}

	var slowest time.Duration
	puts := 0
	for ; puts == 0 || n.Status().UnloadedLeases > 0; puts++ {
		sent := time.Now()
		if _, err := n.KV().Put(ctx, w.key(), w.value()); err != nil {
			return err
		}
		slowest = max(slowest, time.Since(sent))
	}
	t.result("and to every lease in memory", showTime(time.Since(began)),
		fmt.Sprintf("the slowest of %s puts meanwhile took %s", grouped(puts), showTime(slowest)))
	return nil
}
