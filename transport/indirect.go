package transport

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// This file asks the Authorize hook about what a command affects or reveals indirectly, such as the
// keys on a lease that it revokes. Without a hook, a role allows every key, so there is nothing to
// ask.

const (
	// callerBytes is the length of the hash that identifies a caller in the Raft log.
	callerBytes = 16
	// maxHolderBytes bounds the encoded size of the wire.ObserverHolder that a client may attach to
	// a command. It is more than the longest observer name needs.
	maxHolderBytes = 4 << 10
)

// callerHash identifies a caller by its certificate's subject and name, which stay the same when
// the certificate is renewed. All callers without certificates have the same hash.
func callerHash(caller auth.Identity) []byte {
	var subject []byte
	if caller.Certificate != nil {
		subject = caller.Certificate.RawSubject
	}
	sum := sha256.Sum256(slices.Concat(subject, []byte(caller.Name)))
	return sum[:callerBytes]
}

// ask returns the Authorize hook's answer about one action on one key.
func (a authorizer) ask(ctx context.Context, action auth.Action, key string) error {
	return a.Authorize(ctx, auth.Request{Caller: connOf(ctx).caller, Action: action, Key: key})
}

// require returns an error unless the Authorize hook allows the action on key. ReadKey is also
// allowed if ReadPrefix is. The error must not reveal the key, so it describes the key with
// relation, such as "that its fence names". The key itself and the hook's reason, which may quote
// it, go only to the node's logger.
func (a authorizer) require(ctx context.Context, action auth.Action, key, relation string) error {
	refusal := a.ask(ctx, action, key)
	if refusal == nil || action == auth.ReadKey && a.ask(ctx, auth.ReadPrefix, key) == nil {
		return nil
	}
	denial := fmt.Sprintf("%v may not %s %s", connOf(ctx).caller, action, relation)
	a.refusals.note("a request was denied", connOf(ctx), fmt.Errorf("%s, %.128q: %w", denial, key, refusal))
	return rsm.Errorf(auth.ErrDenied, "%s", denial)
}

// prepare readies a client's command for authorization. It sets the callbacks that the node calls
// to authorize the command, and the guard that is checked when the command is applied. If holder is
// set, the command applies only while that process still holds its observer's name.
func (a authorizer) prepare(ctx context.Context, command *rsm.Command, holder *wire.ObserverHolder) error {
	body := command.Body
	command.Allow = func(in rsm.Inspection) error {
		if err := a.check(ctx, in.Access, body); err != nil || in.Reveals == nil || a.Authorize == nil {
			return err
		}
		return a.require(ctx, auth.ReadKey, string(in.Reveals), "that its fence names")
	}
	if holder != nil {
		if proto.Size(holder) > maxHolderBytes {
			return rsm.Errorf(rsm.ErrInvalid, "the command names an observer's process in more than %d bytes", maxHolderBytes)
		}
		command.Guard = &wire.Guard{Observer: holder}
	}
	if a.Authorize == nil {
		return nil
	}
	command.Guard = &wire.Guard{Caller: callerHash(connOf(ctx).caller), Observer: holder}
	command.Permit = func(r rsm.Reference) error {
		switch {
		case r.Service == rsm.KV && r.Read:
			return a.require(ctx, auth.ReadKey, r.Name, "that is in the range")
		case r.Service == rsm.KV:
			return a.require(ctx, auth.WriteKey, r.Name, "that is on the lease, or in the range")
		case r.Service == rsm.Membership:
			return a.require(ctx, auth.Observe, r.Name, "that the request would affect")
		}
		return a.require(ctx, auth.Propose, "", "to the machine, which has a reference on the lease")
	}
	return nil
}
