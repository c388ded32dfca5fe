package kvsvc

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

// checkConditions rejects a command whose conditions do not hold. For one that has
// none it reads nothing. The fence comes first, since a conflict invites a retry.
func (s *Service) checkConditions(tx *rsm.Tx, c *wire.KVCommand) error {
	if fence := c.GetFence(); fence != nil {
		revision, err := s.revisionOf(tx, fence.GetKey())
		if err != nil {
			return err
		}
		if revision != fence.GetToken() {
			return rsm.Rejectf(kv.ErrFenced, "the fencing token %d is out of date: its lock, %s, is no longer held",
				fence.GetToken(), kvproto.Quote(string(fence.GetKey())))
		}
	}
	if c.IfRevision == nil {
		return nil
	}
	revision, err := s.revisionOf(tx, c.GetKey())
	switch want := c.GetIfRevision(); {
	case err != nil || revision == want:
		return err
	case want == 0:
		return rsm.Rejectf(kv.ErrConflict, "the key exists already, at revision %d", revision)
	case revision == 0:
		return rsm.Reject(rsm.Mark(rsm.Errorf(kv.ErrConflict, "the key was expected at revision %d, and is absent", want), kv.ErrNotFound))
	default:
		return rsm.Rejectf(kv.ErrConflict, "the key is at revision %d, not %d: read it again", revision, want)
	}
}

// revisionOf returns zero for a key that is absent.
func (s *Service) revisionOf(tx *rsm.Tx, key []byte) (uint64, error) {
	stored, _ := tx.Get(s.stateKey(recordSpace, key))
	record, err := decodeRecord(key, stored)
	return record.GetRevision(), err
}
