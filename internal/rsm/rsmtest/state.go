package rsmtest

import (
	"bytes"
	"iter"
	"maps"
	"slices"
)

// State is an [rsm.Reader] and [rsm.Writer] in memory. The zero value is empty.
type State struct {
	values map[string][]byte
	keys   []string // The keys in order. It is reset to nil when a key is added or deleted.
}

// Len returns the number of keys.
func (s *State) Len() int { return len(s.values) }

// Equal reports whether two states hold the same.
func (s *State) Equal(t *State) bool { return maps.EqualFunc(s.values, t.values, bytes.Equal) }

// Get implements [rsm.Reader].
func (s *State) Get(key []byte) ([]byte, bool, error) {
	value, ok := s.values[string(key)]
	return bytes.Clone(value), ok, nil
}

// Scan implements [rsm.Reader].
func (s *State) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.visit(slices.All(s.between(lower, upper)), visit)
}

// ScanBack implements [rsm.Reader].
func (s *State) ScanBack(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.visit(slices.Backward(s.between(lower, upper)), visit)
}

func (s *State) between(lower, upper []byte) []string {
	if s.keys == nil {
		s.keys = slices.Sorted(maps.Keys(s.values))
	}
	from, _ := slices.BinarySearch(s.keys, string(lower))
	to, _ := slices.BinarySearch(s.keys, string(upper))
	return s.keys[from:max(from, to)]
}

func (s *State) visit(keys iter.Seq2[int, string], visit func(key, value []byte) bool) error {
	for _, key := range keys {
		if !visit([]byte(key), s.values[key]) {
			break
		}
	}
	return nil
}

// Set implements [rsm.Writer].
func (s *State) Set(key, value []byte) error {
	if s.values == nil {
		s.values = map[string][]byte{}
	}
	if _, ok := s.values[string(key)]; !ok {
		s.keys = nil
	}
	s.values[string(key)] = bytes.Clone(value)
	return nil
}

// Delete implements [rsm.Writer].
func (s *State) Delete(key []byte) error {
	delete(s.values, string(key))
	s.keys = nil
	return nil
}

// DeleteRange implements [rsm.Writer].
func (s *State) DeleteRange(lower, upper []byte) error {
	maps.DeleteFunc(s.values, func(key string, _ []byte) bool { return string(lower) <= key && key < string(upper) })
	s.keys = nil
	return nil
}
