package storage

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"
)

// perEntry is about how many commands share an entry under load.
const perEntry = 128

func benchStore(b *testing.B) *Store {
	s, err := Open(b.TempDir(), Options{})
	check(b, err)
	b.Cleanup(func() { _ = s.Close() })
	return s
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// reportCompactions reports the bytes compacted for each byte flushed.
func reportCompactions(b *testing.B, db *pebble.DB) {
	m := db.Metrics()
	b.ReportMetric(float64(m.Total().TableBytesCompacted)/float64(m.Levels[0].TableBytesFlushed+1), "compacted/flushed")
}

// benchWrites commits keys in sorted batches, beside the counters that services keep.
func benchWrites(b *testing.B, valueSize int, read bool, space string, next func() uint64) {
	s, values, ids := benchStore(b).State(), noise(1<<20), make([]uint64, perEntry)
	var key []byte
	for a := at(1, 1); int(a.Index-1)*perEntry < b.N; a.Index++ {
		for i := range ids {
			ids[i] = next()
		}
		slices.Sort(ids)
		batch := s.NewBatch()
		check(b, batch.Set([]byte("\x01cursor"), values[:20]))
		check(b, batch.Set([]byte(space[:1]+"count"), values[:16]))
		for _, id := range ids {
			key = binary.BigEndian.AppendUint64(append(key[:0], space...), id)
			var err error
			if read {
				_, _, err = s.Get(key)
			}
			if err == nil {
				err = batch.Set(key, values[rand.N(len(values)-valueSize):][:valueSize])
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		check(b, batch.Commit(a))
	}
	reportCompactions(b, s.db)
}

func BenchmarkReadAndOverwrite(b *testing.B) {
	benchWrites(b, 128, true, "\x04k", func() uint64 { return rand.Uint64N(100_000) })
}

func BenchmarkInsertInOrder(b *testing.B) {
	var id uint64
	benchWrites(b, 12, false, "\x03r", func() uint64 { id++; return id })
}

func BenchmarkAppendAndTruncate(b *testing.B) {
	s, data := benchStore(b), noise(perEntry*160)
	b.SetBytes(int64(len(data)))
	for i := uint64(1); b.Loop(); i++ {
		check(b, s.Log().Append(hard(1, 1, i), []*raftpb.Entry{{Index: new(i), Term: new(uint64(1)), Data: data}}))
		if i%2000 == 0 {
			check(b, commit(s.State(), at(i, 1), nil))
			check(b, s.Truncate(b.Context(), s.Log().Tail(10_000, 64<<20)-1))
		}
	}
	reportCompactions(b, s.Log().db)
}

func BenchmarkViewAndGet(b *testing.B) {
	s := benchStore(b).State()
	check(b, commit(s, at(1, 1), map[string]string{"key": "value"}))
	check(b, s.Flush())
	for b.Loop() {
		view, err := s.View()
		if err == nil {
			_, _, err = view.Get([]byte("key"))
			view.Close()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
