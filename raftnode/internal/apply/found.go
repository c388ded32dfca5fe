package apply

import (
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/storage"
)

// Found writes the initial state of a new cluster on one of its founders. The write function must
// set Raft's configuration, and must have the same effects on every founder. The caller then resets
// the log, to continue after the entry that is returned.
//
// The state is at index 1 of term 1. So a node that joins later starts from a snapshot, and never
// replays a log that lacks the founding.
func Found(state State, service rsm.ServiceID, write func(*rsm.Tx) error) (core.EntryID, error) {
	tx := rsm.Begin(state)
	config, err := runUnlogged(tx, service, rsm.Stamp{Index: 1}, write)
	if err != nil {
		return core.EntryID{}, err
	}
	return core.EntryID{Index: 1, Term: 1}, state.Commit(tx, storage.Applied{Index: 1, Term: 1, Conf: config})
}

// runUnlogged runs step in tx as if it were a command of the service, although it has no entry in
// the Raft log. The step must set Raft's configuration, which is returned.
func runUnlogged(tx *rsm.Transaction, service rsm.ServiceID, stamp rsm.Stamp, step func(*rsm.Tx) error) (*pb.ConfState, error) {
	if _, err := tx.Run(service, stamp, func(tx *rsm.Tx) ([]byte, error) { return nil, step(tx) }); err != nil {
		return nil, fmt.Errorf("%v: %w", service, err)
	}
	config, ok := tx.Reconfigured()
	if !ok {
		return nil, errors.New("no configuration was set")
	}
	return raftconf.ToConfState(config), nil
}
