package transport

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// This file asks the Authorize hook about what a request affects or reveals besides
// its own subject, which the interceptors have asked about already. Without a hook a
// role allows every key, so there is nothing to ask.

// callerBytes is the length of the hash that identifies a caller in the log.
const callerBytes = 16

// callerHash identifies a caller by what a renewed certificate keeps: its subject and
// name. Callers without certificates cannot be told apart.
func callerHash(caller auth.Identity) []byte {
	var subject []byte
	if caller.Certificate != nil {
		subject = caller.Certificate.RawSubject
	}
	sum := sha256.Sum256(slices.Concat(subject, []byte(caller.Name)))
	return sum[:callerBytes]
}

// ask returns nil if the hook allows any of the actions on key, and else its first refusal.
func (g guard) ask(ctx context.Context, key string, actions ...auth.Action) (refusal error) {
	for _, action := range actions {
		err := g.Authorize(ctx, auth.Request{Caller: callerOf(ctx), Action: action, Key: key})
		if err == nil {
			return nil
		}
		if refusal == nil {
			refusal = err
		}
	}
	return refusal
}

// require is ask for a request that fails if the hook refuses. Only the log gets the key
// and the hook's reason, which may quote the key.
func (g guard) require(ctx context.Context, because, key string, actions ...auth.Action) error {
	refusal := g.ask(ctx, key, actions...)
	if refusal == nil {
		return nil
	}
	denial := fmt.Sprintf("%v may not %s %s", callerOf(ctx), actions[0], because)
	g.note(ctx, fmt.Errorf("%s, %.128q: %w", denial, key, refusal))
	return rsm.Errorf(auth.ErrDenied, "%s", denial)
}

// requireRead allows a key that the caller could learn of by a get or by a listing.
func (g guard) requireRead(ctx context.Context, because string, key []byte) error {
	return g.require(ctx, because, string(key), auth.ReadKey, auth.ReadPrefix)
}

// prepare gives a command the functions with which the node has it authorized. Holder is the
// client's own condition.
func (g guard) prepare(ctx context.Context, command *rsm.Command, holder *wire.ObserverHolder) error {
	body := command.Body
	command.Allow = func(in rsm.Inspection) error {
		if !g.enabled() {
			return nil
		}
		if err := g.check(ctx, in.Access, body); err != nil || in.Reveals == nil || g.Authorize == nil {
			return err
		}
		return g.requireRead(ctx, "that its fence names", in.Reveals)
	}
	if holder != nil {
		if proto.Size(holder) > maxHolderBytes {
			return rsm.Errorf(rsm.ErrInvalid, "the command names an observer's process in more than %d bytes", maxHolderBytes)
		}
		command.Guard = &wire.Guard{Observer: holder}
	}
	if g.Authorize == nil {
		return nil
	}
	command.Guard = &wire.Guard{Caller: callerHash(callerOf(ctx)), Observer: holder}
	command.Permit = func(r rsm.Reference) error {
		switch r.Service {
		case rsm.KV:
			return g.require(ctx, "that is on the lease", r.Name, auth.WriteKey)
		case rsm.Membership:
			return g.require(ctx, "that the request would affect", r.Name, auth.Observe)
		default:
			return g.require(ctx, "to the machine, which has a reference on the lease", "", auth.Propose)
		}
	}
	return nil
}

// maxHolderBytes is more than the longest name's key needs.
const maxHolderBytes = 4 << 10

const underPrefix = "that is under the prefix"

var errUndecodable = errors.New("the answer cannot be authorized, because it does not decode")

// query runs a query, and keeps from its caller the keys that the hook refuses. A
// listing with such a key fails whole: without the key it would be a wrong answer, on
// which a lock could be granted twice.
func (g guard) query(ctx context.Context, host Host, query rsm.Query) ([]byte, error) {
	if g.Authorize == nil || query.Service != rsm.KV {
		return host.Query(ctx, query)
	}
	q := decoded[wire.KVQuery](query.Body)
	if q.GetKind() == wire.KVQuery_KIND_LEASED {
		return g.queryLeased(ctx, host, query, q)
	}
	result, err := host.Query(ctx, query)
	if err != nil || q.GetKind() == wire.KVQuery_KIND_GET {
		return result, err
	}
	page := decoded[wire.KVPage](result)
	if page == nil {
		return nil, errUndecodable
	}
	for _, e := range page.GetEntries() {
		if err := g.requireRead(ctx, underPrefix, e.GetKey()); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// queryLeased lists those keys on a lease that the caller may write. The listing is for
// an observer that is about to delete some of them.
func (g guard) queryLeased(ctx context.Context, host Host, query rsm.Query, q *wire.KVQuery) ([]byte, error) {
	for {
		result, err := host.Query(ctx, query)
		if err != nil {
			return nil, err
		}
		page := decoded[wire.KVPage](result)
		if page == nil {
			return nil, errUndecodable
		}
		page.Entries = slices.DeleteFunc(page.GetEntries(), func(e *wire.KVEntry) bool {
			q.After = e.GetKey()
			return g.ask(ctx, string(e.GetKey()), auth.WriteKey) != nil
		})
		// The caller goes on after the last key that it is shown, so it must be shown one.
		if len(page.GetEntries()) > 0 || !page.GetMore() {
			return proto.Marshal(page)
		}
		if query.Body, err = proto.Marshal(q); err != nil {
			return nil, err
		}
	}
}

// checkEvents refuses a message of a watch if it has a key that the hook refuses.
func (g guard) checkEvents(ctx context.Context, service rsm.ServiceID, message []byte) error {
	if g.Authorize == nil || service != rsm.KV || len(message) == 0 {
		return nil
	}
	events := decoded[wire.KVEvents](message)
	if events == nil {
		return errUndecodable
	}
	for _, e := range events.GetEvents() {
		if err := g.requireRead(ctx, underPrefix, e.GetKey()); err != nil {
			return err
		}
	}
	return nil
}

// redact takes the description of a command, which may name a key, out of a node's
// status. The node's log has it.
func (g guard) redact(status *wire.NodeStatus) *wire.NodeStatus {
	if g.Authorize != nil {
		status.LastSlowApply, _, _ = strings.Cut(status.GetLastSlowApply(), ";")
	}
	return status
}

// decoded returns body as a message, or nil if it does not decode.
func decoded[M any, P interface {
	*M
	proto.Message
}](body []byte) P {
	if m := P(new(M)); proto.Unmarshal(body, m) == nil {
		return m
	}
	return nil
}
