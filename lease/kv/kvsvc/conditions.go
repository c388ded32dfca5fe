package kvsvc

import (
	"bytes"
	"cmp"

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
		found, holds = true, meets(c, decodeRecord(p.view, key, stored))
		return holds && !asksExistence(c)
	})
	if !found {
		holds = c.GetField() != wire.KVCondition_FIELD_VALUE && meets(c, nil)
	}
	return holds && err == nil, err
}

// asksExistence reports whether c is that the version is above zero. Every key meets that, so the
// first decides it.
func asksExistence(c *wire.KVCondition) bool {
	return c.GetField() == wire.KVCondition_FIELD_VERSION && c.GetComparison() == wire.KVCondition_COMPARISON_GREATER && c.GetNumber() == 0
}

func meets(c *wire.KVCondition, r *wire.KVRecord) bool {
	var order int
	switch c.GetField() {
	case wire.KVCondition_FIELD_VALUE:
		order = bytes.Compare(r.GetValue(), c.GetValue())
	case wire.KVCondition_FIELD_REVISION:
		order = cmp.Compare(r.GetRevision(), c.GetNumber())
	case wire.KVCondition_FIELD_CREATED:
		order = cmp.Compare(created(r), c.GetNumber())
	case wire.KVCondition_FIELD_VERSION:
		order = cmp.Compare(version(r), c.GetNumber())
	default:
		order = cmp.Compare(r.GetLease(), c.GetNumber())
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
