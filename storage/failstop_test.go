package storage

import (
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestNoCrashFindsTheLogWithoutAWriteAheadLog(t *testing.T) {
	mem := vfs.NewCrashableMem()
	disk := newFailStopFS(mem, newStickyError("/"))
	create := func(name string) {
		f, err := disk.Create(name, vfs.WriteCategoryUnspecified)
		check(t, err)
		check(t, f.Close())
	}
	want := func(disk vfs.FS, name string) {
		t.Helper()
		if names, err := disk.List("/"); err != nil || !slices.Contains(names, name) {
			t.Fatalf("want %s among %v: %v", name, names, err)
		}
	}

	create("/999999.log")
	check(t, disk.Remove("/999999.log"))
	want(mem, "999999.log")

	create("/1000000.log")
	check(t, disk.Remove("/999999.log"))
	want(mem.CrashClone(vfs.CrashCloneCfg{}), "1000000.log")
	if found, err := exists(mem, "/999999.log"); found || err != nil {
		t.Fatalf("the old file was kept though a later one is there: %v", err)
	}
}
