package kvsvc

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxPageBytes bounds a page of a listing. With the few bytes that frame each entry, it
// is well under the 4 MiB that a reply may have.
const maxPageBytes = 3 << 20

// Query reads a key, or a page of keys, from the state.
func (s *Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.KVQuery
	if err := rsm.Decode(query, "kv query", &q); err != nil {
		return nil, err
	}
	if err := kvproto.ValidateQuery(&q); err != nil {
		return nil, err
	}
	var page wire.KVPage
	var err error
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		err = get(view, q.GetKey(), &page)
	case wire.KVQuery_KIND_LEASED:
		err = s.listLeased(view, &q, &page)
	default:
		err = list(view, &q, &page)
	}
	if err != nil {
		return nil, err
	}
	return proto.Marshal(&page)
}

func get(view *rsm.View, key []byte, page *wire.KVPage) error {
	stored, found := view.Get(recordKey(key))
	if !found {
		return nil
	}
	return addEntry(page, key, stored)
}

func list(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) (err error) {
	if page.Revision, err = latestRevision(view); err != nil {
		return err
	}
	prefix, after := q.GetKey(), q.GetAfter()
	limit := int(min(cmp.Or(q.GetLimit(), kvproto.MaxPageEntries), kvproto.MaxPageEntries))
	lower, upper := recordKey(prefix), rsm.PrefixEnd(recordKey(prefix))
	if bytes.Compare(after, prefix) >= 0 {
		lower = append(recordKey(after), 0)
	}
	size := 0
	for key, stored := range view.Range(lower, upper) {
		size += len(key) + len(stored)
		if n := len(page.GetEntries()); n == limit || n > 0 && size > maxPageBytes {
			page.More = true
			break
		}
		if err := addEntry(page, bytes.Clone(key[1:]), stored); err != nil {
			return err
		}
	}
	return nil
}

func addEntry(page *wire.KVPage, key, stored []byte) error {
	record, err := decodeRecord(key, stored)
	if err != nil {
		return err
	}
	page.Entries = append(page.Entries, &wire.KVEntry{Key: key, Record: record})
	return nil
}

func decodeRecord(key, stored []byte) (*wire.KVRecord, error) {
	var record wire.KVRecord
	if err := proto.Unmarshal(stored, &record); err != nil {
		return nil, fmt.Errorf("the stored record of key %s is damaged: %w", kvproto.Quote(string(key)), err)
	}
	return &record, nil
}

// latestRevision returns the revision of the latest change to any key, or zero.
func latestRevision(view *rsm.View) (uint64, error) {
	stored, _ := view.Get([]byte{revisionSpace})
	var latest wire.KVResult
	if err := proto.Unmarshal(stored, &latest); err != nil {
		return 0, fmt.Errorf("the stored revision of the keys is damaged: %w", err)
	}
	return latest.GetRevision(), nil
}

func recordKey(key []byte) []byte { return slices.Concat([]byte{recordSpace}, key) }
