package kvsvc

import (
	"bytes"
	"cmp"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
)

// allHold reports whether a transaction's conditions hold. It stops at the first that does not.
func (p *plan) allHold(conditions []*wire.KVCondition) (bool, error) {
	for _, c := range conditions {
		if holds, err := p.holds(c); !holds {
			return false, err
		}
	}
	return true, nil
}

// holds reports whether every key in a condition's range meets it. If there is none, the numbers are
// taken as zero, and no comparison of a value holds.
func (p *plan) holds(c *wire.KVCondition) (bool, error) {
	found, holds := false, true
	err := p.each(moment{view: p.view}, c.GetKeys(), false, func(key, stored []byte) bool {
		if p.compared != nil {
			p.compared(key)
		}
		found, holds = true, p.meets(c, decodeRecord(p.view, key, stored))
		return holds && !asksExistence(c)
	})
	if !found {
		holds = c.GetField() != wire.KVCondition_FIELD_VALUE && p.meets(c, nil)
	}
	return holds && err == nil, err
}

// asksExistence reports whether c is that the version is above zero. Every key meets that, so the
// first decides it.
func asksExistence(c *wire.KVCondition) bool {
	return c.GetField() == wire.KVCondition_FIELD_VERSION && c.GetComparison() == wire.KVCondition_COMPARISON_GREATER && c.GetNumber() == 0
}

// numberOf returns a field of a record, other than its value.
func numberOf(field wire.KVCondition_Field, r *wire.KVRecord) uint64 {
	switch field {
	case wire.KVCondition_FIELD_REVISION:
		return r.GetRevision()
	case wire.KVCondition_FIELD_CREATED:
		return created(r)
	case wire.KVCondition_FIELD_VERSION:
		return version(r)
	default:
		return r.GetLease()
	}
}

func (p *plan) meets(c *wire.KVCondition, r *wire.KVRecord) bool {
	var order int
	switch {
	case c.GetField() == wire.KVCondition_FIELD_VALUE:
		order = bytes.Compare(r.GetValue(), c.GetValue())
	case p.etcd && c.GetField() == wire.KVCondition_FIELD_LEASE:
		order = cmp.Compare(kvproto.EtcdLease(r), int64(c.GetNumber()))
	case p.etcd:
		order = cmp.Compare(int64(numberOf(c.GetField(), r)), int64(c.GetNumber()))
	default:
		order = cmp.Compare(numberOf(c.GetField(), r), c.GetNumber())
	}
	switch c.GetComparison() {
	case wire.KVCondition_COMPARISON_EQUAL:
		return order == 0
	case wire.KVCondition_COMPARISON_NOT_EQUAL:
		return order != 0
	case wire.KVCondition_COMPARISON_LESS:
		return order < 0
	default:
		return order > 0
	}
}
