package storage

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
)

func TestScanKeepsToItsBoundsAndHidesReservedKeys(t *testing.T) {
	s := open(t, vfs.NewMem()).State()
	check(t, commit(s, at(1, 1), map[string]string{"a": "1", "b": "2", "c": "3", "\xff": "4"}))
	view, err := s.View()
	check(t, err)
	defer view.Close()
	for _, r := range []rsm.Reader{s, view} {
		for _, c := range []struct {
			lower, upper []byte
			want         string
		}{
			{nil, nil, "123"}, // The visitor stops at three.
			{[]byte("b"), nil, "234"},
			{[]byte{0}, []byte("c"), "12"},
			{[]byte("c"), []byte("a"), ""},
			{nil, []byte{}, ""},
		} {
			var got []byte
			check(t, r.Scan(c.lower, c.upper, func(key, _ []byte) bool {
				value, _, _ := r.Get(key)
				got = append(got, value...)
				return len(got) < 3
			}))
			if string(got) != c.want {
				t.Errorf("%T in [%q, %q): got %q, want %q", r, c.lower, c.upper, got, c.want)
			}
		}
		for _, key := range []string{appliedKey, "", "aa", "0"} {
			if value, found, err := r.Get([]byte(key)); found || err != nil {
				t.Errorf("%T: Get(%q) = %q, %v", r, key, value, err)
			}
		}
	}
}

func TestViewIgnoresWhatComesLater(t *testing.T) {
	s, then := open(t, vfs.NewMem()).State(), map[string]string{"a": "1", "b": "1"}
	check(t, commit(s, at(1, 1), then))
	view, err := s.View()
	check(t, err)
	check(t, commit(s, at(2, 1), map[string]string{"a": "", "b": "2", "c": "2"}))
	check(t, s.Flush())
	expectContents(t, s, map[string]string{"b": "2", "c": "2"})
	check(t, install(s, stream(at(3, 1), nil)))
	expectContents(t, view, then)
	view.Close()
	view.Close()
	if _, err := contents(view); !errors.Is(err, rsm.ErrClosed) {
		t.Errorf("a closed view gave %v", err)
	}
}

func TestBadWritesChangeNothing(t *testing.T) {
	store := open(t, vfs.NewMem())
	s := store.State()
	check(t, commit(s, at(5, 1), map[string]string{"a": "1"}))
	b := s.NewBatch()
	refused := map[string]error{
		"reserved key": b.Set([]byte(appliedKey), nil),
		"empty key":    b.Delete(nil),
		"too large":    b.Set([]byte("a"), make([]byte, maxRecordSize)),
		"going back":   commit(s, at(4, 1), map[string]string{"a": "2"}),
		"old snapshot": install(s, stream(at(4, 1), nil)),
	}
	b.Discard()
	refused["ended batch"] = b.Commit(at(6, 1))
	for name, err := range refused {
		if err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if expectContents(t, s, map[string]string{"a": "1"}); s.Applied().Index != 5 || store.Err() != nil {
		t.Errorf("applied %+v, %v", s.Applied(), store.Err())
	}
}

func TestAppliedKeepsItsOwnConfiguration(t *testing.T) {
	s, a := open(t, vfs.NewMem()).State(), at(2, 1)
	check(t, commit(s, a, nil))
	clear(a.Conf.GetVoters())
	if got := s.Applied().Conf.GetVoters(); !slices.Equal(got, []uint64{1, 2}) {
		t.Errorf("voters %v", got)
	}
	if check(t, commit(s, Applied{Index: 3, Term: 1}, nil)); s.Applied().Conf == nil {
		t.Error("the configuration is nil")
	}
}

func TestCloseWaitsForNoCallerAndLaterCallsFail(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		mem := vfs.NewMem()
		store := open(t, mem)
		log, s := store.Log(), store.State()
		keys := map[string]string{"a": string(make([]byte, 2*maxChunkSize)), "b": "2"}
		check(t, commit(s, at(1, 1), keys))
		view, err := s.View()
		check(t, err)
		snap, err := s.Snapshot()
		check(t, err)
		whole := stream(at(2, 1), keys)
		staged, err := s.Stage(bytes.NewReader(whole))
		check(t, err)

		// A visitor, a receiver and a sender are all stuck when Close comes.
		resume, stuck := make(chan struct{}), make(chan error)
		wait := hook(func() { <-resume })
		go func() { stuck <- s.Scan(nil, nil, func(_, _ []byte) bool { wait(); return true }) }()
		go func() { stuck <- second(snap.WriteTo(wait)) }()
		go func() {
			cut := len(whole) - 20
			stuck <- second(s.Stage(io.MultiReader(bytes.NewReader(whole[:cut]), wait, bytes.NewReader(whole[cut:]))))
		}()
		synctest.Wait()
		check(t, errors.Join(store.Close(), store.Close()))
		expectNothingStaged(t, mem)
		close(resume)

		_, _, getErr := s.Get([]byte("a"))
		_, _, viewErr := view.Get([]byte("a"))
		for i, err := range []error{
			<-stuck, <-stuck, <-stuck, getErr, viewErr, second(contents(s)), second(contents(view)),
			second(log.FirstIndex()), second(log.LastIndex()), second(log.Term(0)), second(log.Entries(1, 1, 0)),
			log.Append(hard(1, 1, 0), nil), log.Reset(1, 1, nil), commit(s, at(2, 1), keys), s.Flush(),
			second(s.View()), second(s.Snapshot()), second(s.Stage(bytes.NewReader(whole))), s.Install(staged),
			store.Truncate(t.Context(), 1), seat(store, 1), store.SetAside(), store.PurgeAsides(),
		} {
			if !errors.Is(err, rsm.ErrClosed) {
				t.Errorf("call %d gave %v", i, err)
			}
		}
		view.Close()
		snap.Close()
		staged.Discard()
		expectContents(t, open(t, mem).State(), keys)
	})
}

func second[T any](_ T, err error) error { return err }

// hook is an empty reader and a discarding writer, which calls the function on each Read or
// Write.
type hook func()

func (h hook) Read([]byte) (int, error)    { h(); return 0, io.EOF }
func (h hook) Write(p []byte) (int, error) { h(); return len(p), nil }
