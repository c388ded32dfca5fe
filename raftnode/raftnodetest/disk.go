package raftnodetest

import (
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// disk is a host's disk, which knows what has been synced.
type disk struct {
	files  *vfs.MemFS
	frozen atomic.Bool
	// stall, if set, is what every sync waits for.
	stall atomic.Pointer[chan struct{}]
}

func newDisk() *disk { return &disk{files: vfs.NewCrashableMem()} }

var errEnded = errors.New("the test has ended this node's process")

// mount returns the disk as a process that is about to start sees it.
func (d *disk) mount() vfs.FS {
	d.frozen.Store(false)
	return errorfs.Wrap(d.files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if stall := d.stall.Load(); stall != nil && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			<-*stall
		}
		if d.frozen.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			return errEnded
		}
		return nil
	}))
}

// freeze fails every write from now on, so that closing the node, which a real
// crash would not do, can neither save anything nor acknowledge it.
func (d *disk) freeze() { d.frozen.Store(true) }

// synced returns a new disk that holds what would survive a loss of power.
func (d *disk) synced() *disk { return &disk{files: d.files.CrashClone(vfs.CrashCloneCfg{})} }
