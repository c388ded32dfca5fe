package kvsvc

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Imported returns what the service stores for a key that comes from an import, and not from a put.
func Imported(key, value []byte) (storedKey, storedValue []byte, err error) {
	if err := kvproto.ValidateCommand(&wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: key, Value: value}); err != nil {
		return nil, nil, err
	}
	return recordKey(key), rsm.Encode(&wire.KVRecord{Revision: 1, Value: value}), nil
}

// ImportedFromEtcd is like [Imported], for a key that keeps its revisions and its lease.
func ImportedFromEtcd(key []byte, r *wire.KVRecord) (storedKey, storedValue []byte, err error) {
	if err := cmp.Or(kvproto.ValidateKey(key), kvproto.ValidateValue(r.GetValue(), true)); err != nil {
		return nil, nil, err
	}
	return recordKey(key), rsm.Encode(r), nil
}

// ImportedHistory is the history of an imported etcd, which is as if that had been compacted at its latest revision.
// So the revision can be read, and its changes are kept, without what they replaced.
type ImportedHistory struct {
	Revision uint64
	// Complete says that every change of the revision has been added. If not, a watch can only start after it.
	Complete bool

	changes []importedChange
	weight  int
}

// Add adds the revision's next change. It reports false if the history cannot hold it.
func (h *ImportedHistory) Add(key []byte, deleted bool) bool {
	h.changes = append(h.changes, importedChange{key, uint32(len(h.changes)), deleted})
	h.weight += storedWeight(key, nil, deleted)
	return h.weight <= maxCommandWeight && kvproto.ValidateKey(key) == nil
}

type importedChange struct {
	key     []byte
	order   uint32
	deleted bool
}

// Changes yields the stored keys and values that go before the keys' records, in order. No read goes back past the
// revision, so its deletions need no index.
func (h *ImportedHistory) Changes() iter.Seq2[[]byte, []byte] {
	return func(yield func(storedKey, storedValue []byte) bool) {
		slices.SortFunc(h.changes, func(a, b importedChange) int { return bytes.Compare(a.key, b.key) })
		// A transaction of etcd's can put a key and delete it. The history has one change for a key and a revision.
		distinct := slices.CompactFunc(h.changes, func(a, b importedChange) bool { return bytes.Equal(a.key, b.key) })
		if h.Complete = h.Complete && len(distinct) == len(h.changes); !h.Complete {
			return
		}
		for _, c := range h.changes {
			if !yield(changeKey(nil, h.Revision, c.key), rsm.Encode(&wire.KVChange{Deleted: c.deleted, Order: c.order})) {
				return
			}
		}
	}
}

// Head returns the stored key and value that go after the keys' records. Call it after Changes.
func (h *ImportedHistory) Head() (storedKey, storedValue []byte) {
	head := &wire.KVHead{Revision: h.Revision, Floor: h.Revision, Compacted: h.Revision, Etcd: true}
	if h.Complete {
		head.Floor, head.Bytes = h.Revision-1, uint64(h.weight)
	}
	return []byte{headSpace}, rsm.Encode(head)
}

// isImported reports whether a head is from [ImportedHistory.Head], and has yet to begin its first epoch.
func isImported(head *wire.KVHead) bool { return head.GetEtcd() && !head.GetHasHistory() }
