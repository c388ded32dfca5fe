package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/pathname"
)

// progressInterval is the time between progress messages. It is long enough that a short
// task prints none.
const progressInterval = 2 * time.Second

// meter counts the bytes that are written to it.
type meter struct {
	done atomic.Int64
	// total is the number of bytes expected, or zero if that is not known.
	total int64
	// afterWrite, if not nil, is called after each Write.
	afterWrite func()
}

func (m *meter) Write(p []byte) (int, error) {
	m.done.Add(int64(len(p)))
	if m.afterWrite != nil {
		m.afterWrite()
	}
	return len(p), nil
}

func (m *meter) String() string {
	switch done := m.done.Load(); {
	case m.total > 0:
		return fmt.Sprintf("%s of %s (%d%%)", byteSize(done), byteSize(m.total), 100*done/m.total)
	case done > 0:
		return byteSize(done)
	}
	return "under way"
}

func byteSize(n int64) string {
	if n < 1<<20 {
		return fmt.Sprintf("%d bytes", n)
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}

// showProgress prints m's count every progressInterval, until stop is called.
func (c *console) showProgress(work string, m *meter) (stop func()) {
	began := time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-time.After(progressInterval):
				c.tell(fmt.Sprintf("%s: %v after %v", work, m, time.Since(began).Round(time.Second)))
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

// readBackup calls use with a reader of the named file, or of standard input for "-", and
// shows progress meanwhile. It refuses a backup of an unexpected cluster.
func (a *app) readBackup(path, work string, use func(io.Reader) error) error {
	from, m := a.stdin, &meter{}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return cmp.Or(pathname.Check(path), pathname.Explain(path, err))
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return usagef("%q is a directory, not a backup; a data directory is named with --dir", path)
		} else if err == nil {
			m.total = info.Size()
		}
		from = file
	}
	defer a.showProgress(work, m)()
	backup, err := a.expect.checkBackup(io.TeeReader(from, m))
	if err != nil {
		return err
	}
	return use(backup)
}
