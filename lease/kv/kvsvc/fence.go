package kvsvc

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

var _ rsm.FenceChecker = (*Service)(nil)

// CheckFence implements [rsm.FenceChecker]. A nil fence holds.
func (s *Service) CheckFence(tx *rsm.Tx, fence *wire.KVFence) error {
	if fence != nil && s.revisionOf(tx, fence.GetKey()) != fence.GetToken() {
		return rsm.Rejectf(kv.ErrFenced, "the fencing token %d is out of date: its lock, %s, is no longer held",
			fence.GetToken(), kvproto.Quote(string(fence.GetKey())))
	}
	return nil
}
