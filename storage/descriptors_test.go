package storage

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestRunningOutOfDescriptorsIsNotBlamedOnTheDisk(t *testing.T) {
	mem := vfs.NewCrashableMem()
	s := open(t, mem)
	check(t, seat(s, 1))
	check(t, s.Log().Append(hard(1, 1, 1), entries(1, 3, 1, 10)))
	check(t, commit(s.State(), at(1, 1), map[string]string{"k": "v"}))
	check(t, s.Close())

	opens := []errorfs.OpKind{errorfs.OpCreate, errorfs.OpOpen, errorfs.OpOpenDir, errorfs.OpList, errorfs.OpLock}
	for allowed := int64(0); ; allowed++ {
		var used atomic.Int64
		disk := errorfs.Wrap(mem.CrashClone(vfs.CrashCloneCfg{}), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if slices.Contains(opens, op.Kind) && used.Add(1) > allowed {
				return &fs.PathError{Op: "open", Path: op.Path, Err: syscall.EMFILE}
			}
			return nil
		}))
		s, err := Open(testDir, Options{FS: disk, Memory: MinMemory})
		if err == nil {
			_ = s.Close()
			if allowed < 10 {
				t.Fatalf("the directory opened with only %d descriptors", allowed)
			}
			return
		}
		if text := err.Error(); errors.Is(err, ErrDamaged) || strings.Contains(text, "disk failed") || strings.Count(text, "ulimit -n") != 1 {
			t.Errorf("after %d files: %v", allowed, err)
		}
	}
}
