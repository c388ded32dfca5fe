package membership

// Applying returns the state as the running command sees it. It is for package
// raftnode, and only on the goroutine that applies commands.
func (s *Service) Applying() Seating { return Seating{s.working} }
