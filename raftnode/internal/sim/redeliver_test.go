package sim

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// delivery is a frame that a seat has received.
type delivery struct {
	from  *mesh
	to    rsm.Seat
	frame *wire.Frame
}

const sampleSize = 24

// addToSample keeps a sample of a host's messages, in stories that redeliver them. It passes over most
// of those that come with every heartbeat or entry.
func (h *host) addToSample(d delivery) {
	if !h.w.redelivers {
		return
	}
	kind := d.from.pack(d.frame).traffic()
	if common := kind == heartbeatTraffic || kind == progressTraffic || kind == appendTraffic || kind == appendReplyTraffic; common && !h.dice.oneIn(20) {
		return
	}
	if len(h.sample) < sampleSize {
		h.sample = append(h.sample, d)
	} else {
		h.sample[h.dice.IntN(sampleSize)] = d
	}
}

// redeliver delivers the sample again. A delay is seldom so long that a message arrives in just the
// later term, round or process in which it could be mistaken for a new one.
func (h *host) redeliver() {
	r := h.replica()
	for _, d := range h.sample {
		if r != nil && d.to == r.seat {
			h.w.after(&r.owner, 0, func() { r.mesh.receive(d.from, []packet{d.from.pack(d.frame)}) })
		}
	}
}
