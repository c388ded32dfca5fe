package sim

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// state is a model of the store of the services' keys. It is an [apply.State]. Like the real one it
// has no write-ahead log, so it survives its process only as of some commit since its last flush.
type state struct {
	items   []item // Sorted by key.
	applied storage.Applied
	// sum is a hash of the items, whatever the order in which they were written.
	sum uint64
	// unflushed has what is needed to undo each commit since the last flush, oldest first.
	unflushed []undo
}

// item is a key and its value. A nil value means that the key is absent.
type item struct{ key, value []byte }

type undo struct {
	applied storage.Applied
	items   []item
}

func (i item) hash() uint64 {
	if i.value == nil {
		return 0
	}
	return (xxhash.Sum64(i.key) | 1) * xxhash.Sum64(i.value)
}

func (s *state) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(s.items, key, func(i item, key []byte) int { return bytes.Compare(i.key, key) })
}

func (s *state) Applied() storage.Applied { return s.applied }

func (s *state) Get(key []byte) ([]byte, bool, error) {
	if i, found := s.find(key); found {
		return s.items[i].value, true, nil
	}
	return nil, false, nil
}

func (s *state) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	for i, _ := s.find(lower); i < len(s.items) && bytes.Compare(s.items[i].key, upper) < 0; i++ {
		if !visit(s.items[i].key, s.items[i].value) {
			break
		}
	}
	return nil
}

func (s *state) ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error {
	for i, _ := s.find(upper); i > 0 && bytes.Compare(s.items[i-1].key, lower) >= 0; i-- {
		if !visit(s.items[i-1].key, s.items[i-1].value) {
			break
		}
	}
	return nil
}

func (s *state) Commit(tx *rsm.Transaction, applied storage.Applied) error {
	s.unflushed, s.applied = append(s.unflushed, undo{applied: s.applied}), applied
	return tx.Flush(s)
}

// Set, Delete and DeleteRange are for Commit.
func (s *state) Set(key, value []byte) error {
	both := append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
	s.write(item{both[:len(key):len(key)], both[len(key):]})
	return nil
}

func (s *state) Delete(key []byte) error {
	s.write(item{key: bytes.Clone(key)})
	return nil
}

func (s *state) DeleteRange(lower, upper []byte) error {
	for i, _ := s.find(lower); i < len(s.items) && bytes.Compare(s.items[i].key, upper) < 0; {
		s.write(item{key: s.items[i].key})
	}
	return nil
}

func (s *state) write(next item) {
	last := &s.unflushed[len(s.unflushed)-1]
	last.items = append(last.items, s.replace(next))
}

func (s *state) replace(next item) (old item) {
	i, found := s.find(next.key)
	if old = (item{key: next.key}); found {
		old = s.items[i]
	}
	switch {
	case found && next.value == nil:
		s.items = slices.Delete(s.items, i, i+1)
	case found:
		s.items[i] = next
	case next.value != nil:
		s.items = slices.Insert(s.items, i, next)
	}
	s.sum += next.hash() - old.hash()
	return old
}

func (s *state) flush() { s.unflushed = nil }

// loseUnflushed takes the state back to some commit since the last flush.
func (s *state) loseUnflushed(d dice) {
	n := len(s.unflushed)
	for _, u := range slices.Backward(s.unflushed[pick(d, 0, n, d.IntN(n+1)):]) {
		for _, old := range u.items {
			s.replace(old)
		}
		s.applied = u.applied
	}
	s.flush()
}

// snapshot returns a flushed copy.
func (s *state) snapshot() state {
	return state{items: slices.Clone(s.items), applied: s.applied, sum: s.sum}
}
