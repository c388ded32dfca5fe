package kv_test

import (
	"errors"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
)

func TestBatchesThatFailMidwayDoNotClaimThatNothingChanged(t *testing.T) {
	s := newStore(t)
	s.fill(150, nil)
	fenced := kv.WithFence(kv.Fence{Key: "k/000000", Token: s.revision(t, "k/000000")}) // The first batch deletes it.
	deleted, err := s.DeleteInBatches(t.Context(), kv.Prefix("k/"), fenced)
	if deleted == 0 || !errors.Is(err, kv.ErrFenced) || !errors.Is(err, rsm.ErrOutcomeUnknown) || errors.Is(err, rsm.ErrNotApplied) {
		t.Errorf("deleted %d, and then: %v", deleted, err)
	}
	if deleted, err = s.DeleteInBatches(t.Context(), kv.Prefix("k/"), fenced); deleted > 0 || !errors.Is(err, rsm.ErrNotApplied) {
		t.Errorf("the repeat deleted %d: %v", deleted, err)
	}
}

func TestExistsLooksAtOneKey(t *testing.T) {
	s := newStore(t)
	s.fill(101, nil)
	var txn kv.Txn
	for range kv.MaxTxnOps { // If each looked at every key, they would pass the limit.
		txn.If = append(txn.If, kv.Prefix("k/").Exists())
	}
	if result, err := s.Txn(t.Context(), txn); err != nil || !result.Succeeded {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestOptionsThatAskForNothingLeaveATransactionARead(t *testing.T) {
	s := newStore(t)
	s.put("k", nil, 0)
	first := s.revision(t, "k")
	_, err := s.Txn(t.Context(), kv.Txn{Then: []kv.Op{kv.Count{Keys: kv.Prefix("")}}}, kv.WithIdempotencyKey(""))
	must(t, err)
	if s.put("k", nil, 0); s.revision(t, "k") != first+1 {
		t.Error("the transaction went through the log")
	}
}
