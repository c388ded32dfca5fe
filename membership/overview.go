package membership

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wiring"
)

func (s seating) Tolerance(h rsm.Health) int {
	config := s.applied.configuration()
	spare := func(voters []rsm.Seat) int { return max(margin(voters, healthy(h))-1, 0) / 2 }
	if config.Joint() {
		return min(spare(config.Voters), spare(config.Outgoing))
	}
	return spare(config.Voters)
}

func (s seating) Running(h rsm.Health) []wiring.Operation {
	var running []wiring.Operation
	for _, op := range s.applied.running {
		status := s.applied.status(op, h)
		running = append(running, wiring.Operation{
			Key: status.GetKey(), Request: status.GetRequest(), By: status.GetBy(), Reason: status.GetReason(), WaitingFor: status.GetWaitingFor(),
		})
	}
	return running
}
