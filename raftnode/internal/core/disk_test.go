package core_test

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/storage"
)

// modelLog is a [core.Log] in memory. Whatever it holds is synced.
type modelLog struct {
	before  core.EntryID // The entry before the first.
	entries []*pb.Entry
	hard    *pb.HardState
}

func (l *modelLog) FirstIndex() (uint64, error) { return l.before.Index + 1, nil }
func (l *modelLog) LastIndex() (uint64, error)  { return l.last(), nil }
func (l *modelLog) HardState() *pb.HardState    { return l.hard }
func (l *modelLog) last() uint64                { return l.before.Index + uint64(len(l.entries)) }

func (l *modelLog) Term(index uint64) (uint64, error) {
	switch {
	case index < l.before.Index:
		return 0, raft.ErrCompacted
	case index > l.last():
		return 0, raft.ErrUnavailable
	case index == l.before.Index:
		return l.before.Term, nil
	}
	return l.entries[index-l.before.Index-1].GetTerm(), nil
}

func (l *modelLog) Entries(lo, hi, _ uint64) ([]*pb.Entry, error) {
	if lo <= l.before.Index {
		return nil, raft.ErrCompacted
	}
	return slices.Clone(l.entries[lo-l.before.Index-1 : hi-l.before.Index-1]), nil
}

func (l *modelLog) Tail(entries int, _ int64) uint64 {
	return l.last() + 1 - uint64(min(entries, len(l.entries)))
}

func (l *modelLog) write(w *core.Write) {
	if l.hard = w.HardState; w.Reset != nil {
		l.before, l.entries = *w.Reset, nil
	}
	if len(w.Entries) > 0 {
		l.entries = append(l.entries[:w.Entries[0].GetIndex()-l.before.Index-1], w.Entries...)
	}
}

func (l *modelLog) truncate(index uint64) {
	if term, err := l.Term(index); err == nil {
		l.before, l.entries = core.EntryID{Index: index, Term: term}, l.entries[index-l.before.Index:]
	}
}

// recover makes the log agree with the state after a crash, as package storage does.
func (l *modelLog) recover(applied storage.Applied) {
	if term, err := l.Term(applied.Index); err != nil || term != applied.Term {
		l.before, l.entries = core.EntryID{Index: applied.Index, Term: applied.Term}, nil
	}
	hard := &pb.HardState{Term: l.hard.Term, Vote: l.hard.Vote, Commit: new(max(min(l.hard.GetCommit(), l.last()), applied.Index))}
	if applied.Term > hard.GetTerm() {
		hard.Term, hard.Vote = new(applied.Term), nil
	}
	l.hard = hard
}

// modelState is an [apply.State] in memory.
type modelState struct {
	rsmtest.State
	applied storage.Applied
}

func (s *modelState) Applied() storage.Applied { return s.applied }

func (s *modelState) Commit(tx *rsm.Transaction, applied storage.Applied) error {
	s.applied = applied
	return tx.Flush(s)
}

func (s *modelState) clone() modelState {
	c := modelState{applied: s.applied}
	_ = s.Scan(nil, []byte{0xff}, func(key, value []byte) bool { return c.Set(key, value) == nil })
	return c
}

// count returns how often a command has been applied.
func (s *modelState) count(command string) int {
	value, _ := rsm.NewView(s, tallyID, 0).Get([]byte(command))
	return len(value)
}

// tally is a service that counts how often each command is applied.
type tally struct{ rsm.Service }

const tallyID = rsm.KV

func (tally) Load(*rsm.View) error { return nil }

func (tally) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	value, _ := tx.Get(command)
	tx.Set(command, append(value, 1))
	return nil, nil
}

// Lead keeps the clock going, so that the runs have empty entries too.
func (t tally) Lead(rsm.Leadership) []rsm.Task { return []rsm.Task{t} }

func (tally) Step(rsm.Moment, rsm.TaskEvent) (rsm.TaskEffects, error) {
	return rsm.TaskEffects{ClockDue: rsm.Never}, nil
}

// installer is a [core.Snapshot].
type installer func()

func (install installer) Install() error { install(); return nil }
