package storage

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// A filter is full at keysPerWord keys for each of its 8-byte words. It then takes about one absent key in
	// forty for present.
	keysPerWord = 6
	// A space's first filter has firstFilterWords, and each later one filterGrowth times as many.
	firstFilterWords = 1 << 10
	filterGrowth     = 4
	// Loading a filter is paid for by the lookups that it would have saved: one for each keysPerLookup keys that
	// it has room for.
	keysPerLookup = 32
	// A load pauses after each loadStep keys. A value counts as one more key for each bytesPerKey.
	loadStep    = 2048
	bytesPerKey = 512
)

// keyFilters tells that a key is absent, without asking pebble. That would search every memtable, and cost more
// than all the rest of a put of a new key.
//
// It has a Bloom filter for each [spaceOf] in which many lookups find nothing. From when a filter is created, each
// commit adds its keys to it. A goroutine adds the keys that exist already, and only then is the filter used. Keys
// are never removed, so a full filter is dropped, and later replaced.
//
// It belongs to the goroutine that commits.
type keyFilters struct {
	// limit bounds the words of all the filters. One filter may have half of them.
	limit  int
	spaces map[int]*filteredSpace
}

type filteredSpace struct {
	filter *keyFilter // Nil while there is none.
	// words is the size of the latest filter, and capped says that the limit kept it from being larger.
	words  int
	capped bool
	// wasted counts the lookups that have found nothing while there was no filter.
	wasted int
}

func newKeyFilters(bytes int64) *keyFilters {
	return &keyFilters{limit: int(bytes / 8), spaces: map[int]*filteredSpace{}}
}

// lacks reports whether key is known to be absent.
func (k *keyFilters) lacks(key []byte) bool {
	s := k.spaces[spaceOf(key)]
	// A key of one byte sorts before the rest of its space, so a load does not find it.
	return len(key) > 1 && s != nil && s.filter != nil && s.filter.loaded.Load() && !s.filter.mayHave(key)
}

// noteAbsent records that pebble did not find key. If it returns a filter, the caller must load it.
func (k *keyFilters) noteAbsent(key []byte) *keyFilter {
	s := k.spaces[spaceOf(key)]
	if s == nil {
		s = &filteredSpace{}
		k.spaces[spaceOf(key)] = s
	}
	if s.filter != nil {
		return nil
	}
	wanted := max(s.words*filterGrowth, firstFilterWords)
	words := min(wanted, k.limit/2)
	if s.wasted++; s.wasted*keysPerLookup < words*keysPerWord {
		return nil
	}
	s.wasted = 0
	if words = min(words, k.limit-k.used()); words < firstFilterWords {
		return nil
	}
	s.words, s.capped, s.filter = words, words < wanted, &keyFilter{words: make([]atomic.Uint64, words)}
	return s.filter
}

func (k *keyFilters) used() (words int) {
	for _, s := range k.spaces {
		if s.filter != nil {
			words += s.words
		}
	}
	return words
}

// update adds the keys of a batch that is being committed.
func (k *keyFilters) update(b *pebble.Batch) error {
	var s *filteredSpace
	for r, space := b.Reader(), -1; ; {
		kind, key, _, more, err := r.Next()
		if !more {
			return err
		}
		if spaceOf(key) != space {
			space = spaceOf(key)
			s = k.spaces[space]
		}
		if kind == pebble.InternalKeyKindSet && s != nil && s.filter != nil && !s.filter.add(key) {
			switch loaded := s.filter.loaded.Load(); {
			case loaded && !s.capped:
				s.wasted = s.words * keysPerWord // The filter has been of use, so a larger one need not wait.
			case !loaded && s.capped:
				s.wasted = -s.words * keysPerWord // The space is too large for any filter, so try again only rarely.
			}
			s.filter = nil
		}
	}
}

// reset drops the filters, before keys enter the state other than by a commit.
func (k *keyFilters) reset() {
	for _, s := range k.spaces {
		if s.filter != nil {
			s.filter.abandon()
		}
	}
	clear(k.spaces)
}

// keyFilter is a Bloom filter in which a key's bits share one word. It is safe for concurrent use.
type keyFilter struct {
	words  []atomic.Uint64
	keys   atomic.Int64
	loaded atomic.Bool
}

func (f *keyFilter) place(key []byte) (word *atomic.Uint64, bits uint64) {
	h := xxhash.Sum64(key)
	return &f.words[h>>32*uint64(len(f.words))>>32], 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63)
}

func (f *keyFilter) mayHave(key []byte) bool {
	word, bits := f.place(key)
	return word.Load()&bits == bits
}

// add adds a key, and reports whether the filter has room for more.
func (f *keyFilter) add(key []byte) bool {
	if word, bits := f.place(key); word.Load()&bits != bits {
		word.Or(bits)
		f.keys.Add(1)
	}
	return f.keys.Load() < f.capacity()
}

func (f *keyFilter) capacity() int64 { return int64(len(f.words)) * keysPerWord }

// abandon makes the filter count as full, which ends its load.
func (f *keyFilter) abandon() { f.keys.Store(f.capacity()) }

// startLoad adds to f the keys that exist in a space, on a goroutine that closing the state waits for. It abandons
// the filter if they would fill most of it, or cannot be read.
func (s *State) startLoad(f *keyFilter, space int) {
	if !s.guard.enterIfOpen() {
		return
	}
	go func() {
		defer s.guard.leave()
		if s.loadFilter(f, space) {
			f.loaded.Store(true)
		} else {
			f.abandon()
		}
	}()
}

func (s *State) loadFilter(f *keyFilter, space int) bool {
	from := binary.BigEndian.AppendUint16(nil, uint16(space))
	end, room := rsm.PrefixEnd(from), true
	for budget := f.capacity() * 3 / 4; budget > 0; time.Sleep(pause) {
		var read int64
		err := s.Scan(from, end, func(key, value []byte) bool {
			if read, room = read+1+int64(len(value)/bytesPerKey), f.add(key); read >= loadStep {
				from = append(append([]byte(nil), key...), 0)
			}
			return room && read < loadStep
		})
		if err != nil || !room || read < loadStep {
			return err == nil && room
		}
		budget -= read
	}
	return false
}
