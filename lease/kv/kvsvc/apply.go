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
	if err := s.checkLeaseGuard(tx, lease.ID(c.GetLease())); err != nil {
		return nil, err
	}
	err := s.checkConditions(tx, c)
	if err != nil {
		return nil, err
	}
	switch key := c.GetKey(); c.GetKind() {
	case wire.KVCommand_KIND_TXN:
		return s.applyTxn(tx, c.GetTxn())
	case wire.KVCommand_KIND_TRIM:
		return nil, s.applyTrim(tx, c.GetTrim())
	case wire.KVCommand_KIND_PUT:
		err = s.put(tx, key, s.read(tx, key), c.GetValue(), lease.ID(c.GetLease()), false)
	default:
		previous := s.read(tx, key)
		if previous == nil {
			return nil, rsm.Reject(kv.ErrNotFound)
		}
		err = s.delete(tx, key, previous)
	}
	if err != nil {
		return nil, err
	}
	s.result.Revision = tx.Stamp().Position
	return rsm.Encode(&s.result), nil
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
	return decodeRecord(&tx.View, key, s.read(tx, key)).GetRevision()
}

// read returns the encoded record of key, or nil.
func (s *Service) read(tx *rsm.Tx, key []byte) []byte {
	stored, _ := tx.Get(s.stateKey(recordSpace, key))
	return stored
}

// put replaces previous, the encoded record of key, if any. It keeps key and previous. Etcd is as in
// [wire.KVTxn].
func (s *Service) put(tx *rsm.Tx, key, previous, value []byte, id lease.ID, etcd bool) error {
	s.beginChange(tx)
	old, next := decodeInto(&s.old, &tx.View, key, previous), &s.next
	next.Revision, next.Lease, next.Value = tx.Stamp().Position, uint64(id), value
	next.LeaseAlias = s.leases.Alias(tx, id)
	next.Created, next.Rewrites, next.Skips = 0, 0, next.GetSkips()[:0]
	if previous != nil && s.head.GetHasHistory() {
		succeed(next, old)
	}
	stored := rsm.Encode(next)
	tx.Set(s.stateKey(recordSpace, key), stored)
	s.addChange(change{key: key, record: stored, previous: previous})
	return s.reattach(tx, key, lease.ID(old.GetLease()), id, etcd)
}

// delete removes previous, the encoded record of key. It keeps key and previous.
func (s *Service) delete(tx *rsm.Tx, key, previous []byte) error {
	s.beginChange(tx)
	tx.Delete(s.stateKey(recordSpace, key))
	s.addChange(change{key: key, previous: previous})
	return s.reattach(tx, key, lease.ID(decodeInto(&s.old, &tx.View, key, previous).GetLease()), 0, false)
}

// reattach detaches key from one lease and attaches it to another. Either may be zero.
func (s *Service) reattach(tx *rsm.Tx, key []byte, from, to lease.ID, etcd bool) error {
	// Attach is called even if the key keeps its lease, because it checks that the lease is live.
	if to != 0 {
		attach := s.leases.Attach
		if etcd {
			attach = s.leases.AttachForEtcd
		}
		if err := attach(tx, to, key); err != nil {
			return err
		}
	}
	if from == to {
		return nil
	}
	s.writeLink(tx, key, from, to)
	if from == 0 {
		return nil
	}
	return s.leases.Detach(tx, from, key)
}

// leaseEnded deletes a key that was attached to a lease.
func (s *Service) leaseEnded(tx *rsm.Tx, id lease.ID, key []byte) error {
	s.beginChange(tx)
	var previous []byte
	if s.running.weight <= maxCommandWeight { // Past that, the history will not keep it.
		previous = s.read(tx, key)
	}
	key = tx.DeleteAndCopy(s.stateKey(recordSpace, key))[1:]
	s.addChange(change{key: key, previous: previous, endedLease: id})
	s.writeLink(tx, key, id, 0)
	return nil
}

// stateKey returns key with the prefix byte space in front, as it is stored in the state. The
// result is valid only until the next call.
func (s *Service) stateKey(space byte, key []byte) []byte {
	s.key = append(append(s.key[:0], space), key...)
	return s.key
}
