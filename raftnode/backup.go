package raftnode

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// maxBackups bounds the memory and the old files that backups keep.
const maxBackups = 4

// BackupInfo describes a backup that has been written:
//
//	type BackupInfo struct {
//		Index uint64 // That of the last log entry whose effects the backup holds.
//		Bytes int64  // The backup's size.
//	}
type BackupInfo = rsm.BackupInfo

// Backup writes the cluster's whole state to w, for [Restore]: its keys, its
// leases, its roster and its machine's keys, all as of one moment. Every write
// that was acknowledged before the call is in it, so it needs a quorum.
//
// Any member can take one, and goes on serving meanwhile. The backup is streamed
// in constant memory, and carries checksums. After an error, what was written is
// no backup, and Restore refuses it. To sync w is up to the caller. A fifth
// backup at once on one node fails with [ErrLimit].
func (n *Node) Backup(ctx context.Context, w io.Writer) (info BackupInfo, err error) {
	r, err := n.local.replica(ctx)
	if err == nil {
		info, err = n.local.backups.write(ctx, r, w)
	}
	if err != nil {
		return BackupInfo{}, fmt.Errorf("back up: %w", err)
	}
	return info, nil
}

// backups writes a node's backups.
type backups struct {
	name    string
	cluster func() *wire.Cluster
	running atomic.Int32
}

func (b *backups) write(ctx context.Context, r *replica.Replica, w io.Writer) (BackupInfo, error) {
	defer b.running.Add(-1)
	if b.running.Add(1) > maxBackups {
		return BackupInfo{}, rsm.Errorf(ErrLimit, "a node is limited to %d backups at once; wait for one to end", maxBackups)
	}
	// If the node changes epoch after this, r has stopped and gives no snapshot.
	cluster := b.cluster()
	snapshot, err := r.Snapshot(ctx)
	if err != nil {
		return BackupInfo{}, err
	}
	defer snapshot.Close()
	header := &wire.BackupHeader{
		Cluster: cluster, Index: snapshot.Applied().Index,
		UnixTime: time.Now().Unix(), Node: b.name,
	}
	size, err := archive.Write(writerWithin(ctx, w), header, snapshot)
	return BackupInfo{Index: header.GetIndex(), Bytes: size}, err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// writerWithin returns a writer that fails once ctx has ended.
func writerWithin(ctx context.Context, w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return w.Write(p)
	})
}
