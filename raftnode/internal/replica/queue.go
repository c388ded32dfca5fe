package replica

import (
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// queue passes work from the loop to one other goroutine, and never makes the loop wait. The core
// bounds what it puts in.
type queue[T any] struct {
	ready chan struct{} // It holds a token while there may be items.

	mu    sync.Mutex
	items []T
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: make(chan struct{}, 1)} }

func (q *queue[T]) push(items ...T) {
	if len(items) == 0 {
		return
	}
	q.mu.Lock()
	q.items = append(q.items, items...)
	q.mu.Unlock()
	rsm.Poke(q.ready)
}

// drain removes all items, oldest first.
func (q *queue[T]) drain() (items []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items, q.items = q.items, nil
	return items
}
