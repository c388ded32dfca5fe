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
		if !p.Answering || !p.CaughtUp {
			continue
		}
		// A write with entries shows at once. Any other shows in a follower's next report.
		known := w.now
		if seat != r.seat && d.synced.last() >= d.latest().last() {
			known = t.reported[seat]
		}
		if since := max(d.writingSince, d.host.resumed); d.writingSince != 0 && known-since > patience {
			w.violate(trueHealth, "%v reports %v as healthy, which has been waiting for its disk for %v", r.host, d.host, w.now-since)
		}
		if o := d.host.replica(); o != nil && d.host.diskHung && !o.writing && len(o.jobs) == 0 &&
			o.status.Leader != 0 && w.now-max(d.host.hungSince, d.host.resumed, o.record.foundLeader) > patience {
			w.violate(trueHealth, "%v reports %v as healthy, which has not tried its hung disk for %v", r.host, d.host, w.now-d.host.hungSince)
		}
	}
}
