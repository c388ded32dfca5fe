package kv

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The limits. An error for going past one matches raftnode.ErrLimit.
const (
	MaxKeyBytes   = 4 << 10 // The length of the longest key. The shortest has one byte.
	MaxValueBytes = 1 << 20 // The length of the longest value. A value may be empty.
)

// ErrNotFound means that there is no such key.
var ErrNotFound = rsm.NewError("kv-not-found", "no such key")

// decode fills a command or a query. It fails on a field that this build does not
// know: to skip one would be to differ from newer replicas.
func decode(body []byte, what string, into proto.Message) error {
	if err := proto.Unmarshal(body, into); err != nil {
		return rsm.Errorf(rsm.ErrInvalid, "a kv %s of %d bytes does not decode: %w", what, len(body), err)
	}
	if len(into.ProtoReflect().GetUnknown()) > 0 {
		return rsm.Errorf(rsm.ErrInvalid, "a kv %s has a field that this build does not know: upgrade this node", what)
	}
	return nil
}

func unknownKind(what string, kind int32) error {
	return rsm.Errorf(rsm.ErrInvalid, "a kv %s is of kind %d, which this build does not know: upgrade this node", what, kind)
}

func decodeCommand(body []byte, c *wire.KVCommand) error {
	if err := decode(body, "command", c); err != nil {
		return err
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
	return validateKey(c.GetKey())
}

func validateQuery(q *wire.KVQuery) error {
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		return validateKey(q.GetKey())
	case wire.KVQuery_KIND_LIST:
		if n := max(len(q.GetKey()), len(q.GetAfter())); n > MaxKeyBytes {
			return rsm.Errorf(rsm.ErrLimit, "the prefix has %d bytes, and the limit for a key is 4 KiB", n)
		}
		return nil
	default:
		return unknownKind("query", int32(q.GetKind()))
	}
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

// Check refuses a remote client's command if it is malformed or past a limit.
func (*Service) Check(command []byte) error {
	var c wire.KVCommand
	if err := decodeCommand(command, &c); err != nil {
		return err
	}
	return validateCommand(&c)
}

// Describe names a command for the log.
func (*Service) Describe(command []byte) string {
	var c wire.KVCommand
	if decodeCommand(command, &c) != nil {
		return "unknown command"
	}
	if c.GetKind() == wire.KVCommand_KIND_DELETE {
		return "delete " + quote(string(c.GetKey()))
	}
	return fmt.Sprintf("put %s (%d bytes)", quote(string(c.GetKey())), len(c.GetValue()))
}
