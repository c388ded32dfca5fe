package kvsvc

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// decodeCommand decodes body into c. It fails on a kind or a field that this build does not know.
// The value may point into body.
func decodeCommand(body []byte, c *wire.KVCommand) error {
	c.Reset()
	if key, value, ok := plainPut(body); ok {
		c.Kind, c.Key, c.Value = wire.KVCommand_KIND_PUT, bytes.Clone(key), value
		return nil
	}
	if err := rsm.Decode(body, "kv command", c); err != nil {
		return err
	}
	if c.GetKind() < wire.KVCommand_KIND_PUT || c.GetKind() > wire.KVCommand_KIND_TRIM || c.GetFence() != nil && unknown(c.GetFence()) ||
		c.GetTrim() != nil && unknown(c.GetTrim(), c.GetTrim().GetRetention()) || c.GetTxn() != nil && unknownInTxn(c.GetTxn()) {
		return rsm.UnknownForm("kv command")
	}
	return nil
}

// unknown reports whether any of the messages, which may be nil, has a field that this build does not know.
func unknown(messages ...proto.Message) bool {
	for _, m := range messages {
		if len(m.ProtoReflect().GetUnknown()) > 0 {
			return true
		}
	}
	return false
}

func unknownInTxn(txn *wire.KVTxn) bool {
	for op := range kvproto.Ops(txn) {
		if unknown(op, op.GetKeys(), op.GetTxn(), op.GetSelection()) {
			return true
		}
	}
	for c := range kvproto.Conditions(txn) {
		if unknown(c, c.GetKeys()) {
			return true
		}
	}
	return unknown(txn)
}

// Inspect refuses a command that is malformed or past a limit.
func (*Service) Inspect(command []byte) (rsm.Inspection, error) {
	if key, value, ok := plainPut(command); ok {
		c := wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: key, Value: value}
		return rsm.Inspection{Access: commandAccess(&c), Describe: func() string { return describePut(key, value) }}, kvproto.ValidateCommand(&c)
	}
	var c wire.KVCommand
	if err := decodeCommand(command, &c); err != nil {
		return rsm.Inspection{}, err
	}
	in := rsm.Inspection{Access: commandAccess(&c), Reveals: c.GetFence().GetKey(), Describe: func() string { return describe(&c) }}
	if c.GetKind() > wire.KVCommand_KIND_DELETE {
		in.Protocol = historyProtocol
	}
	for op := range kvproto.Ops(c.GetTxn()) {
		in.LargeResult = in.LargeResult || op.GetKind() == wire.KVOp_KIND_RANGE || op.GetPrevious()
	}
	return in, kvproto.ValidateCommand(&c)
}

func describe(c *wire.KVCommand) string {
	switch c.GetKind() {
	case wire.KVCommand_KIND_PUT:
		return describePut(c.GetKey(), c.GetValue())
	case wire.KVCommand_KIND_DELETE:
		return "delete " + kvproto.Quote(string(c.GetKey()))
	case wire.KVCommand_KIND_TRIM:
		return "trim the history"
	}
	return "a transaction on " + kvproto.Quote(txnAccess(c.GetTxn()).Key)
}

func describePut(key, value []byte) string {
	return fmt.Sprintf("put %s (%d bytes)", kvproto.Quote(string(key)), len(value))
}
