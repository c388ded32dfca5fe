package kvsvc

import (
	"bytes"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// scanner does the reads of one request, and keeps them within its limits.
type scanner struct {
	view *rsm.View
	// unlimited lifts the limits on what is scanned. It is for a query that reads one range, once.
	unlimited bool
	// paged makes a range stop, and not fail, when its answer is full.
	paged bool
	// These are as in [wire.KVTxn].
	etcd, largeAnswer bool

	keys, weight, answerBytes int
}

func newScanner(view *rsm.View, txn *wire.KVTxn) scanner {
	return scanner{view: view, etcd: txn.GetEtcd(), largeAnswer: txn.GetLargeAnswer()}
}

var (
	errScansTooMuch = rsm.Errorf(rsm.ErrLimit, "the request would look at over %d keys or %d MiB at once, which is the limit: "+
		"narrow its ranges, or read or delete them in batches", kvproto.MaxScannedKeys, kvproto.MaxScannedBytes>>20)
	errScansTooManyBytes = rsm.Errorf(rsm.ErrLimit, "the request would look at over %d MiB at once, which is the limit: "+
		"narrow its ranges, or read or delete them in batches", kvproto.MaxScannedBytes>>20)
)

// charge counts a key that has been looked at, as if it were to be deleted.
func (s *scanner) charge(key, stored []byte) error {
	s.keys, s.weight = s.keys+1, s.weight+storedWeight(key, stored, true)
	switch {
	case s.unlimited:
	case s.etcd && s.weight > kvproto.MaxScannedBytes:
		return errScansTooManyBytes
	case !s.etcd && (s.keys > kvproto.MaxScannedKeys || s.weight > kvproto.MaxScannedBytes):
		return errScansTooMuch
	}
	return nil
}

func (s *scanner) maxAnswerBytes() int {
	if s.largeAnswer {
		return kvproto.MaxScannedBytes
	}
	return kvproto.MaxAnswerBytes
}

func (s *scanner) errAnswerTooLarge() error {
	return rsm.Mark(rsm.Errorf(rsm.ErrLimit, "the transaction would return over %d MiB, which is the limit: "+
		"limit its ranges, or read them outside it", s.maxAnswerBytes()>>20), kvproto.ErrAnswerTooLarge)
}

// each visits the keys in a range and their encoded records, until visit returns false.
func (s *scanner) each(m moment, keys *wire.KVRange, reverse bool, visit func(key, stored []byte) bool) error {
	if m.past != 0 {
		m.passOver = func(key, stored []byte) { _ = s.charge(key, stored) } // The next charge returns the error.
	}
	for key, stored := range m.scan(keys, reverse) {
		if err := s.charge(key, stored); err != nil || stored != nil && !visit(key, stored) {
			return err
		}
	}
	return nil
}

// read runs a range or a count.
func (s *scanner) read(op *wire.KVOp, outcome *wire.KVOutcome) error {
	m, err := momentAt(s.view, op.GetRevision())
	if err != nil {
		return err
	}
	if op.GetSelection() != nil {
		return s.readSelection(m, op, outcome)
	}
	full, counts := false, kvproto.Counts(op)
	err = s.each(m, op.GetKeys(), op.GetReverse(), func(key, stored []byte) bool {
		if counts {
			outcome.Count++
		}
		switch n := len(outcome.GetEntries()); {
		case op.GetKind() == wire.KVOp_KIND_COUNT, outcome.GetMore():
		case n > 0 && n == int(op.GetLimit()), s.paged && n == kvproto.MaxPageEntries:
			outcome.More = true
		case !s.answer(outcome, key, stored, op.GetKeysOnly()):
			outcome.More, full = true, true
		}
		return !outcome.GetMore() || counts && (s.paged || !full)
	})
	if full && !s.paged {
		return s.errAnswerTooLarge()
	}
	return err
}

// answer adds an entry to an outcome, and reports whether the answer had room for it.
func (s *scanner) answer(outcome *wire.KVOutcome, key, stored []byte, keyOnly bool) bool {
	record := decodeRecord(s.view, key, stored)
	record.Skips = nil
	size := len(key) + len(stored)
	if keyOnly {
		size -= len(record.GetValue())
		record.Value = nil
	}
	if s.answerBytes += size; s.answerBytes > s.maxAnswerBytes() {
		return false
	}
	outcome.Entries = append(outcome.Entries, &wire.KVEntry{Key: bytes.Clone(key), Record: record})
	return true
}
