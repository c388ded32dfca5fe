package apply

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Where an Authorize hook tells callers apart, each has idempotency keys of its own, so
// that none gets another's result or uses up another's key.
//
// The first caller to use a key has its outcome stored under the key itself. Only later callers
// have theirs stored under the key prefixed with their identity. The reason is that a retry may not
// name its caller: the name is in the command's guard, which a server leaves off until it has seen
// the cluster reach [rsm.GuardProtocol]. Such a retry still finds the first attempt's outcome.

// nodeOwner is recorded as the owner of an idempotency key that was used by a node's own program,
// rather than by a client. All nodes share it.
const nodeOwner = "node"

// placeOutcome returns the key under which the outcome of c is or will be stored, for
// deduplication. Owner identifies the caller, and is stored with the outcome. It is nil for a
// client's command whose guard names no caller.
func placeOutcome(own *rsm.Tx, c *command, digest []byte) (key, owner []byte) {
	if owner = c.guard.GetCaller(); c.client == "" && own.Versions().GetProtocol() >= rsm.GuardProtocol {
		owner = []byte(nodeOwner)
	}
	if len(owner) == 0 {
		return c.key, nil
	}
	// The padding makes the scoped key longer than any that a caller can send, so the two cannot
	// collide.
	scoped := slices.Concat(make([]byte, rsm.MaxIdempotencyKeyBytes), []byte{byte(len(owner))}, owner, c.key)
	if _, found := own.Get(outcomeKey(scoped)); found {
		return scoped, owner
	}
	// A decoding error is ignored here. Dedupe reads the same record next, and reports the error.
	var first wire.Outcome
	if encoded, found := own.Get(outcomeKey(c.key)); found && proto.Unmarshal(encoded, &first) == nil && belongsToAnother(&first, owner, digest) {
		return scoped, owner
	}
	return c.key, owner
}

// belongsToAnother reports whether a stored outcome belongs to a caller other than owner. An
// outcome with no recorded owner counts as this caller's if it is for the same command, since it
// may be from an earlier attempt. It also does if the caller is a node.
func belongsToAnother(stored *wire.Outcome, owner, digest []byte) bool {
	if len(stored.GetOwner()) > 0 {
		return !bytes.Equal(stored.GetOwner(), owner)
	}
	return string(owner) != nodeOwner && !bytes.Equal(stored.GetDigest(), digest)
}
