package replica

import (
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// queue passes work from the goroutine that steps the core to one other goroutine. It has no size
// limit, so a push never blocks. The core limits how much work is outstanding.
type queue[T any] struct {
	ready chan struct{} // A push makes it receivable, to wake the consumer.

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
