package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
)

// BackupInfo describes a backup that has been written. It is the same type as
// raftnode.BackupInfo:
//
//	type BackupInfo struct {
//		Index uint64 // The index of the last log entry that the backup includes.
//		Bytes int64  // The backup's size.
//	}
type BackupInfo = rsm.BackupInfo

// Backup writes the cluster's whole state to w, for raftnode.Restore, and verifies its checksum on
// the way. The backup includes every write that was acknowledged before the call, so it needs a
// quorum.
//
// If the server fails after bytes have been written, the call fails too, and Restore refuses the
// partial backup. Take another, to an empty writer. Syncing w is up to the caller.
func (c *Client) Backup(ctx context.Context, w io.Writer) (info BackupInfo, err error) {
	var copyErr error
	err = c.conn.call(ctx, false, func(ctx context.Context, r route) error {
		stream, err := r.conn.Backup(ctx)
		if err != nil {
			return err
		}
		buffered := bufio.NewReader(stream)
		if _, err := buffered.Peek(1); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		// No other server can continue this backup, so from here on a failure is not retried.
		info, copyErr = copyBackup(w, buffered)
		return nil
	})
	if err = cmp.Or(err, copyErr); err != nil {
		return BackupInfo{}, fmt.Errorf("back up: %w", err)
	}
	return info, nil
}

// copyBackup copies a backup and verifies it.
func copyBackup(to io.Writer, from io.Reader) (BackupInfo, error) {
	// MultiWriter turns a short write into an error, which TeeReader does not.
	backup, err := archive.NewReader(io.TeeReader(from, io.MultiWriter(to)))
	if err != nil {
		return BackupInfo{}, err
	}
	_, err = io.Copy(io.Discard, backup)
	return BackupInfo{Index: backup.Header.GetIndex(), Bytes: backup.Size()}, err
}
