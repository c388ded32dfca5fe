package sim

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

const trueHealth = "a healthy member can store a write"

// published checks the leader's view of the seats against what has really happened.
func (c *memberChecker) published(r *replica, health rsm.Health) {
	w, t := c.w, &r.record
	// A leader needs an election timeout of its own ticks to notice, and each can be late.
	patience := 2*timeout + core.TicksPerTimeout*w.settings.Scheduler.Worst
	if w.now-max(t.electedAt, r.host.resumed) < patience {
		return
	}
	for _, seat := range t.config.Seats() {
		p, d := health.Seats[seat], c.seats[seat]
		if p.Answering && seat != r.seat && w.now-t.heard[seat] > patience {
			w.violate(trueHealth, "%v reports that %v answers, and has not heard from it for %v", r.host, d.host, w.now-t.heard[seat])
		}
		if since := d.writingSince; p.Answering && p.CaughtUp && since != 0 && w.now-since > patience {
			w.violate(trueHealth, "%v reports %v as healthy, which has been waiting for its disk for %v", r.host, d.host, w.now-since)
		}
	}
}
