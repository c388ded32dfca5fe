package replica

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The table of idempotency keys has two records for each: its outcome, under
// the key, and the key with its time, under a running number. It keeps a key
// for keyLifetime of cluster time, or until maxKeys newer ones have come.
const (
	maxKeys     = 1_000_000
	keyLifetime = time.Hour
	digestBytes = 16
	timeBytes   = 8

	outcomePrefix = "k"
	numberPrefix  = "n"
)

func outcomeKey(key []byte) []byte { return append([]byte(outcomePrefix), key...) }
func numberKey(n uint64) []byte    { return binary.BigEndian.AppendUint64([]byte(numberPrefix), n) }

var errForgotten = errors.New("the command was first sent too long ago for the cluster to know whether it was applied")

// once calls run, unless the command has a key under which it has run before.
func once(core *rsm.Tx, cursor *wire.Cursor, c *command, run func() (outcome, error)) (outcome, error) {
	key := c.key
	if len(key) == 0 {
		return run()
	}
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint32(nil, c.service))
	hash.Write(c.body)
	digest := hash.Sum(nil)[:digestBytes]

	key, owner := placeOutcome(core, c, digest)
	if encoded, found := core.Get(outcomeKey(key)); found {
		stored := &wire.Outcome{}
		if err := proto.Unmarshal(encoded, stored); err != nil {
			return outcome{}, fmt.Errorf("the outcome under idempotency key %q: %w", key, err)
		}
		if !bytes.Equal(stored.GetDigest(), digest) {
			return outcome{err: rsm.Rejectf(rsm.ErrKeyReused, "the key %q was already used for another command", c.key)}, nil
		}
		return outcome{result: stored.GetResult(), err: rsm.DecodeError(stored.GetRejection())}, nil
	}
	if t := c.keyTime; t != 0 && t < cursor.GetKeyFloor() {
		return outcome{err: rsm.Mark(errForgotten, rsm.ErrOutcomeUnknown)}, nil
	}

	out, err := run()
	if err != nil || errors.Is(out.err, rsm.ErrGuardStale) {
		return out, err
	}
	encoded, err := proto.Marshal(&wire.Outcome{Digest: digest, Result: out.result, Rejection: rsm.EncodeError(out.err), Owner: owner})
	if err != nil {
		return out, err
	}
	core.Set(outcomeKey(key), encoded)
	core.Set(numberKey(cursor.GetNextKey()), append(binary.BigEndian.AppendUint64(nil, uint64(cursor.GetTime())), key...))
	cursor.NextKey++
	// Forgetting two for each that is added lets the table shrink.
	return out, errors.Join(forgetOldest(core, cursor), forgetOldest(core, cursor))
}

// forgetOldest drops the oldest key if its time has come.
func forgetOldest(core *rsm.Tx, cursor *wire.Cursor) error {
	full := cursor.GetNextKey()-cursor.GetFirstKey() > maxKeys
	horizon := cursor.GetTime() - int64(keyLifetime)
	// No key is older than the floor, which saves most look-ups.
	if !full && cursor.GetKeyFloor() > horizon {
		return nil
	}
	record, _ := core.Get(numberKey(cursor.GetFirstKey()))
	if len(record) <= timeBytes {
		return errors.Join(core.Err(), fmt.Errorf("idempotency key number %d is missing", cursor.GetFirstKey()))
	}
	stamp := int64(binary.BigEndian.Uint64(record))
	if !full && stamp >= horizon {
		return nil
	}
	core.Delete(outcomeKey(record[timeBytes:]))
	core.Delete(numberKey(cursor.GetFirstKey()))
	cursor.FirstKey++
	cursor.KeyFloor = stamp + 1
	return nil
}
