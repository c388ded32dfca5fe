package replica

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// In a running node, Raft's panic races with the store's own report.
func TestPanicOfRaftAtAFailedDiskIsReportedAsThatFailure(t *testing.T) {
	var failed atomic.Bool
	disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(errorfs.Op) error {
		if failed.Load() {
			return syscall.EIO
		}
		return nil
	}))
	store, err := storage.Open("/data", storage.Options{FS: disk, Memory: storage.MinMemory})
	must(t, err)
	defer store.Close()
	must(t, Found(store, counterID, func(tx *rsm.Tx) error { return tx.Reconfigure(three) }))
	r, err := New(t.Context(), Config{Seat: 1, Store: store, ElectionTimeout: time.Second, Health: &HealthBoard{}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)

	failed.Store(true)
	cause := r.log.Append(&pb.HardState{Term: new(uint64(2))}, nil)
	err = r.contain("raft", func() error { panic(cause) })
	if !errors.Is(err, syscall.EIO) || strings.Contains(err.Error(), "panic") {
		t.Fatalf("got %v", err)
	}
}
