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
// The first caller to use a key has its outcome stored under the plain key, and only
// later callers theirs under a scoped one. So an attempt that carries no guard, because
// its server had not seen the protocol raised, still finds the outcome of one that does.

// nodeOwner is the owner of the keys of every node's own calls.
const nodeOwner = "node"

// placeOutcome returns the key under which the outcome of c is or will be stored, and
// the owner to store with it. A remote command with no caller in its guard has no owner.
func placeOutcome(own *rsm.Tx, c *command, digest []byte) (key, owner []byte) {
	if owner = c.guard.GetCaller(); c.client == "" && own.Versions().GetProtocol() >= rsm.GuardProtocol {
		owner = []byte(nodeOwner)
	}
	if len(owner) == 0 {
		return c.key, nil
	}
	// The padding makes it longer than any key that a caller can send.
	scoped := slices.Concat(make([]byte, rsm.MaxIdempotencyKeyBytes), []byte{byte(len(owner))}, owner, c.key)
	if _, found := own.Get(outcomeKey(scoped)); found {
		return scoped, owner
	}
	// An outcome that does not decode is reported when it is read as the command's own.
	var first wire.Outcome
	if encoded, found := own.Get(outcomeKey(c.key)); found && proto.Unmarshal(encoded, &first) == nil && belongsToAnother(&first, owner, digest) {
		return scoped, owner
	}
	return c.key, owner
}

// belongsToAnother reports whether a stored outcome is that of some other caller. One
// with no owner may be of this caller's earlier attempt, if it is of the same command.
func belongsToAnother(stored *wire.Outcome, owner, digest []byte) bool {
	if len(stored.GetOwner()) > 0 {
		return !bytes.Equal(stored.GetOwner(), owner)
	}
	return string(owner) != nodeOwner && !bytes.Equal(stored.GetDigest(), digest)
}
