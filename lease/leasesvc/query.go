package leasesvc

import (
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// listPage is how many leases one page of a listing holds. That is under 160 KiB.
const listPage = 4096

// keysPageBytes bounds the keys in one page of a lease's keys.
const keysPageBytes = 3 << 20

// Query looks leases up in the state, or lists them or the keys on one.
func (s *Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.LeaseQuery
	if err := rsm.Decode(query, "lease query", &q); err != nil {
		return nil, err
	}
	if n := len(q.GetIds()); n > leaseproto.MaxPerRequest {
		return nil, validateLength(n)
	}
	if q.GetEtcd() {
		resolveAll(view, q.GetIds())
	}
	var result wire.LeaseResult
	switch {
	case q.GetKind() == wire.LeaseQuery_KIND_KEYS && q.GetBefore() == 0 && len(q.GetIds()) == 1:
		s.answerLookup(view, &q, &result)
		answerKeys(view, lease.ID(q.GetIds()[0]), string(q.GetAfter()), &result)
	case len(q.GetAfter()) > 0:
		return nil, rsm.UnknownForm("lease query")
	case q.GetKind() == wire.LeaseQuery_KIND_LOOKUP && q.GetBefore() == 0:
		if err := validateLength(len(q.GetIds())); err != nil {
			return nil, err
		}
		s.answerLookup(view, &q, &result)
	case q.GetKind() == wire.LeaseQuery_KIND_LIST && len(q.GetIds()) == 0:
		s.answerList(view, &q, &result)
	default:
		return nil, rsm.UnknownForm("lease query")
	}
	return rsm.Encode(&result), view.Err()
}

func (s *Service) answerLookup(view *rsm.View, q *wire.LeaseQuery, result *wire.LeaseResult) {
	var c codec
	n, latest := readCounters(view), s.index.deadlinesFor(view)
	for _, id := range q.GetIds() {
		r, status := latest.update(lease.ID(id), c.readRecord(view, lease.ID(id))), statusOK
		if !r.exists() {
			status = n.absence(lease.ID(id))
		}
		result.Statuses = append(result.Statuses, status)
		appendTimes(result, r, latest.now, q.GetEtcd())
		if r.attachments > 0 && r.deadline > latest.now && hasLocks(view, lease.ID(id)) {
			result.Ids = append(result.Ids, id)
		}
	}
}

// hasLocks reports whether a lease has a key under one of the prefixes that package lock uses.
func hasLocks(view *rsm.View, id lease.ID) bool {
	for _, prefix := range kvproto.QueueRoots {
		for range view.Prefix(attachmentKey(id, rsm.KV, []byte(prefix))) {
			return true
		}
	}
	return false
}

func (s *Service) answerList(view *rsm.View, q *wire.LeaseQuery, result *wire.LeaseResult) {
	latest := s.index.deadlinesFor(view)
	// If before is zero, the subtraction wraps round to the greatest ID.
	new(codec).scanRecords(view, lease.ID(q.GetBefore())-1, 0, func(id lease.ID, r record) bool {
		if result.More = len(result.GetIds()) == listPage; result.GetMore() {
			return false
		}
		result.Ids = append(result.Ids, uint64(id))
		if q.GetEtcd() && r.aliased {
			result.EtcdIds = append(result.EtcdIds, readAlias(view, id))
		} else if q.GetEtcd() {
			result.EtcdIds = append(result.EtcdIds, int64(id))
		}
		appendTimes(result, latest.update(id, r), latest.now, q.GetEtcd())
		return true
	})
}

func answerKeys(view *rsm.View, id lease.ID, after string, result *wire.LeaseResult) {
	size := 0
	for a := range readAccess(view, id, nil).attachments {
		if a.Service != rsm.KV || a.Name <= after {
			continue
		}
		if size += len(a.Name); size > keysPageBytes {
			result.More = true
			return
		}
		result.Keys = append(result.Keys, []byte(a.Name))
	}
}

// appendTimes adds a lease's TTL and the time that it has left. A view can show a commit a moment
// before its time does, so a deadline may be more than a TTL after now.
func appendTimes(result *wire.LeaseResult, r record, now rsm.Time, etcd bool) {
	remaining := min(r.deadline.Sub(now), r.ttl)
	if !etcd {
		remaining = max(remaining, 0)
	}
	result.TtlMillis = append(result.TtlMillis, leaseproto.ToMillis(r.ttl))
	result.RemainingNanos = append(result.RemainingNanos, int64(remaining))
}
