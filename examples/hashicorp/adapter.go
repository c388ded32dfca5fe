package main

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/quorate/quorate/raftnode"
)

// adapter runs an FSM of hashicorp/raft as a [raftnode.MemoryMachine]. To port a program, copy this file.
//
// A Log has only its Index, Type and Data. The node calls neither ApplyBatch nor StoreConfiguration.
type adapter struct {
	fsm raft.FSM
	// encode turns what the FSM's Apply returns into the proposer's result, since the proposer may be
	// another process. It returns a [raftnode.Rejection] if the FSM refused the command.
	encode func(response any) ([]byte, error)
}

func (a adapter) Apply(c raftnode.Command) ([]byte, error) {
	return a.encode(a.fsm.Apply(&raft.Log{Index: c.Position, Type: raft.LogCommand, Data: c.Data}))
}

func (a adapter) Restore(r io.Reader) error { return a.fsm.Restore(io.NopCloser(r)) }

func (a adapter) Snapshot() (raftnode.Snapshot, error) {
	s, err := a.fsm.Snapshot()
	return snapshot{s}, err
}

type snapshot struct{ raft.FSMSnapshot }

func (s snapshot) Persist(w io.Writer) error {
	to := &sink{Writer: w}
	if err := s.FSMSnapshot.Persist(to); err != nil || !to.cancelled {
		return err
	}
	return errors.New("the FSM cancelled its snapshot")
}

// sink is a [raft.SnapshotSink].
type sink struct {
	io.Writer
	cancelled bool
}

func (*sink) ID() string   { return "quorate" }
func (*sink) Close() error { return nil }

func (s *sink) Cancel() error {
	s.cancelled = true
	return nil
}
