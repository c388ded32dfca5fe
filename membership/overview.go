package membership

import "github.com/quorate/quorate/internal/rsm"

// Tolerance returns how many more voters could fail, whichever they were, and
// leave a healthy majority. It is zero if there is none even now.
func (s Seating) Tolerance(h rsm.Health) int {
	config := s.state().configuration()
	spare := func(voters []rsm.Seat) int { return max(margin(voters, healthy(h))-1, 0) / 2 }
	if config.Joint() {
		return min(spare(config.Voters), spare(config.Outgoing))
	}
	return spare(config.Voters)
}

// Running returns the running operations, oldest first.
func (s Seating) Running(h rsm.Health) []Status {
	var running []Status
	for _, op := range s.state().running {
		running = append(running, decodeStatus(s.applied.status(op, h)))
	}
	return running
}
