package storage

import (
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/logaudit"
)

// The keys of the log's database. Every number is 8 bytes, big-endian.
const (
	baseKey      = "b" // The index and term of the entry before the first.
	entryPrefix  = "e" // Followed by an index: the entry's term, then the entry.
	entriesEnd   = "f"
	hardStateKey = "h" // The term, the vote and the commit index.
	// writeNumberKey is set by every synced write. It holds the number of that write, counting
	// from 1, and then the number of the WAL that took the previous write, or 0.
	writeNumberKey = "n"
)

const (
	numberSize   = 8
	entryKeySize = len(entryPrefix) + numberSize
	// truncationSize is the size of the batch that truncates the log: a range deletion
	// and the base record, each with a byte for its kind and two for lengths.
	truncationSize = batchrepr.HeaderLen + (3 + 2*entryKeySize) + (3 + len(baseKey) + 2*numberSize)
)

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// getNumbers decodes the value of key into numbers. It leaves them unchanged if the key is
// missing.
func getNumbers(db *pebble.DB, key string, numbers ...*uint64) error {
	value, found, err := get(db, []byte(key))
	if !found {
		return err
	}
	if len(value) != numberSize*len(numbers) {
		return damaged("the log's record %q has %d bytes", key, len(value))
	}
	for i, n := range numbers {
		*n = binary.BigEndian.Uint64(value[numberSize*i:])
	}
	return nil
}

// describeBatch decodes the batch that begins at offset in a WAL.
func describeBatch(encoded []byte, offset int64) (logaudit.Batch, error) {
	header, _ := batchrepr.ReadHeader(encoded)
	b := logaudit.Batch{Offset: offset, Seq: uint64(header.SeqNum), Count: uint64(header.Count)}
	for records := batchrepr.Read(encoded); ; {
		_, key, value, ok, err := records.Next()
		if !ok {
			return b, err
		}
		if string(key) == writeNumberKey && len(value) == 2*numberSize {
			b.Write, b.PreviousWAL = binary.BigEndian.Uint64(value), binary.BigEndian.Uint64(value[numberSize:])
			return b, nil
		}
	}
}

func entryKey(index uint64) []byte { return appendNumbers([]byte(entryPrefix), index) }

// putEntry encodes e straight into the batch, and returns its size as Raft counts it.
func putEntry(b *pebble.Batch, e *raftpb.Entry) (int, error) {
	size := proto.Size(e)
	op := b.SetDeferred(entryKeySize, numberSize+size)
	appendNumbers(append(op.Key[:0], entryPrefix...), e.GetIndex())
	_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(appendNumbers(op.Value[:0], e.GetTerm()), e)
	return size, errors.Join(err, op.Finish())
}

// visitEntries visits the entries in the iterator's range. They must be consecutive, and begin
// at index.
func visitEntries(it *pebble.Iterator, index uint64, visit func(term uint64, entry []byte) error) error {
	for ok := it.First(); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		key := it.Key()
		if len(key) != entryKeySize || binary.BigEndian.Uint64(key[len(entryPrefix):]) != index || len(value) < numberSize {
			return damaged("the log lacks entry %d", index)
		}
		if err := visit(binary.BigEndian.Uint64(value), value[numberSize:]); err != nil {
			return err
		}
		index++
	}
	return it.Error()
}

// readEntries decodes the n entries that begin at index lo. The iterator must be bounded to
// that range.
func readEntries(it *pebble.Iterator, lo, n uint64) ([]*raftpb.Entry, error) {
	entries := make([]*raftpb.Entry, 0, n)
	err := visitEntries(it, lo, func(_ uint64, encoded []byte) error {
		e := new(raftpb.Entry)
		if err := proto.Unmarshal(encoded, e); err != nil {
			return damaged("entry %d of the log: %w", lo+uint64(len(entries)), err)
		}
		entries = append(entries, e)
		return nil
	})
	if found := uint64(len(entries)); err == nil && found != n {
		err = damaged("the log lacks entry %d", lo+found)
	}
	return entries, err
}
