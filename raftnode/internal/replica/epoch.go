package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

// Replay is called in place of Run, on a directory that was restored or recovered. It
// applies the whole log, committed or not. Raft does not run meanwhile, and so no change
// of configuration in the old log is acted on.
func (r *Replica) Replay(ctx context.Context) error {
	r.end(rsm.ErrClosed) // The applier has no loop to report to.
	return contain("begin a new epoch", func() error { return r.applier.replay(ctx) })
}

// BeginEpoch follows Replay, and takes one step that is in no log: the position jumps to
// floor or beyond, each [rsm.EpochBeginner] has its turn, and startOver sets the new
// configuration.
//
// The log then starts after that step, so whoever joins gets a snapshot, and never
// replays the old epoch. After a crash, it may all be done again.
func (r *Replica) BeginEpoch(ctx context.Context, floor uint64, service rsm.ServiceID, startOver func(*rsm.Tx) error) error {
	return contain("begin a new epoch", func() error { return r.applier.beginEpoch(ctx, floor, service, startOver) })
}

// replay applies every entry of the log that the state lacks.
func (a *applier) replay(ctx context.Context) error {
	last, err := a.r.log.LastIndex()
	for err == nil && a.applied.Index < last {
		var entries []*pb.Entry
		if entries, err = a.r.log.Entries(a.applied.Index+1, last+1, maxApplyingBytes); err != nil {
			return err
		}
		if err = a.do(ctx, applyJob{apply: &pb.Message{Entries: entries}}); err == nil {
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		return err
	}
	return a.commit(ctx)
}

func (a *applier) beginEpoch(ctx context.Context, floor uint64, service rsm.ServiceID, startOver func(*rsm.Tx) error) error {
	r := a.r
	index, term := a.applied.Index+1, max(a.applied.Term, r.log.HardState().GetTerm())+1
	// The rest of an entry that the state has only begun, and the log lacks, is lost.
	a.cursor.Position, a.cursor.Ahead = max(a.cursor.GetPosition()+1, floor), 0
	stamp := rsm.Stamp{Index: index, Position: a.cursor.GetPosition(), Time: rsm.Time(a.cursor.GetTime()), Proposer: r.config.Name}
	run := func(id rsm.ServiceID, step func(*rsm.Tx) error) error {
		if _, err := a.tx.Run(id, stamp, func(tx *rsm.Tx) ([]byte, error) { return nil, step(tx) }); err != nil {
			return fmt.Errorf("%v: %w", id, err)
		}
		return nil
	}
	for _, id := range r.order {
		if beginner, ok := r.config.Services[id].(rsm.EpochBeginner); ok {
			if err := run(id, beginner.BeginEpoch); err != nil {
				return err
			}
		}
	}
	if err := run(service, startOver); err != nil {
		return err
	}
	config, ok := a.tx.Reconfigured()
	if !ok {
		return errors.New("no configuration was set")
	}

	a.applied.Index, a.applied.Term, a.applied.Conf = index, term, toConfState(config)
	a.began = time.Now()
	if err := a.commit(ctx); err != nil {
		return err
	}
	return r.log.Reset(index, term, &pb.HardState{Term: &term, Commit: &index})
}
