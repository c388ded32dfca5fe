package apply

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
	"github.com/quorate/quorate/raftnode/internal/core"
)

// The state has two records for each idempotency key. One maps the key to its command's outcome.
// The other maps a sequence number to the key and the time of its use, so that the oldest key can
// be found. A key is kept for keyLifetime of cluster time, or until maxKeys newer ones have been
// used.
const (
	maxKeys     = 1_000_000
	keyLifetime = time.Hour
	digestBytes = 16
	timeBytes   = 8

	outcomePrefix = rsm.OutcomePrefix
	numberPrefix  = "n"
)

// Series returns the prefixes in the state under which keys tend to be added and deleted in order.
func Series() [][]byte {
	return [][]byte{rsm.StoredKey(rsm.Core, []byte(outcomePrefix)), rsm.StoredKey(rsm.Core, []byte(numberPrefix))}
}

// These two are inlined, and their capacities then let the usual keys stay on the stack.

func outcomeKey(key []byte) []byte {
	return append(append(make([]byte, 0, 64), outcomePrefix...), key...)
}

func numberKey(n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 16), numberPrefix...), n)
}

var errForgotten = errors.New("the command was first sent too long ago for the cluster to know whether it was applied")

// dedupe applies a command by calling run. If the command's idempotency key has been used before,
// it returns the stored outcome instead.
func dedupe(own *rsm.Tx, cursor *wire.Cursor, table *keyTable, c *command, run func() (core.Outcome, error)) (core.Outcome, error) {
	key := c.key
	if len(key) == 0 {
		return run()
	}
	digest := table.digestOf(c)
	key, owner := placeOutcome(own, c, digest)
	switch stored, err := readOutcome(own, key); {
	case err != nil:
		return core.Outcome{}, err
	case stored == nil:
	case !bytes.Equal(stored.GetDigest(), digest):
		return core.Outcome{Err: rsm.Rejectf(rsm.ErrKeyReused, "the key %q was already used for another command", c.key)}, nil
	default:
		return replay(own, cursor, stored)
	}
	if t := c.keyTime; t != 0 && t < cursor.GetKeyFloor() {
		return core.Outcome{Err: rsm.Mark(errForgotten, rsm.ErrOutcomeUnknown)}, nil
	}

	out, err := run()
	if err != nil || rsm.LeavesKeyUnused(out.Err) {
		return out, err
	}
	outcome := &table.outcome
	defer outcome.Reset()
	outcome.Digest, outcome.Result, outcome.Rejection, outcome.Owner = digest, out.Result, rsm.EncodeError(out.Err), owner
	if err := boundOutcome(own, cursor, outcome); err != nil {
		return out, err
	}
	encoded, err := proto.Marshal(outcome)
	if err != nil {
		return out, err
	}
	own.Set(outcomeKey(key), encoded)
	own.Set(numberKey(cursor.GetNextKey()), append(binary.BigEndian.AppendUint64(make([]byte, 0, timeBytes+len(key)), uint64(cursor.GetTime())), key...))
	cursor.NextKey++
	// Up to two keys are deleted for each that is added, so that the table can shrink.
	return out, errors.Join(forgetOldest(own, cursor, table), forgetOldest(own, cursor, table))
}

// digestOf returns the digest that tells whether two commands are the same. It is valid until the next call.
func (t *keyTable) digestOf(c *command) []byte {
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint32(t.digest[:0], c.service))
	hash.Write(c.body)
	return hash.Sum(t.digest[:0])[:digestBytes]
}

// readOutcome returns the outcome that is stored under an idempotency key, or nil.
func readOutcome(own *rsm.Tx, key []byte) (stored *wire.Outcome, err error) {
	if encoded, found := own.Get(outcomeKey(key)); found {
		stored = &wire.Outcome{}
		if err := proto.Unmarshal(encoded, stored); err != nil {
			return nil, fmt.Errorf("the outcome under idempotency key %q: %w", key, err)
		}
	}
	return stored, nil
}

// forgetOldest deletes the oldest key if the table is full or the key has expired.
func forgetOldest(own *rsm.Tx, cursor *wire.Cursor, table *keyTable) error {
	full := cursor.GetNextKey()-cursor.GetFirstKey() > table.limit
	horizon := cursor.GetTime() - int64(keyLifetime)
	// No key is older than KeyFloor, so that check saves most look-ups.
	if !full && cursor.GetKeyFloor() > horizon {
		return nil
	}
	record := table.record(own, cursor.GetFirstKey())
	if len(record) <= timeBytes {
		return errors.Join(own.Err(), fmt.Errorf("idempotency key number %d is missing", cursor.GetFirstKey()))
	}
	stamp := int64(binary.BigEndian.Uint64(record))
	if !full && stamp >= horizon {
		return nil
	}
	if err := dropResultOf(own, cursor, record[timeBytes:]); err != nil {
		return err
	}
	own.Delete(outcomeKey(record[timeBytes:]))
	own.Delete(numberKey(cursor.GetFirstKey()))
	cursor.FirstKey++
	cursor.KeyFloor = stamp + 1
	return nil
}
