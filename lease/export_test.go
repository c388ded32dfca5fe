package lease

import "github.com/quorate/quorate/internal/suspend"

// UseClock replaces the machine's count of the time suspended.
func (m *Manager) UseClock(clock *suspend.Clock) { m.clock = clock }
