package rsm

import (
	"errors"

	"github.com/quorate/quorate/internal/wire"
)

// FenceChecker is the Service that has the keys which fences name.
type FenceChecker interface {
	// CheckFence returns a rejection unless the fence's key is at the revision of its token.
	CheckFence(tx *Tx, fence *wire.KVFence) error
}

// WithFence puts a fence in [Command.Guard].
func WithFence(key string, token uint64) ProposeOption {
	return func(c *Command) { c.Guard = &wire.Guard{Fence: &wire.KVFence{Key: []byte(key), Token: token}} }
}

// errFencedForGood marks the rejection of a command whose guard's fence can never hold again.
var errFencedForGood = errors.New("the fence can never hold again")

// checkFence returns a rejection if there is a fence and it does not hold.
func checkFence(tx *Tx, keys Service, fence *wire.KVFence) error {
	if fence == nil {
		return nil
	}
	checker, ok := keys.(FenceChecker)
	if !ok {
		return errors.New("the command has a fence, and this node has no service that checks one")
	}
	err := checker.CheckFence(tx.As(KV), fence)
	// A key gets no revision below the running command's position from now on. A token that is
	// still to come is a caller's mistake, and may yet become the key's revision.
	if IsRejection(err) && fence.GetToken() <= tx.Stamp().Position {
		return Mark(err, errFencedForGood)
	}
	return err
}

// LeavesKeyUnused reports whether a rejection is left out of the table of idempotency keys, so that
// the command can be sent again with another guard. For a fence, that lets the next holder of a lock
// send the command that its predecessor was refused. A delayed copy of the refused attempt is
// refused in the same way, so its caller is still right to take it as not applied.
func LeavesKeyUnused(rejection error) bool {
	return errors.Is(rejection, ErrGuardStale) || errors.Is(rejection, errFencedForGood)
}
