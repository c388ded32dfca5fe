package storage

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
)

func TestViewsShareAnIteratorOnlyUntilTheStateChanges(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := open(t, vfs.NewMem()).State()
		view := func() *View {
			v, err := s.View()
			check(t, err)
			return v
		}
		read := func(want string) *guardedIter {
			t.Helper()
			v := view()
			defer v.Close()
			expectContents(t, v, map[string]string{"k": want})
			return v.iter.Load()
		}
		check(t, commit(s, at(1, 1), map[string]string{"k": "first"}))
		if a, b := read("first"), read("first"); a != b {
			t.Error("the iterator was not reused")
		}

		// One iterator is idle during the commit, and one is in use.
		early := view()
		read("first")
		check(t, commit(s, at(2, 1), map[string]string{"k": "second"}))
		early.Close()
		early.Close()
		read("second")
		if _, _, err := early.Get([]byte("k")); !errors.Is(err, rsm.ErrClosed) {
			t.Errorf("a closed View gave %v", err)
		}

		other := open(t, vfs.NewMem()).State()
		check(t, commit(other, at(3, 1), map[string]string{"k": "installed"}))
		snapshot, err := other.Snapshot()
		check(t, err)
		defer snapshot.Close()
		var stream bytes.Buffer
		check(t, second(snapshot.WriteTo(&stream)))
		staged, err := s.Stage(&stream)
		check(t, err)
		read("second")
		check(t, s.Install(staged))
		read("installed")

		added, err := s.Prepare(func(visit func(key, value []byte) bool) error { visit([]byte("k"), []byte("added")); return nil })
		check(t, err)
		check(t, added.Add())
		read("added")

		check(t, s.idle.change(func() error {
			if a, b := read("added"), read("added"); a == b {
				t.Error("an iterator was reused during a change")
			}
			return nil
		}))
		read("added")

		time.Sleep(maxIdleTime)
		if synctest.Wait(); s.db.Metrics().TableIters != 0 || len(s.guard.tracked) != 0 {
			t.Error("an idle state keeps an iterator open")
		}
	})
}
