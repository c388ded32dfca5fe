package kvsvc

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// Apply runs a committed command.
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	c := &s.command
	if err := decodeCommand(command, c); err != nil {
		return nil, err
	}
	if err := kvproto.ValidateCommand(c); err != nil {
		return nil, rsm.Reject(err)
	}
	if err := s.checkConditions(tx, c); err != nil {
		return nil, err
	}
	key := c.GetKey()
	from := s.leaseOf(tx, key)
	var stored []byte
	if c.GetKind() == wire.KVCommand_KIND_PUT {
		s.record.Revision, s.record.Lease, s.record.Value = tx.Stamp().Position, c.GetLease(), c.GetValue()
		stored = rsm.Encode(&s.record)
		tx.Set(s.stateKey(recordSpace, key), stored)
	} else if _, found := tx.Get(s.stateKey(recordSpace, key)); found {
		tx.Delete(s.stateKey(recordSpace, key))
	} else {
		return nil, rsm.Reject(kv.ErrNotFound)
	}
	if err := s.relink(tx, key, from, lease.ID(c.GetLease())); err != nil {
		return nil, err
	}
	s.addChange(tx, change{key: key, record: stored})
	return s.writeRevision(tx), nil
}

// checkConditions rejects a command whose conditions do not hold. For a command that has none it
// reads nothing. It checks the fencing token before the revision, because a caller retries after
// ErrConflict, and one that has lost its lock should not.
func (s *Service) checkConditions(tx *rsm.Tx, c *wire.KVCommand) error {
	if err := s.CheckFence(tx, c.GetFence()); err != nil {
		return err
	}
	if c.IfRevision == nil {
		return nil
	}
	switch revision, want := s.revisionOf(tx, c.GetKey()), c.GetIfRevision(); {
	case revision == want:
		return nil
	case want == 0:
		return rsm.Rejectf(kv.ErrConflict, "the key exists already, at revision %d", revision)
	case revision == 0:
		return rsm.Reject(rsm.Mark(rsm.Errorf(kv.ErrConflict, "the key was expected at revision %d, and is absent", want), kv.ErrNotFound))
	default:
		return rsm.Rejectf(kv.ErrConflict, "the key is at revision %d, not %d: read it again", revision, want)
	}
}

// revisionOf returns the revision of key, or zero if key is absent.
func (s *Service) revisionOf(tx *rsm.Tx, key []byte) uint64 {
	stored, _ := tx.Get(s.stateKey(recordSpace, key))
	return decodeRecord(&tx.View, key, stored).GetRevision()
}

// addChange records a change of the running command for the watchers. It keeps c's slices without
// copying them.
func (s *Service) addChange(tx *rsm.Tx, c change) {
	c.revision = tx.Stamp().Position
	s.changes = append(s.changes, c)
	tx.OnUndo(s.undo)
}

// writeRevision stores the running command's position as the latest revision. A listing reports
// that revision, and after a restart it tells whether a watcher has missed changes. The stored
// bytes are also the command's result.
func (s *Service) writeRevision(tx *rsm.Tx) []byte {
	s.result.Revision = tx.Stamp().Position
	result := rsm.Encode(&s.result)
	tx.Set(s.stateKey(revisionSpace, nil), result)
	return result
}

// leaseEnded deletes a key that was attached to a lease.
func (s *Service) leaseEnded(tx *rsm.Tx, id lease.ID, key []byte) error {
	key = tx.DeleteAndCopy(s.stateKey(recordSpace, key))[1:]
	if n := len(s.changes); n == 0 || s.changes[n-1].revision != tx.Stamp().Position {
		s.writeRevision(tx)
	}
	s.addChange(tx, change{key: key, endedLease: id})
	s.writeLink(tx, key, id, 0)
	return nil
}

// stateKey returns key with the prefix byte space in front, as it is stored in the state. The
// result is valid only until the next call.
func (s *Service) stateKey(space byte, key []byte) []byte {
	s.key = append(append(s.key[:0], space), key...)
	return s.key
}
