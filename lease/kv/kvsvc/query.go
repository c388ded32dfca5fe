package kvsvc

import (
	"bytes"
	"cmp"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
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
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		if stored, found := view.Get(recordKey(q.GetKey())); found {
			addEntry(view, &page, q.GetKey(), stored)
		}
	case wire.KVQuery_KIND_LEASED:
		s.listLeased(view, &q, &page)
	default:
		if len(q.GetPlaceOf()) > 0 {
			s.queues.placeOf(q.GetPlaceOf(), &page)
		} else if q.GetFront() == 0 {
			list(view, &q, &page)
		} else if err := s.queues.front(view, q.GetKey(), int(q.GetFront()), &page); err != nil {
			return nil, err
		}
	}
	return rsm.Encode(&page), view.Err()
}

func list(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) {
	page.Revision = latestRevision(view)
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
		addEntry(view, page, bytes.Clone(key[1:]), stored)
	}
}

// listLeased answers with a page of the keys on a lease, without their values.
func (s *Service) listLeased(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) {
	size := 0
	for a := range s.leases.Attachments(view, lease.ID(q.GetLease()), nil) {
		if a.Service != rsm.KV || a.Name <= string(q.GetAfter()) {
			continue
		}
		if size += len(a.Name); size > maxPageBytes {
			page.More = true
			break
		}
		stored, _ := view.Get(recordKey([]byte(a.Name)))
		entry := addEntry(view, page, []byte(a.Name), stored)
		entry.Record.Value, entry.ByObserver = nil, a.ByObserver
	}
}

func addEntry(view *rsm.View, page *wire.KVPage, key, stored []byte) *wire.KVEntry {
	entry := &wire.KVEntry{Key: key, Record: decodeRecord(view, key, stored)}
	page.Entries = append(page.Entries, entry)
	return entry
}
