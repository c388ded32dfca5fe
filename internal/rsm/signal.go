package rsm

import "sync"

// Signal wakes everyone who waits for a change. The zero value is ready.
//
// A waiter takes the channel first and looks at the guarded value second, so
// that it cannot miss a change between the two.
type Signal struct {
	mu      sync.Mutex
	changed chan struct{} // Nil while nobody waits.
}

// Changed returns a channel that the next Notify closes.
func (s *Signal) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// Notify wakes the waiters.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
