package kv

import (
	"fmt"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Keys is a range of keys, which may be a single key. The zero Keys is invalid, so that a field that
// was left out never stands for every key.
type Keys struct {
	start, end   string
	set, bounded bool
}

// Key returns the range that has only key.
func Key(key string) Keys { return Between(key, key+"\x00") }

// Prefix returns the keys that start with prefix. The empty prefix has them all.
func Prefix(prefix string) Keys {
	if end := kvproto.Prefixed([]byte(prefix)).GetEnd(); end != nil {
		return Between(prefix, string(end))
	}
	return From(prefix)
}

// Between returns the keys from start up to, and not including, end. It is empty unless start is
// before end.
func Between(start, end string) Keys { return Keys{start, end, true, true} }

// From returns start and every key after it.
func From(start string) Keys { return Keys{start: start, set: true} }

// String describes the range, for people.
func (k Keys) String() string {
	switch start := kvproto.Quote(k.start); {
	case !k.set:
		return "no keys"
	case k == Key(k.start):
		return start
	case k == Prefix(k.start):
		return "the keys under " + start
	case k.bounded:
		return fmt.Sprintf("the keys from %s up to %s", start, kvproto.Quote(k.end))
	default:
		return "the keys from " + start
	}
}

func (k Keys) encode() *wire.KVRange {
	if !k.set {
		return nil
	}
	r := &wire.KVRange{Start: []byte(k.start)}
	if k.bounded {
		r.End = append([]byte{}, k.end...)
	}
	return r
}

// Comparison is how a [Condition] compares a key's field, on the left, with its operand.
type Comparison int

// The comparisons. Values are compared bytewise.
const (
	Equal Comparison = iota + 1
	NotEqual
	Less
	Greater
)

// Condition is part of a [Txn], and is made by a method of [Keys]. It holds if every key in the range
// meets it. If the range has no key, its numbers count as zero, and no condition on a value holds.
type Condition struct {
	keys       Keys
	field      wire.KVCondition_Field
	comparison Comparison
	value      []byte
	number     uint64
}

// Absent holds if the range has no key.
func (k Keys) Absent() Condition { return k.Version(Equal, 0) }

// Exists holds if the range has a key. Like [Keys.Absent], it looks at only one, however many there are.
func (k Keys) Exists() Condition { return k.Version(Greater, 0) }

// Value compares [Entry.Value].
func (k Keys) Value(c Comparison, value []byte) Condition {
	return Condition{k, wire.KVCondition_FIELD_VALUE, c, value, 0}
}

// Revision compares [Entry.Revision].
func (k Keys) Revision(c Comparison, revision uint64) Condition {
	return Condition{k, wire.KVCondition_FIELD_REVISION, c, nil, revision}
}

// Created compares [Entry.Created].
func (k Keys) Created(c Comparison, revision uint64) Condition {
	return Condition{k, wire.KVCondition_FIELD_CREATED, c, nil, revision}
}

// Version compares [Entry.Version].
func (k Keys) Version(c Comparison, version uint64) Condition {
	return Condition{k, wire.KVCondition_FIELD_VERSION, c, nil, version}
}

// Lease compares [Entry.Lease].
func (k Keys) Lease(c Comparison, id lease.ID) Condition {
	return Condition{k, wire.KVCondition_FIELD_LEASE, c, nil, uint64(id)}
}

func (c Condition) encode() *wire.KVCondition {
	return &wire.KVCondition{Keys: c.keys.encode(), Field: c.field, Comparison: wire.KVCondition_Comparison(c.comparison), Value: c.value, Number: c.number}
}
