package apply

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// Replay applies every entry of the log that the state lacks, committed or not. It is for a
// directory that was restored or recovered, before Raft runs on it.
func (a *Applier) Replay(log core.Log) error {
	last, err := log.LastIndex()
	for err == nil && a.applied.Index < last {
		var entries []*pb.Entry
		if entries, err = log.Entries(a.applied.Index+1, last+1, core.MaxApplyingBytes); err == nil {
			err = a.applyEntries(entries)
		}
	}
	if err != nil {
		return err
	}
	return a.Flush()
}

// Epoch has the parameters of the transaction that begins a new epoch. That transaction is applied
// directly to the state, and has no entry in the Raft log.
type Epoch struct {
	// MinPosition is above every position that the old epoch can have reached.
	MinPosition uint64
	// Proposer is the name of this node.
	Proposer string
	// StartOver runs as a command of Service, and must set Raft's configuration for the new epoch.
	Service   rsm.ServiceID
	StartOver func(*rsm.Tx) error
}

// BeginEpoch commits the first transaction of a new epoch, and must be called after Replay. It
// raises the position, runs each [rsm.EpochBeginner], and then runs epoch.StartOver. Term is the
// last Raft term that this node has seen.
//
// The caller then resets the log, to continue after the entry that is returned. So a node that
// joins gets a snapshot, and never replays the old epoch. After a crash it is safe to call Replay
// and BeginEpoch again.
func (a *Applier) BeginEpoch(epoch Epoch, term uint64) (first core.EntryID, err error) {
	first = core.EntryID{Index: a.applied.Index + 1, Term: max(a.applied.Term, term) + 1}
	if a.Outside != nil { // A database that was imported, or that outlasted a damaged log, is ahead.
		epoch.MinPosition = max(epoch.MinPosition, a.Outside.Position()+1)
		if err := a.Outside.BeginEpoch(a.cursor.GetPosition()); err != nil {
			return first, err
		}
	}
	// If the state has part of an entry that the log lacks, the rest of that entry is lost.
	a.cursor.Position, a.cursor.Ahead = max(a.cursor.GetPosition()+1, epoch.MinPosition), 0
	stamp := rsm.Stamp{Index: first.Index, Position: a.cursor.GetPosition(), Time: a.clock(), Proposer: epoch.Proposer}
	for _, id := range a.order {
		if beginner, ok := a.Services[id].(rsm.EpochBeginner); ok {
			if _, err := a.tx.Run(id, stamp, func(tx *rsm.Tx) ([]byte, error) { return nil, beginner.BeginEpoch(tx) }); err != nil {
				return first, fmt.Errorf("%v: %w", id, err)
			}
		}
	}
	a.applied.Index, a.applied.Term = first.Index, first.Term
	if a.applied.Conf, err = runUnlogged(a.tx, epoch.Service, stamp, epoch.StartOver); err != nil {
		return first, err
	}
	return first, a.commit()
}
