package core

import (
	"slices"

	"github.com/quorate/quorate/internal/wire"
)

// forwarder sends a follower's proposals to the leader, in bundles of commands. It numbers the
// bundles within each term, and keeps each until that term's leader has accepted it.
//
// It never resends a bundle on a timeout, which would fill a slow link with copies. Instead it
// sends an inquiry, which asks the leader for the number of the last bundle accepted. Frames keep
// their order, so any bundle that the leader lacks when the inquiry arrives was lost.
type forwarder struct {
	origin, term uint64
	// sent is the number of the last bundle sent, and round counts the times that lost bundles were
	// resent.
	sent, round uint64
	unacked     []*wire.Frame
	// waited counts the ticks for which the oldest of those has been the oldest, and broken says that a
	// connection to the leader has failed meanwhile.
	waited int
	broken bool
}

func (f *forwarder) tick() {
	if len(f.unacked) > 0 {
		f.waited++
	}
}

func (f *forwarder) disconnected() { f.broken = len(f.unacked) > 0 }

// undelivered reports whether bundles are not getting through. A long wait alone does not show that,
// since the link may be narrow.
func (f *forwarder) undelivered() bool { return f.broken && f.waited >= stalledTicks }

// begin sets the current term. If it has changed, the unacknowledged bundles are dropped and the
// numbering restarts.
func (f *forwarder) begin(term uint64) {
	if f.term != term {
		*f = forwarder{origin: f.origin, term: term}
	}
}

// wrap returns the frame that carries the next bundle.
func (f *forwarder) wrap(bundle *wire.Bundle) *wire.Frame {
	f.sent++
	frame := &wire.Frame{Kind: &wire.Frame_Forward{Forward: &wire.Forward{Term: f.term, Number: f.sent, Bundle: bundle}}}
	f.unacked = append(f.unacked, frame)
	return frame
}

// inquiry returns the frame that asks the leader which bundles it has accepted, or nil if all have
// been acknowledged.
func (f *forwarder) inquiry() *wire.Frame {
	if len(f.unacked) == 0 {
		return nil
	}
	return &wire.Frame{Kind: &wire.Frame_Inquiry{Inquiry: &wire.Inquiry{Term: f.term, Origin: f.origin, Sent: f.sent, Round: f.round}}}
}

// acknowledge handles the leader's answer to an inquiry. It drops the bundles that the leader has
// accepted, and returns the frames to send again if any were lost.
func (f *forwarder) acknowledge(receipt *wire.Receipt) []*wire.Frame {
	asked := receipt.GetInquiry()
	if asked.GetOrigin() != f.origin || asked.GetTerm() != f.term {
		return nil
	}
	if len(f.unacked) > 0 && f.unacked[0].GetForward().GetNumber() <= receipt.GetTaken() {
		f.waited, f.broken = 0, false
	}
	f.unacked = slices.DeleteFunc(f.unacked, func(frame *wire.Frame) bool {
		return frame.GetForward().GetNumber() <= receipt.GetTaken()
	})
	// All inquiries sent before a resend find the same loss, so only the first answer causes a
	// resend.
	if receipt.GetTaken() >= asked.GetSent() || asked.GetRound() != f.round {
		return nil
	}
	f.round++
	return f.unacked
}
