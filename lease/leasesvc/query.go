package leasesvc

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// listPage is how many leases one page of a listing holds. That is under 100 KiB.
const listPage = 4096

// Query looks leases up in the state, or lists them.
func (*Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.LeaseQuery
	if err := rsm.Decode(query, "lease query", &q); err != nil {
		return nil, err
	}
	var result wire.LeaseResult
	var err error
	switch {
	case q.GetKind() == wire.LeaseQuery_KIND_LOOKUP && q.GetBefore() == 0:
		err = answerLookup(view, q.GetIds(), &result)
	case q.GetKind() == wire.LeaseQuery_KIND_LIST && len(q.GetIds()) == 0:
		err = answerList(view, lease.ID(q.GetBefore()), &result)
	default:
		err = rsm.UnknownForm("lease query")
	}
	if err != nil {
		return nil, err
	}
	return proto.Marshal(&result)
}

func answerLookup(view *rsm.View, ids []uint64, result *wire.LeaseResult) error {
	if err := validateLength(len(ids)); err != nil {
		return err
	}
	var c codec
	n, err := c.readCounters(view)
	if err != nil {
		return err
	}
	for _, id := range ids {
		r, err := c.readRecord(view, lease.ID(id))
		if err != nil {
			return err
		}
		status := wire.LeaseStatus_LEASE_STATUS_OK
		if !r.exists() {
			status = n.absence(lease.ID(id))
		}
		result.Statuses = append(result.Statuses, status)
		appendTimes(result, r, view.Now())
		if hasLocks(view, lease.ID(id), r) {
			result.Ids = append(result.Ids, id)
		}
	}
	return nil
}

func answerList(view *rsm.View, before lease.ID, result *wire.LeaseResult) error {
	// Below zero comes the greatest ID.
	return new(codec).scanRecords(view, before-1, 0, func(id lease.ID, r record) bool {
		if result.More = len(result.GetIds()) == listPage; result.GetMore() {
			return false
		}
		result.Ids = append(result.Ids, uint64(id))
		appendTimes(result, r, view.Now())
		return true
	})
}

func appendTimes(result *wire.LeaseResult, r record, now rsm.Time) {
	result.TtlMillis = append(result.TtlMillis, leaseproto.ToMillis(r.ttl))
	result.RemainingNanos = append(result.RemainingNanos, max(0, int64(r.deadline-now)))
}
