package client

import (
	"context"
	"fmt"
	"io"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
)

// BackupInfo describes a backup that has been written. It is the same type as
// raftnode.BackupInfo:
//
//	type BackupInfo struct {
//		Index uint64 // That of the last log entry whose effects the backup holds.
//		Bytes int64  // The backup's size.
//	}
type BackupInfo = rsm.BackupInfo

// Backup writes the cluster's whole state to w, for raftnode.Restore, and
// verifies its checksum on the way. Every write that was acknowledged before the
// call is in it, so it needs a quorum.
//
// If the server fails once bytes have been written, so does the call: take
// another backup, to an empty writer. What was written is then no backup, and
// Restore refuses it. To sync w is up to the caller.
func (c *Client) Backup(ctx context.Context, w io.Writer) (BackupInfo, error) {
	var (
		out    = &touchedWriter{to: w}
		info   BackupInfo
		failed error
	)
	err := (&remote{tracker: c.tracker}).call(ctx, false, func(ctx context.Context, r route) (err error) {
		if info, err = copyBackup(ctx, r, out); out.touched {
			// No other server could carry on from here.
			failed, err = err, nil
		}
		return err
	})
	if err == nil {
		err = failed
	}
	if err != nil {
		return BackupInfo{}, fmt.Errorf("back up: %w", err)
	}
	return info, nil
}

func copyBackup(ctx context.Context, r route, to io.Writer) (BackupInfo, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.conn.Backup(ctx)
	if err != nil {
		return BackupInfo{}, err
	}
	backup, err := archive.NewReader(io.TeeReader(stream, to))
	if err != nil {
		return BackupInfo{}, err
	}
	_, err = io.Copy(io.Discard, backup)
	return BackupInfo{Index: backup.Header.GetIndex(), Bytes: backup.Size()}, err
}

// touchedWriter remembers whether it has been written to.
type touchedWriter struct {
	to      io.Writer
	touched bool
}

func (w *touchedWriter) Write(p []byte) (int, error) {
	w.touched = true
	n, err := w.to.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, err
}
