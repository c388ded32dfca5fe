package kvsvc

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The service's keys in the state.
//
//	'c'        wire.KVCounters
//	'k' key    wire.KVRecord
//	'l' key    the key's lease, big-endian, if it has one: see link.go
//	'r'        wire.KVResult, with the revision of the latest change
const (
	counterSpace  = 'c'
	recordSpace   = 'k'
	linkSpace     = 'l'
	revisionSpace = 'r'
)

// Series returns the prefixes in the state under which keys tend to be added and deleted in order.
func Series() [][]byte {
	return [][]byte{{byte(rsm.KV), recordSpace}, {byte(rsm.KV), linkSpace}}
}

// Holds reports whether storedKey, a key of this service in the state, is the record of a user's
// key and not the service's own bookkeeping.
func Holds(storedKey []byte) bool { return len(storedKey) > 0 && storedKey[0] == recordSpace }

// Imported returns what the service stores for a key that comes from an import, and not from a put.
func Imported(key, value []byte) (storedKey, storedValue []byte, err error) {
	if err := kvproto.ValidateCommand(&wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: key, Value: value}); err != nil {
		return nil, nil, err
	}
	return recordKey(key), rsm.Encode(&wire.KVRecord{Revision: 1, Value: value}), nil
}

func recordKey(key []byte) []byte { return slices.Concat([]byte{recordSpace}, key) }

// decodeRecord returns the record stored for key, which is empty if nothing is stored. It reports a
// damaged record with [rsm.View.Fail], which fails the whole transaction or query, as a disk fault does.
func decodeRecord(view *rsm.View, key, stored []byte) *wire.KVRecord {
	var record wire.KVRecord
	if err := proto.Unmarshal(stored, &record); err != nil {
		view.Fail(fmt.Errorf("the stored record of key %s is damaged: %w", kvproto.Quote(string(key)), err))
	}
	return &record
}

// latestRevision returns the revision of the latest change to any key, or zero.
func latestRevision(view *rsm.View) uint64 {
	stored, _ := view.Get([]byte{revisionSpace})
	var latest wire.KVResult
	if err := proto.Unmarshal(stored, &latest); err != nil {
		view.Fail(fmt.Errorf("the stored revision of the keys is damaged: %w", err))
	}
	return latest.GetRevision()
}
