package replica

import (
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// Found writes a founder's first state, unless the store has a state already.
// Write must set the configuration, and do the same on every founder.
//
// The state stands at index 1 of term 1 and the log starts after it, so whoever
// joins later starts from a snapshot, and never replays a log that lacks the
// founding.
func Found(s *storage.Store, service rsm.ServiceID, write func(*rsm.Tx) error) error {
	if s.State().Applied().Index > 0 {
		return nil
	}
	tx := rsm.Begin(s.State())
	if _, err := tx.Run(service, rsm.Stamp{Index: 1}, func(tx *rsm.Tx) ([]byte, error) { return nil, write(tx) }); err != nil {
		return err
	}
	config, ok := tx.Reconfigured()
	if !ok {
		return errors.New("the founding set no configuration")
	}
	if err := store(s.State(), tx, storage.Applied{Index: 1, Term: 1, Conf: toConfState(config)}); err != nil {
		return err
	}
	if err := s.State().Flush(); err != nil {
		return err
	}
	return s.Log().Reset(1, 1, &pb.HardState{Term: new(uint64(1)), Commit: new(uint64(1))})
}
