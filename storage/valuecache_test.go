package storage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
)

func TestGetForUpdateAlwaysReturnsTheLatestValue(t *testing.T) {
	for seed, hashes := range []uint64{1 << 63, 40} { // With few hashes, keys collide.
		s, want := open(t, vfs.NewMem()).State(), map[string]string{}
		s.cache.limit, s.cache.hash = 2*cacheChunk+100*indexCost, func(key []byte) uint64 { return xxhash.Sum64(key) % hashes }
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		anyKey := func() string { return fmt.Sprintf("%c%d", 'a'+random.IntN(3), random.IntN(30)) }
		hits, evictions := 0, false
		for step := range bubble.Size(4000, 2000) {
			key := anyKey()
			if s.cache.find(s.cache.hash([]byte(key)), []byte(key)) != nil {
				hits++
			}
			got, found, err := s.GetForUpdate([]byte(key))
			if value, exists := want[key]; string(got) != value || found != exists || err != nil {
				t.Fatalf("seed %d, step %d: %s has %.20q, %v, %v; want %.20q, %v", seed, step, key, got, found, err, value, exists)
			}
			clear(got) // The caller owns it.

			b, value := s.NewBatch(), fmt.Sprint(step, strings.Repeat("v", random.IntN(maxCachedSize+100)))
			switch n := random.IntN(1000); {
			case n < 2:
				want = map[string]string{key: value}
				check(t, install(s, stream(at(1, 1), want)))
			case n < 4:
				added, err := s.Prepare(func(visit func(key, value []byte) bool) error { visit([]byte(key), []byte(value)); return nil })
				check(t, err)
				check(t, added.Add())
				want[key] = value
			case n < 8:
				lower := key[:1+random.IntN(2)]
				upper := max(anyKey(), key+"0")
				check(t, b.DeleteRange([]byte(lower), []byte(upper)))
				maps.DeleteFunc(want, func(key, _ string) bool { return lower <= key && key < upper })
			case n < 100:
				check(t, b.Delete([]byte(key)))
				delete(want, key)
			case n < 200:
				key = anyKey() // One that was not read.
				fallthrough
			default:
				check(t, b.Set([]byte(key), []byte(value)))
				want[key] = value
			}
			check(t, b.Commit(at(1, 1)))
			if evictions = evictions || s.cache.firstChunk > 0; int64(len(s.cache.chunks))*cacheChunk > s.cache.limit {
				t.Fatalf("seed %d: the cache has %d chunks", seed, len(s.cache.chunks))
			}
		}
		if hits < 100 || !evictions {
			t.Errorf("seed %d: %d hits; evictions: %v", seed, hits, evictions)
		}
	}
}
