package kv_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
)

func TestLaterVersionsCountAgainstTheLimitOfAReadOfThePast(t *testing.T) {
	s := newStore(t)
	s.put("k", []byte("small"), 0)
	past, err := s.History(t.Context())
	must(t, err)
	for range 8 {
		s.put("k", make([]byte, 1<<20), 0)
	}
	txn := kv.Txn{Then: []kv.Op{kv.Put{Key: "other"}}}
	for range 9 {
		txn.Then = append(txn.Then, kv.Count{Keys: kv.Key("k"), Revision: past.Latest})
	}
	if _, err := s.Txn(t.Context(), txn); !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("a transaction that reads 72 MiB to count one small key gives %v", err)
	}
	_, err = s.Txn(t.Context(), kv.Txn{Then: txn.Then[:8]})
	must(t, err)
}

func TestReplayOfBusyKeysTakesFewReadsForEachChange(t *testing.T) {
	const changes = 3000
	s := newStore(t)
	var want []string
	for i := range changes {
		key, value := fmt.Sprint("k", i%3), strconv.Itoa(i)
		if i%1000 == 700 {
			_, _, err := s.DeleteRange(t.Context(), kv.Key(key))
			must(t, err)
			value = ""
		} else {
			s.put(key, []byte(value), 0)
		}
		want = append(want, key+"="+value)
	}
	s.restart()
	reads := &countedReads{Reader: s.log.State()}
	feed, err := s.service.OpenFeed(encode(&wire.KVWatch{After: new(uint64)}), func(read func(*rsm.View) error) error { return read(rsm.NewView(reads, rsm.KV, 0)) })
	must(t, err)
	defer feed.Close()
	var got []string
	for {
		message, err := feed.Next()
		if must(t, err); message == nil && len(got) > 0 {
			break
		}
		var events wire.KVEvents
		must(t, rsm.Decode(message, "events", &events))
		for _, e := range events.GetEvents() {
			var record wire.KVRecord
			must(t, rsm.Decode(e.GetRecord(), "record", &record))
			got = append(got, fmt.Sprintf("%s=%s", e.GetKey(), record.GetValue()))
		}
	}
	if !slices.Equal(got, want) || reads.n > 3*changes {
		t.Errorf("%d changes took %d reads; are they the right ones: %v", len(got), reads.n, slices.Equal(got, want))
	}
}
