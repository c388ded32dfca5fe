package storage

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/bubble"
)

// create looks for each of some new keys, and then writes it. It returns how many the filter knew to be absent.
func create(t *testing.T, s *State, keys ...string) (filtered int) {
	t.Helper()
	b := s.NewBatch()
	for _, key := range keys {
		if s.filters.lacks([]byte(key)) {
			filtered++
		}
		if _, found, err := s.GetForUpdate([]byte(key)); found || err != nil {
			t.Fatalf("the new key %s gave %v, %v", key, found, err)
		}
		check(t, b.Set([]byte(key), nil))
	}
	check(t, b.Commit(at(1, 1)))
	return filtered
}

func TestFilterKnowsMostNewKeysToBeAbsentAndNoKeyThatExists(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s, random := open(t, vfs.NewMem()).State(), rand.New(rand.NewPCG(1, 0))
		s.filters = newKeyFilters(1 << 20)
		newKeys := func(n int) (keys []string) {
			for range n {
				keys = append(keys, fmt.Sprint("k\x00", random.Uint64()))
			}
			return keys
		}
		// grow adds keys, while filters are loaded and replaced.
		grow := func(all []string, rounds int) {
			filtered := 0
			for range rounds {
				keys := newKeys(200)
				filtered, all = filtered+create(t, s, keys...), append(all, keys...)
				time.Sleep(pause)
				for _, key := range all {
					if s.filters.lacks([]byte(key)) {
						t.Fatalf("among %d keys, %q is taken for absent", len(all), key)
					}
				}
			}
			if filtered < rounds*200/2 {
				t.Fatalf("%d of %d new keys were known to be absent", filtered, rounds*200)
			}
		}
		create(t, s, "k")
		grow([]string{"k"}, 45)

		installed, all := map[string]string{}, newKeys(2*loadStep)
		for _, key := range all {
			installed[key] = ""
		}
		check(t, install(s, stream(at(1, 1), installed)))
		grow(all, 10)

		key := newKeys(1)[0]
		added, err := s.Prepare(func(visit func(key, value []byte) bool) error { visit([]byte(key), nil); return nil })
		check(t, err)
		check(t, added.Add())
		if _, found, err := s.GetForUpdate([]byte(key)); !found {
			t.Fatalf("a key that was added is not found: %v", err)
		}
	})
}

func TestSpaceThatIsTooLargeForAFilterIsRarelyReadAgain(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := open(t, vfs.NewMem()).State()
		s.filters = newKeyFilters(2 * 8 * firstFilterWords)
		var last *keyFilter
		loads := 0
		for round := range 120 {
			var keys []string
			for i := range 100 {
				keys = append(keys, fmt.Sprint("kk", round, "/", i))
			}
			create(t, s, keys...)
			if f := s.filters.spaces[spaceOf([]byte("kk"))].filter; f != nil && f != last {
				last, loads = f, loads+1
			}
			time.Sleep(pause)
		}
		if loads != 2 {
			t.Errorf("%d filters were loaded; want one that filled, and one that had no room", loads)
		}
	})
}
