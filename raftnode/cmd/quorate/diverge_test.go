//go:build unix

package main

import (
	"bytes"
	"hash/crc32"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

// diverge edits a stopped node's state, as if a put had stored another value of the same length on
// this replica. It changes the running digest too, as applying that put would have. The command has
// no state machine that a test could make nondeterministic.
func diverge(t *testing.T, dir, value, other string) {
	t.Helper()
	store, err := storage.Open(dir, storage.Options{})
	must(t, err)
	defer func() { must(t, store.Close()) }()
	state := store.State()
	batch, found := state.NewBatch(), false
	must(t, state.Scan([]byte{byte(rsm.KV)}, []byte{byte(rsm.KV) + 1}, func(key, stored []byte) bool {
		if found = bytes.Contains(stored, []byte(value)); found {
			must(t, batch.Set(key, bytes.Replace(stored, []byte(value), []byte(other), 1)))
		}
		return !found
	}))
	if !found {
		t.Fatalf("the state in %s does not have the value %q", dir, value)
	}

	var cursor wire.Cursor
	key := slices.Concat([]byte{byte(rsm.Core)}, []byte(rsm.CursorKey))
	stored, _, err := state.Get(key)
	must(t, err)
	must(t, proto.Unmarshal(stored, &cursor))
	cursor.Digest ^= uint64(crc32.ChecksumIEEE([]byte(other)))
	must(t, batch.Set(key, rsm.Encode(&cursor)))
	must(t, batch.Commit(state.Applied()))
	must(t, state.Flush())
}
