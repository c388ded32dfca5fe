// Package kvproto has what a kv.Manager and the replicated key-value service share: the limits and errors,
// the checks that both make of a request, and the client that carries it.
package kvproto

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Package kv publishes and documents these limits.
const (
	MaxKeyBytes   = 4 << 10
	MaxValueBytes = 1 << 20
)

// MaxEtcdRequestBytes bounds a write through etcd's API, and so its values. It is etcd's default.
const MaxEtcdRequestBytes = 3 << 19

// Package kv publishes and documents these errors.
var (
	ErrNotFound       = rsm.NewError("kv-not-found", "no such key")
	ErrHistoryGone    = rsm.NewError("kv-history-gone", "the changes since that revision are no longer kept")
	ErrFutureRevision = rsm.NewError("kv-future-revision", "no change has that revision yet")
)

// MaxPageEntries is the most entries that one page of a listing has.
const MaxPageEntries = 10_000

// ValidateCommand returns an error if a command is malformed or past a limit.
func ValidateCommand(c *wire.KVCommand) error {
	if err := ValidateValue(c.GetValue(), false); err != nil {
		return err
	}
	if c.GetKind() == wire.KVCommand_KIND_DELETE && (len(c.GetValue()) > 0 || c.GetLease() != 0) {
		return rsm.Errorf(rsm.ErrInvalid, "a delete takes no value and no lease")
	}
	if err := ValidateFence(c.GetFence()); err != nil {
		return err
	}
	isTxn, isTrim := c.GetKind() == wire.KVCommand_KIND_TXN, c.GetKind() == wire.KVCommand_KIND_TRIM
	switch {
	case isTxn != (c.GetTxn() != nil) || isTrim != (c.GetTrim() != nil):
		return rsm.UnknownForm("kv command")
	case !isTxn && !isTrim:
		return ValidateKey(c.GetKey())
	case len(c.GetKey())+len(c.GetValue()) > 0 || c.GetLease() != 0 || c.IfRevision != nil:
		return rsm.Errorf(rsm.ErrInvalid, "WithLease, IfRevision and IfAbsent are only for Put and Delete: a transaction has conditions and leases of its own")
	case isTrim:
		return validateRetention(c.GetTrim().GetRetention())
	}
	return validateTxn(c.GetTxn())
}

// The least that a retention may keep.
const (
	MinRetentionAge   = time.Second
	MinRetentionBytes = 4 << 10
)

func validateRetention(r *wire.KVRetention) error {
	if age := r.GetAgeMillis(); age != 0 && (age < MinRetentionAge.Milliseconds() || age > time.Duration(math.MaxInt64).Milliseconds()) {
		return rsm.Errorf(rsm.ErrInvalid, "the history cannot be kept for %d ms: give at least a second, or zero for the default", age)
	}
	if n := int64(r.GetBytes()); n != 0 && n < MinRetentionBytes {
		return rsm.Errorf(rsm.ErrInvalid, "the history cannot be limited to %d bytes: give at least 4 KiB, or zero for the default", n)
	}
	return nil
}

// ValidateValue returns an error if a value is too long. One that comes from etcd's API may be longer.
func ValidateValue(value []byte, etcd bool) error {
	limit := MaxValueBytes
	if etcd {
		limit = MaxEtcdRequestBytes
	}
	if len(value) > limit {
		return rsm.Errorf(rsm.ErrLimit, "the value has %d bytes, and the limit is %v MiB: split it over several keys", len(value), float64(limit)/(1<<20))
	}
	return nil
}

// ValidateQuery returns an error if a query is malformed or past a limit.
func ValidateQuery(q *wire.KVQuery) error {
	ofQueue := len(q.GetPlaceOf()) > 0 || q.GetFront() > 0
	if ofQueue && (q.GetKind() != wire.KVQuery_KIND_LIST || q.GetRevision() != 0) || (q.GetKind() == wire.KVQuery_KIND_TXN) != (q.GetTxn() != nil) {
		return rsm.UnknownForm("kv query")
	}
	switch q.GetKind() {
	case wire.KVQuery_KIND_HISTORY:
		return nil
	case wire.KVQuery_KIND_TXN:
		if lone := Lone(q.GetTxn()); Writes(q.GetTxn()) || q.GetPaged() && (lone.GetKind() != wire.KVOp_KIND_RANGE || lone.GetSelection() != nil) {
			return rsm.UnknownForm("kv query")
		}
		if size := proto.Size(q.GetTxn()); size > rsm.MaxCommandBytes {
			return rsm.Errorf(rsm.ErrLimit, "the transaction has %d bytes, and the limit is %d MiB", size, rsm.MaxCommandBytes>>20)
		}
		return validateTxn(q.GetTxn())
	case wire.KVQuery_KIND_GET:
		return ValidateKey(q.GetKey())
	case wire.KVQuery_KIND_LEASED:
		if q.GetLease() == 0 || len(q.GetKey()) > 0 {
			return rsm.Errorf(rsm.ErrInvalid, "a query for the keys on a lease takes that lease, and no prefix")
		}
		return ValidatePrefix(q.GetAfter())
	case wire.KVQuery_KIND_LIST:
		if key := q.GetPlaceOf(); len(key) > 0 && (len(q.GetKey()) == 0 || !bytes.Equal(QueueOf(key), q.GetKey())) {
			return rsm.Errorf(rsm.ErrInvalid, "the key %s is not in the queue that is listed", Quote(string(key)))
		}
		if q.GetFront() > MaxPageEntries {
			return rsm.Errorf(rsm.ErrLimit, "%d keys of a queue were asked for, and the limit is %d", q.GetFront(), MaxPageEntries)
		}
		return cmp.Or(ValidatePrefix(q.GetKey()), ValidatePrefix(q.GetAfter()))
	default:
		return rsm.UnknownForm("kv query")
	}
}

// ValidatePrefix returns an error if a prefix is longer than any key.
func ValidatePrefix(prefix []byte) error {
	if len(prefix) > MaxKeyBytes {
		return rsm.Errorf(rsm.ErrLimit, "the prefix has %d bytes, and the limit for a key is 4 KiB", len(prefix))
	}
	return nil
}

// ValidateKey returns an error if a key is empty or too long.
func ValidateKey(key []byte) error {
	switch {
	case len(key) == 0:
		return rsm.Errorf(rsm.ErrInvalid, "the key is empty: a key has from 1 byte to 4 KiB")
	case len(key) > MaxKeyBytes:
		return rsm.Errorf(rsm.ErrLimit, "the key has %d bytes, and the limit is 4 KiB: use a shorter one", len(key))
	}
	return nil
}

// Quote returns a key as a message shows it: quoted, and cut short if it is long.
func Quote(key string) string {
	const longest = 128
	if len(key) > longest {
		return fmt.Sprintf("%q...", key[:longest])
	}
	return fmt.Sprintf("%q", key)
}
