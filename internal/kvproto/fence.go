package kvproto

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// ValidateFence returns an error if there is a fence and it is malformed.
func ValidateFence(fence *wire.KVFence) error {
	if fence != nil && (fence.GetToken() == 0 || ValidateKey(fence.GetKey()) != nil) {
		return rsm.Errorf(rsm.ErrInvalid, "the fence needs a key of 1 byte to 4 KiB and a token: take it from the lock that is held")
	}
	return nil
}
