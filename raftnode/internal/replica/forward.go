package replica

import (
	"slices"

	"github.com/quorate/quorate/internal/wire"
)

// resendTicks is how long a bundle first waits for its receipt. The leader
// sends receipts once a tick.
const resendTicks = 3

// forwarder is a follower's side of forwarding: it numbers the bundles for one
// term's leader, and sends them again until that leader has taken them. It
// belongs to the loop.
type forwarder struct {
	term    uint64
	last    uint64
	unacked []*wire.Frame
	// patience is the number of ticks left until unacked is sent again.
	patience int
}

// begin forgets what was meant for the leader of another term.
func (f *forwarder) begin(term uint64) {
	if f.term != term {
		*f = forwarder{term: term}
	}
}

// wrap returns the frame that carries the next bundle.
func (f *forwarder) wrap(bundle *wire.Bundle) *wire.Frame {
	f.last++
	frame := &wire.Frame{Kind: &wire.Frame_Forward{Forward: &wire.Forward{Term: f.term, Number: f.last, Bundle: bundle}}}
	if len(f.unacked) == 0 {
		f.patience = resendTicks
	}
	f.unacked = append(f.unacked, frame)
	return frame
}

func (f *forwarder) acknowledge(receipt *wire.Receipt) {
	if receipt.GetTerm() != f.term {
		return
	}
	before := len(f.unacked)
	f.unacked = slices.DeleteFunc(f.unacked, func(frame *wire.Frame) bool {
		return frame.GetForward().GetNumber() <= receipt.GetNumber()
	})
	if len(f.unacked) < before {
		f.patience = resendTicks
	}
}

// tick returns the frames to send again.
func (f *forwarder) tick() []*wire.Frame {
	if f.patience--; f.patience > 0 {
		return nil
	}
	f.patience = 2 * resendTicks
	return f.unacked
}
