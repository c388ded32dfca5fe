package kvsvc

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
)

// candidate is a key that has passed a selection's filter, with what it is sorted by. Its record is read
// again if it is selected, so that a sort holds no values that it does not compare.
type candidate struct {
	key    []byte
	number uint64
	value  []byte
}

// readSelection runs a range that is filtered or sorted. With a limit, it holds at most twice that many keys.
func (s *scanner) readSelection(m moment, op *wire.KVOp, outcome *wire.KVOutcome) error {
	selection, limit := op.GetSelection(), int(op.GetLimit())
	var (
		kept   []candidate
		size   int
		record wire.KVRecord
	)
	narrow := func() {
		slices.SortFunc(kept, func(a, b candidate) int { return compareCandidates(a, b, op) })
		if limit > 0 && len(kept) > limit {
			kept, outcome.More, size = slices.Delete(kept, limit, len(kept)), true, 0
			for _, c := range kept {
				size += c.weight()
			}
		}
	}
	err := s.each(m, op.GetKeys(), false, func(key, stored []byte) bool {
		outcome.Count++
		if among := uint64(selection.GetAmong()); among > 0 && outcome.GetCount() > among || !passes(selection, decodeInto(&record, s.view, key, stored)) {
			return true
		}
		c := newCandidate(selection.GetOrder(), key, &record)
		if kept, size = append(kept, c), size+c.weight(); len(kept) == 2*limit {
			narrow()
		}
		return size <= kvproto.MaxScannedBytes
	})
	if size > kvproto.MaxScannedBytes {
		err = errScansTooManyBytes
	}
	if err != nil {
		return err
	}
	narrow()
	for _, c := range kept {
		if !s.answer(outcome, c.key, m.get(c.key), op.GetKeysOnly()) {
			return s.errAnswerTooLarge()
		}
	}
	return nil
}

func passes(s *wire.KVSelection, r *wire.KVRecord) bool {
	within := func(n uint64, least, most int64) bool { return int64(n) >= least && (most == 0 || int64(n) <= most) }
	return within(r.GetRevision(), s.GetMinRevision(), s.GetMaxRevision()) && within(created(r), s.GetMinCreated(), s.GetMaxCreated())
}

func newCandidate(order wire.KVCondition_Field, key []byte, r *wire.KVRecord) candidate {
	c := candidate{key: bytes.Clone(key)}
	if order == wire.KVCondition_FIELD_VALUE {
		c.value = r.GetValue()
	} else if order != wire.KVCondition_FIELD_UNSPECIFIED {
		c.number = numberOf(order, r)
	}
	return c
}

func (c candidate) weight() int { return changeFraming + len(c.key) + len(c.value) }

func compareCandidates(a, b candidate, op *wire.KVOp) int {
	byKey := bytes.Compare(a.key, b.key)
	order := cmp.Or(cmp.Compare(a.number, b.number), bytes.Compare(a.value, b.value))
	if op.GetSelection().GetOrder() == wire.KVCondition_FIELD_UNSPECIFIED {
		order = byKey
	}
	if op.GetReverse() {
		order = -order
	}
	return cmp.Or(order, byKey)
}
