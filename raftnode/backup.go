package raftnode

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxBackups limits concurrent backups, since each uses memory and keeps obsolete files
// from being deleted.
const maxBackups = 4

// BackupInfo describes a backup that has been written:
//
//	type BackupInfo struct {
//		Index uint64 // The last log entry whose effects the backup holds.
//		Bytes int64  // The backup's size.
//	}
type BackupInfo = rsm.BackupInfo

// Backup writes the cluster's whole state to w, for [Restore]: its keys, its leases, its
// member list and its machine's state, all as of one moment. The backup includes every write
// that was acknowledged before the call, so it needs a quorum.
//
// Any member can take a backup, and keeps serving meanwhile. The backup is streamed in
// constant memory, and has checksums. After an error, the output is incomplete and Restore
// refuses it. The caller is responsible for syncing w. A node writes at most four backups
// at once; a fifth fails with [ErrLimit].
func (n *Node) Backup(ctx context.Context, w io.Writer) (BackupInfo, error) {
	info, err := n.local.backup(ctx, w)
	if err != nil {
		return BackupInfo{}, fmt.Errorf("back up: %w", err)
	}
	return info, nil
}

func (c conn) backup(ctx context.Context, w io.Writer) (BackupInfo, error) {
	r, err := c.replica(ctx)
	if err != nil {
		return BackupInfo{}, err
	}
	defer c.backups.Add(-1)
	if c.backups.Add(1) > maxBackups {
		return BackupInfo{}, rsm.Errorf(ErrLimit, "a node is limited to %d backups at once; wait for one to end", maxBackups)
	}
	// The cluster is read before the snapshot, so both are of the same epoch. If the node changes
	// epoch in between, r has stopped and its Snapshot fails.
	cluster := c.enroller.Cluster()
	snapshot, err := r.Snapshot(ctx)
	if err != nil {
		return BackupInfo{}, err
	}
	defer snapshot.Close()
	header := &wire.BackupHeader{Cluster: cluster, Index: snapshot.Applied().Index, UnixTime: time.Now().Unix(), Node: c.claim.GetName()}
	size, err := archive.Write(untilDone(ctx, w.Write), header, snapshot)
	return BackupInfo{Index: header.GetIndex(), Bytes: size}, err
}

// ioFunc turns a Read method into an [io.Reader], or a Write method into an [io.Writer].
type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

// untilDone wraps a Read or Write method so that it fails once ctx has ended.
func untilDone(ctx context.Context, method ioFunc) ioFunc {
	return func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return method(p)
	}
}
