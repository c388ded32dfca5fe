package kvsvc

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The service's keys in the state. Numbers are big-endian.
//
//	'k' key                     wire.KVRecord: the key as it is now
//	'r'                         wire.KVHead
//	'h' revision key            wire.KVChange: see history.go
//	'd' escaped-key revision    empty: the key was deleted then; see deletions.go
//	't'                         wire.KVTrimming: see package history
//
// These exist only until the history begins: see link.go.
//
//	'c'                         wire.KVCounters
//	'l' key                     the key's lease, if it has one
const (
	recordSpace   = 'k'
	headSpace     = 'r'
	changeSpace   = 'h'
	deletionSpace = 'd'
	trimmingSpace = 't'
	counterSpace  = 'c'
	linkSpace     = 'l'
)

// Series returns the prefixes in the state under which keys tend to be added and deleted in order.
func Series() (prefixes [][]byte) {
	for _, space := range []byte{recordSpace, changeSpace, deletionSpace} {
		prefixes = append(prefixes, []byte{byte(rsm.KV), space})
	}
	return prefixes
}

// Holds reports whether storedKey, a key of this service in the state, is the record of a user's
// key and not the service's own bookkeeping.
func Holds(storedKey []byte) bool { return len(storedKey) > 0 && storedKey[0] == recordSpace }

func recordKey(key []byte) []byte { return slices.Concat([]byte{recordSpace}, key) }

// decodeRecord returns the record stored for key, which is empty if nothing is stored. It reports a
// damaged record with [rsm.View.Fail], which fails the whole transaction or query, as a disk fault does.
func decodeRecord(view *rsm.View, key, stored []byte) *wire.KVRecord {
	return decodeInto(&wire.KVRecord{}, view, key, stored)
}

func decodeInto[M proto.Message](m M, view *rsm.View, key, stored []byte) M {
	if err := proto.Unmarshal(stored, m); err != nil {
		view.Fail(fmt.Errorf("a stored record of key %s is damaged: %w", kvproto.Quote(string(key)), err))
	}
	return m
}

// created returns the revision at which a record's key was created.
func created(r *wire.KVRecord) uint64 { return cmp.Or(r.GetCreated(), r.GetRevision()) }

// version returns how many times a record's key has been put since it was created, counting that put.
// It is zero for an absent key.
func version(r *wire.KVRecord) uint64 {
	if r.GetRevision() == 0 {
		return 0
	}
	return r.GetRewrites() + 1
}

// readSingleton returns the one record of a space, which is empty if nothing is stored.
func readSingleton[M proto.Message](view *rsm.View, space byte, m M) M {
	stored, _ := view.Get([]byte{space})
	if err := proto.Unmarshal(stored, m); err != nil {
		view.Fail(fmt.Errorf("the keys' stored record %q is damaged: %w", space, err))
	}
	return m
}

func readHead(view *rsm.View) *wire.KVHead { return readSingleton(view, headSpace, &wire.KVHead{}) }

// oldestReadable returns the earliest revision that can be read.
func oldestReadable(head *wire.KVHead) uint64 { return max(floor(head), head.GetCompacted()) }

// floor returns the earliest revision that a watch can start after.
func floor(head *wire.KVHead) uint64 {
	if head.GetHasHistory() {
		return head.GetFloor()
	}
	return head.GetRevision()
}
