package storage

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestDataSetAsideIsListedOnlyWhileItExists(t *testing.T) {
	disk := vfs.NewMem()
	s := open(t, disk)
	check(t, s.SetAside())
	check(t, s.SetAside())
	asides := s.Asides()
	check(t, disk.RemoveAll(asides[0].Path))
	s.ForgetDeletedAsides()
	if left := s.Asides(); len(left) != 1 || left[0] != asides[1] || s.Err() != nil {
		t.Errorf("of %v, %v is listed; %v", asides, left, s.Err())
	}
}
