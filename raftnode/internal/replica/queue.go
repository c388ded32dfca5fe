package replica

import (
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// queue hands work from the loop to one other goroutine, without ever making
// the loop wait. Whoever pushes is responsible for a bound.
type queue[T any] struct {
	ready chan struct{} // Holds a token while there may be items.

	mu    sync.Mutex
	items []T
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: make(chan struct{}, 1)} }

func (q *queue[T]) push(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	rsm.Poke(q.ready)
}

// drain takes everything, oldest first.
func (q *queue[T]) drain() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}

func (q *queue[T]) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}
