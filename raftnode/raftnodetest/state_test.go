package raftnodetest_test

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// holder stores each command as a key, and notes the references that come back.
type holder struct{ ended []string }

func (*holder) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	tx.Set(string(command), command)
	return fmt.Appendf(nil, "%d %v %s %d", tx.Position(), tx.Time(), tx.Caller(), tx.Version()), nil
}

func (h *holder) LeaseEnded(tx raftnode.Tx, _ lease.ID, ref string) error {
	tx.Set("past the limit, since this cannot be refused", make([]byte, 2<<20))
	tx.AfterCommit(func() { h.ended = append(h.ended, ref) })
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keys(entries iter.Seq2[string, []byte]) string {
	var all []string
	for key := range entries {
		all = append(all, key)
	}
	return strings.Join(all, " ")
}

func TestAStateStampsCommandsAsItIsTold(t *testing.T) {
	s := raftnodetest.NewState(t, &holder{})
	if result, err := s.Apply([]byte("k")); string(result) != "1 0s test 1" {
		t.Errorf("got %q, %v", result, err)
	}
	s.Advance(time.Minute)
	s.SetVersion(4)
	s.Caller = "app"
	if result, err := s.Apply([]byte("k")); string(result) != "3 1m0s app 4" {
		t.Errorf("got %q, %v", result, err)
	}
	must(t, s.Read(func(v raftnode.View) error {
		if v.Position() != 3 || v.Time() != time.Minute {
			t.Errorf("a view is at position %d and time %v", v.Position(), v.Time())
		}
		return nil
	}))
}

func TestATxScansItsOwnWritesInOrder(t *testing.T) {
	s := raftnodetest.NewState(t, &holder{})
	for _, key := range []string{"b/2", "a", "b/1", "\xff\xff", "c"} {
		_, err := s.Apply([]byte(key))
		must(t, err)
	}
	must(t, s.Update(func(tx raftnode.Tx) error {
		tx.Delete("b/1")
		tx.Set("b/3", nil)
		tx.Set("", nil)
		for want, got := range map[string]string{
			"b/2 b/3":               keys(tx.Scan("b/")),
			" a b/2 b/3 c \xff\xff": keys(tx.Scan("")),
			"\xff\xff":              keys(tx.Scan("\xff")),
			"a b/2":                 keys(tx.Range("a", "b/3")),
			"c \xff\xff":            keys(tx.Range("c", "")),
			"":                      keys(tx.Range("c", "a")),
		} {
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		return nil
	}))
}

func TestAMachineCannotChangeTheStateThroughASlice(t *testing.T) {
	s := raftnodetest.NewState(t, &holder{})
	must(t, s.Update(func(tx raftnode.Tx) error {
		value := []byte("v")
		tx.Set("k", value)
		clear(value)
		value, _ = tx.Get("k")
		clear(value)
		for _, value := range tx.Scan("k") {
			clear(value)
		}
		if value, _ = tx.Get("k"); string(value) != "v" {
			t.Errorf("the value became %q", value)
		}

		tx.Set("empty", nil)
		if value, found := tx.Get("empty"); value == nil || !found {
			t.Errorf("an empty value is %#v, %v in its own transaction, and would not be nil from a disk", value, found)
		}
		return nil
	}))
}

func TestAStateHandsReferencesBackWhenLeasesEnd(t *testing.T) {
	h := &holder{}
	s := raftnodetest.NewState(t, h)
	short, long := s.Grant(time.Second), s.Grant(time.Hour)
	must(t, s.Update(func(tx raftnode.Tx) error {
		err := errors.Join(tx.Attach(short, "y"), tx.Attach(short, "x"), tx.Attach(short, "x"), tx.Attach(long, "z"), tx.Attach(long, "gone"))
		tx.Detach(long, "gone")
		return err
	}))
	wantEnded := func(want ...string) {
		t.Helper()
		if !slices.Equal(h.ended, want) {
			t.Fatalf("%q came back, want %q", h.ended, want)
		}
	}
	s.Advance(999 * time.Millisecond)
	wantEnded()
	s.Advance(time.Millisecond)
	wantEnded("x", "y")
	s.Revoke(long)
	wantEnded("x", "y", "z")
	if err := s.Update(func(tx raftnode.Tx) error { return tx.Attach(short, "late") }); !errors.Is(err, lease.ErrNotFound) {
		t.Fatalf("attaching to an ended lease gave %v", err)
	}
}

func TestPastALimitACommandIsRejected(t *testing.T) {
	for code, apply := range map[string]applyFunc{
		"quorate/limit: a key": func(tx raftnode.Tx, _ []byte) ([]byte, error) {
			tx.Set(strings.Repeat("k", 4<<10+1), nil)
			return nil, nil
		},
		"quorate/limit: the result": func(raftnode.Tx, []byte) ([]byte, error) { return make([]byte, 1<<20+1), nil },
		"quorate/limit: the rejection": func(raftnode.Tx, []byte) ([]byte, error) {
			return nil, raftnode.Reject("long", "%s", make([]byte, 1<<20+1))
		},
		"quorate/lease: the machine cannot attach": func(tx raftnode.Tx, _ []byte) ([]byte, error) { return nil, tx.Attach(1, "ref") },
	} {
		_, err := raftnodetest.NewState(t, apply).Apply(nil)
		if r, ok := errors.AsType[*raftnode.Rejection](err); !ok || !strings.HasPrefix(r.Code+": "+r.Message, code) {
			t.Errorf("got %.100v, want %s", err, code)
		}
	}
}
