package storage

import (
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A newcomer waits for these syncs before it can ask for a seat.
func TestANewDirectoryTakesFewSyncs(t *testing.T) {
	var syncs atomic.Int64
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isSync(op) {
			syncs.Add(1)
		}
		return nil
	})))
	if got := syncs.Load(); got > 24 {
		t.Errorf("it took %d syncs", got)
	}
	if log, state := s.Log().db.FormatMajorVersion(), s.State().db.FormatMajorVersion(); log != pebbleFormat || state != pebbleFormat {
		t.Errorf("the log has format %v, and the state %v", log, state)
	}
}
