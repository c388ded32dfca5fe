package kv

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// The limits. An error for going past one matches raftnode.ErrLimit.
const (
	MaxKeyBytes   = 4 << 10 // The length of the longest key. The shortest has one byte.
	MaxValueBytes = 1 << 20 // The length of the longest value. A value may be empty.
)

var (
	// ErrNotFound means that there is no such key.
	ErrNotFound = rsm.NewError("kv-not-found", "no such key")

	// ErrConflict means that a key was not as [IfRevision] or [IfAbsent] required.
	ErrConflict = rsm.NewError("kv-conflict", "the key is not at the expected revision")

	// ErrFenced means that the [Fence] of a write no longer stands.
	ErrFenced = rsm.NewError("kv-fenced", "the fencing token is out of date")

	// ErrHistoryGone means that a watch cannot tell every change since its
	// revision. List the keys again, and watch from there.
	ErrHistoryGone = rsm.NewError("kv-history-gone", "the changes since that revision are no longer kept")
)

// decode fills a command or a query. It fails on a field that this build does not
// know: to skip one would be to differ from newer replicas.
func decode(body []byte, what string, into proto.Message) error {
	if err := proto.Unmarshal(body, into); err != nil {
		return rsm.Errorf(rsm.ErrInvalid, "a kv %s of %d bytes does not decode: %w", what, len(body), err)
	}
	if len(into.ProtoReflect().GetUnknown()) > 0 {
		return unknownField(what)
	}
	return nil
}

func unknownField(what string) error {
	return rsm.Errorf(rsm.ErrInvalid, "a kv %s has a field that this build does not know: upgrade this node", what)
}

func unknownKind(what string, kind int32) error {
	return rsm.Errorf(rsm.ErrInvalid, "a kv %s is of kind %d, which this build does not know: upgrade this node", what, kind)
}

func decodeCommand(body []byte, c *wire.KVCommand) error {
	if err := decode(body, "command", c); err != nil {
		return err
	}
	if fence := c.GetFence(); fence != nil && len(fence.ProtoReflect().GetUnknown()) > 0 {
		return unknownField("fence")
	}
	if c.GetKind() != wire.KVCommand_KIND_PUT && c.GetKind() != wire.KVCommand_KIND_DELETE {
		return unknownKind("command", int32(c.GetKind()))
	}
	return nil
}

func validateCommand(c *wire.KVCommand) error {
	if n := len(c.GetValue()); n > MaxValueBytes {
		return rsm.Errorf(rsm.ErrLimit, "the value has %d bytes, and the limit is 1 MiB: split it over several keys", n)
	}
	if c.GetKind() == wire.KVCommand_KIND_DELETE && (len(c.GetValue()) > 0 || c.GetLease() != 0) {
		return rsm.Errorf(rsm.ErrInvalid, "a delete takes no value and no lease")
	}
	if fence := c.GetFence(); fence != nil && (fence.GetToken() == 0 || validateKey(fence.GetKey()) != nil) {
		return rsm.Errorf(rsm.ErrInvalid, "the fence needs a key of 1 byte to 4 KiB and a token: take it from the lock that is held")
	}
	return validateKey(c.GetKey())
}

func validateQuery(q *wire.KVQuery) error {
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		return validateKey(q.GetKey())
	case wire.KVQuery_KIND_LEASED:
		if q.GetLease() == 0 || len(q.GetKey()) > 0 {
			return rsm.Errorf(rsm.ErrInvalid, "a query for the keys on a lease takes that lease, and no prefix")
		}
		return validatePrefix(q.GetAfter())
	case wire.KVQuery_KIND_LIST:
		return cmp.Or(validatePrefix(q.GetKey()), validatePrefix(q.GetAfter()))
	default:
		return unknownKind("query", int32(q.GetKind()))
	}
}

func validatePrefix(prefix []byte) error {
	if len(prefix) > MaxKeyBytes {
		return rsm.Errorf(rsm.ErrLimit, "the prefix has %d bytes, and the limit for a key is 4 KiB", len(prefix))
	}
	return nil
}

func validateKey(key []byte) error {
	switch {
	case len(key) == 0:
		return rsm.Errorf(rsm.ErrInvalid, "the key is empty: a key has from 1 byte to 4 KiB")
	case len(key) > MaxKeyBytes:
		return rsm.Errorf(rsm.ErrLimit, "the key has %d bytes, and the limit is 4 KiB: use a shorter one", len(key))
	}
	return nil
}

// quote returns a key as a message shows it: quoted, and cut short if it is long.
func quote(key string) string {
	const longest = 128
	if len(key) > longest {
		return fmt.Sprintf("%q...", key[:longest])
	}
	return fmt.Sprintf("%q", key)
}

// Inspect refuses a command that is malformed or past a limit.
func (*service) Inspect(command []byte) (rsm.Inspection, error) {
	var c wire.KVCommand
	if err := decodeCommand(command, &c); err != nil {
		return rsm.Inspection{}, err
	}
	key := string(c.GetKey())
	return rsm.Inspection{Access: rsm.Access{Action: auth.WriteKey, Key: key}, Reveals: c.GetFence().GetKey(), Describe: func() string {
		if c.GetKind() == wire.KVCommand_KIND_DELETE {
			return "delete " + quote(key)
		}
		return fmt.Sprintf("put %s (%d bytes)", quote(key), len(c.GetValue()))
	}}, validateCommand(&c)
}

func (*service) QueryAccess(query []byte) rsm.Access {
	var q wire.KVQuery
	if proto.Unmarshal(query, &q) != nil {
		return rsm.Access{}
	}
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		return rsm.Access{Action: auth.ReadKey, Key: string(q.GetKey())}
	case wire.KVQuery_KIND_LIST:
		return rsm.Access{Action: auth.ReadPrefix, Key: string(q.GetKey())}
	case wire.KVQuery_KIND_LEASED:
		return rsm.Access{Action: auth.Connect} // Each key of the answer is authorized by itself.
	default:
		return rsm.Access{}
	}
}

func (*service) WatchAccess(request []byte) rsm.Access {
	var w wire.KVWatch
	if proto.Unmarshal(request, &w) != nil {
		return rsm.Access{}
	}
	return rsm.Access{Action: auth.ReadPrefix, Key: string(w.GetPrefix())}
}
