package history

import "math/rand/v2"

// spans is an index of ranges of keys, which may overlap. It is a treap in the order of the ranges' starts,
// in which each node knows the highest end below it. So finding a key's ranges takes a logarithmic time for
// each that is found, whatever the others are.
type spans[V any] struct {
	root  *span[V]
	added uint64
}

// span is the keys in [start, end), with a value. An empty end is past every key.
type span[V any] struct {
	start, end string
	value      V

	// serial orders the spans that have the same start.
	serial, priority uint64
	highestEnd       string
	left, right      *span[V]
}

func (s *spans[V]) add(n *span[V]) {
	s.added++
	n.serial, n.priority = s.added, rand.Uint64() //nolint:gosec // It only balances the tree.
	before, after := s.root.split(n)
	s.root = before.join(n.with(nil, nil)).join(after)
}

func (s *spans[V]) remove(n *span[V]) { s.root = s.root.without(n) }

// visit calls f with the value of each span that has key.
func (s *spans[V]) visit(key []byte, f func(V)) { s.root.visit(key, f) }

func (n *span[V]) visit(key []byte, f func(V)) {
	for ; n != nil && isBelow(key, n.highestEnd); n = n.right {
		if n.left.visit(key, f); string(key) < n.start {
			return
		}
		if isBelow(key, n.end) {
			f(n.value)
		}
	}
}

func isBelow(key []byte, end string) bool { return end == "" || string(key) < end }

func (n *span[V]) precedes(other *span[V]) bool {
	return n.start < other.start || n.start == other.start && n.serial < other.serial
}

// with sets n's children, and returns n.
func (n *span[V]) with(left, right *span[V]) *span[V] {
	n.left, n.right, n.highestEnd = left, right, n.end
	for _, child := range [...]*span[V]{left, right} {
		if child != nil && n.highestEnd != "" && (child.highestEnd == "" || child.highestEnd > n.highestEnd) {
			n.highestEnd = child.highestEnd
		}
	}
	return n
}

// split divides the tree under n into the spans that precede at, and the rest.
func (n *span[V]) split(at *span[V]) (before, after *span[V]) {
	switch {
	case n == nil:
		return nil, nil
	case n.precedes(at):
		before, after = n.right.split(at)
		return n.with(n.left, before), after
	default:
		before, after = n.left.split(at)
		return before, n.with(after, n.right)
	}
}

// join returns one tree for two. Every span under n precedes every span under later.
func (n *span[V]) join(later *span[V]) *span[V] {
	switch {
	case n == nil:
		return later
	case later == nil:
		return n
	case n.priority > later.priority:
		return n.with(n.left, n.right.join(later))
	default:
		return later.with(n.join(later.left), later.right)
	}
}

// without returns the tree under n without a span that is in it.
func (n *span[V]) without(gone *span[V]) *span[V] {
	switch {
	case n == gone:
		rest := n.left.join(n.right)
		n.left, n.right = nil, nil
		return rest
	case n.precedes(gone):
		return n.with(n.left, n.right.without(gone))
	default:
		return n.with(n.left.without(gone), n.right)
	}
}
