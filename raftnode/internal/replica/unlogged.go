package replica

import (
	"cmp"
	"context"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/storage"
)

// This file writes the two states that are not produced by applying log entries: the initial state
// of a new cluster, and that of a new epoch.

// Found writes a founder's first state, unless the store has a state already. See [apply.Found].
func Found(s *storage.Store, service rsm.ServiceID, write func(*rsm.Tx) error) error {
	if s.State().Applied().Index > 0 {
		return nil
	}
	first, err := apply.Found(state{s.State()}, service, write)
	if err != nil {
		return err
	}
	return startLogAfter(s, first)
}

// BeginEpoch finishes a restore or a recovery, with Raft not running. It applies the whole log, and
// then calls await, which returns once the epoch may begin. See [apply.Applier.BeginEpoch].
func BeginEpoch(ctx context.Context, config Config, await func() (apply.Epoch, error)) error {
	var applier *apply.Applier
	log := config.Store.Log()
	err := contain("begin a new epoch", func() (err error) {
		if applier, err = apply.New(applierConfig(config, 0, func(core.Event) {}, func() bool { return ctx.Err() != nil })); err != nil {
			return err
		}
		return applier.Replay(log)
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	epoch, err := await()
	if err != nil {
		return err
	}
	return contain("begin a new epoch", func() error {
		first, err := applier.BeginEpoch(epoch, log.HardState().GetTerm())
		if err != nil {
			return err
		}
		return startLogAfter(config.Store, first)
	})
}

// startLogAfter syncs the state, whose last entry is given, and empties the log.
func startLogAfter(s *storage.Store, last core.EntryID) error {
	if err := s.State().Flush(); err != nil {
		return err
	}
	return s.Log().Reset(last.Index, last.Term, &pb.HardState{Term: &last.Term, Commit: &last.Index})
}
