package kvsvc

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// Query implements [rsm.Service].
func (s *Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.KVQuery
	if err := rsm.Decode(query, "kv query", &q); err != nil {
		return nil, err
	}
	if q.GetTxn() != nil && unknownInTxn(q.GetTxn()) {
		return nil, rsm.UnknownForm("kv query")
	}
	if err := kvproto.ValidateQuery(&q); err != nil {
		return nil, err
	}
	answer, err := s.answer(view, &q)
	if err = cmp.Or(view.Err(), err); err != nil {
		return nil, err
	}
	return rsm.Encode(answer), nil
}

func (s *Service) answer(view *rsm.View, q *wire.KVQuery) (_ proto.Message, err error) {
	page := &wire.KVPage{}
	switch kind := q.GetKind(); {
	case kind == wire.KVQuery_KIND_TXN:
		return queryTxn(view, q.GetTxn(), q.GetPaged())
	case kind == wire.KVQuery_KIND_HISTORY:
		head := readHead(view)
		head.Floor = oldestReadable(head)
		return &wire.KVHistory{Head: head, Retention: history.Retention(readSingleton(view, trimmingSpace, &wire.KVTrimming{}))}, nil
	case kind == wire.KVQuery_KIND_GET:
		err = get(view, q, page)
	case kind == wire.KVQuery_KIND_LEASED:
		s.listLeased(view, q, page)
	case len(q.GetPlaceOf()) > 0:
		s.queues.placeOf(q.GetPlaceOf(), page)
	case q.GetFront() > 0:
		err = s.queues.front(view, q.GetKey(), int(q.GetFront()), page)
	default:
		err = list(view, q, page)
	}
	return page, err
}

func get(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) error {
	m, err := momentAt(view, q.GetRevision())
	if err != nil {
		return err
	}
	if stored := m.get(q.GetKey()); stored != nil {
		addEntry(view, page, q.GetKey(), stored)
	}
	return nil
}

func list(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) error {
	op := &wire.KVOp{Kind: wire.KVOp_KIND_RANGE, Keys: kvproto.Prefixed(q.GetKey()), Limit: q.GetLimit(), Revision: q.GetRevision()}
	if after := q.GetAfter(); len(after) > 0 && bytes.Compare(after, q.GetKey()) >= 0 {
		op.Keys = kvproto.Rest(op.GetKeys(), after, false)
	}
	var outcome wire.KVOutcome
	err := (&scanner{view: view, unlimited: true, paged: true}).read(op, &outcome)
	page.Entries, page.More, page.Revision = outcome.GetEntries(), outcome.GetMore(), cmp.Or(q.GetRevision(), readHead(view).GetRevision())
	page.Repeatable = page.GetMore() && view.Versions().GetProtocol() >= historyProtocol
	return err
}

// listLeased answers with a page of the keys on a lease, without their values.
func (s *Service) listLeased(view *rsm.View, q *wire.KVQuery, page *wire.KVPage) {
	size := 0
	for a := range s.leases.Attachments(view, lease.ID(q.GetLease()), nil) {
		if a.Service != rsm.KV || a.Name <= string(q.GetAfter()) {
			continue
		}
		if size += len(a.Name); size > kvproto.MaxAnswerBytes {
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
