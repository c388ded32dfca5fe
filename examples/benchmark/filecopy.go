package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

// A fileCopy is the measurement of a plain copy of a node's files.
type fileCopy struct {
	took  time.Duration
	bytes int64
}

// copyState times the least that any transfer of a running node's state must do. It sends the state's
// tables over one loopback connection into a file under root, and syncs that. The kernel moves the
// bytes, and nothing decodes or verifies them. The copy is then deleted.
func copyState(ctx context.Context, dir, root string) (result fileCopy, err error) {
	paths, err := filepath.Glob(filepath.Join(dir, "current", "state", "*.sst"))
	if err != nil {
		return result, err
	}
	// The tables are all opened first, since a compaction may delete any of them.
	var tables []*os.File
	defer func() {
		for _, table := range tables {
			_ = table.Close() // It was only read.
		}
	}()
	for _, path := range paths {
		if table, err := os.Open(path); err == nil {
			tables = append(tables, table)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return result, err
		}
	}
	to, err := os.CreateTemp(root, "copy")
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, to.Close(), os.Remove(to.Name())) }()

	began := time.Now()
	if result.bytes, err = copyOverLoopback(ctx, to, tables); err == nil {
		err = to.Sync()
	}
	result.took = time.Since(began)
	return result, err
}

func copyOverLoopback(ctx context.Context, to *os.File, from []*os.File) (int64, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	sender, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	receiver, err := listener.Accept()
	if err != nil {
		return 0, errors.Join(err, sender.Close())
	}
	var sending errgroup.Group
	sending.Go(func() error {
		defer sender.Close()
		for _, f := range from {
			if _, err := io.Copy(sender, f); err != nil {
				return err
			}
		}
		return nil
	})
	n, err := io.Copy(to, receiver)
	return n, errors.Join(err, receiver.Close(), sending.Wait())
}
