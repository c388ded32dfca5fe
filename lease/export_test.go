package lease

// StopAlarm stops the session's timer, as if the process were paused.
func (s *Session) StopAlarm() { s.alarm.Stop() }

// Manager returns the manager that started the session.
func (s *Session) Manager() *Manager { return s.manager }
