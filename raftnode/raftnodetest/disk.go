package raftnodetest

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// disk is a host's in-memory disk. It tracks which data has been synced.
type disk struct {
	files  *vfs.MemFS
	frozen atomic.Bool
	// stall, if set, is what every sync waits for.
	stall atomic.Pointer[chan struct{}]
	// See SlowDisk and FailDisk.
	delay atomic.Int64
	fault atomic.Pointer[func(path string) error]
}

func newDisk() *disk { return &disk{files: vfs.NewCrashableMem()} }

var errEnded = errors.New("the test has ended this node's process")

// defaultKeep keeps the Raft log short, so that ordinary tests exercise snapshots.
const defaultKeep = 100

// mount returns the Env for a node that is about to start on this disk, and lets writes succeed
// again after a freeze. Keep is how many log entries the node retains, or zero for the default.
func (d *disk) mount(keep int) env.Env {
	d.frozen.Store(false)
	return env.Env{
		FS:        errorfs.Wrap(d.files, errorfs.InjectorFunc(d.inject)),
		Retention: core.Retention{Entries: cmp.Or(keep, defaultKeep), Bytes: 1 << 20, MaxBytes: 64 << 20},
	}
}

// slowDown delays a write to the log. A delay inside the file system would hold one of pebble's
// mutexes, and fake time does not advance while a goroutine waits for a mutex.
func (d *disk) slowDown(write trace.Writing) {
	if delay := time.Duration(d.delay.Load()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-write.Stopping:
		}
	}
}

func (d *disk) inject(op errorfs.Op) error {
	if stall := d.stall.Load(); stall != nil && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
		<-*stall
	}
	if d.frozen.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
		return errEnded
	}
	if fault := d.fault.Load(); fault != nil && *fault != nil {
		return (*fault)(op.Path)
	}
	return nil
}

// freeze makes every later write fail. A simulated crash has to close the node, and this
// keeps the node from saving or acknowledging anything while it closes.
func (d *disk) freeze() { d.frozen.Store(true) }

// synced returns a new disk that holds what would survive a loss of power.
func (d *disk) synced() *disk { return &disk{files: d.files.CrashClone(vfs.CrashCloneCfg{})} }
