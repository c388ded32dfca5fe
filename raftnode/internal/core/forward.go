package core

import (
	"slices"

	"github.com/quorate/quorate/internal/wire"
)

// forwarder is a follower's side of forwarding. It numbers the bundles for one term's leader,
// and keeps each until that leader has accepted it.
//
// It never resends a bundle on a timeout, which would fill a slow link with copies. It sends an
// inquiry instead. Frames keep their order, so any bundle that the leader lacks when the inquiry
// arrives was lost.
type forwarder struct {
	origin, term uint64
	// sent numbers the bundles, and round counts the times that lost ones were resent.
	sent, round uint64
	unacked     []*wire.Frame
}

// begin forgets what was meant for the leader of another term.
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

// inquiry returns the frame that asks for a receipt, or nil if none is needed.
func (f *forwarder) inquiry() *wire.Frame {
	if len(f.unacked) == 0 {
		return nil
	}
	return &wire.Frame{Kind: &wire.Frame_Inquiry{Inquiry: &wire.Inquiry{Term: f.term, Origin: f.origin, Sent: f.sent, Round: f.round}}}
}

// acknowledge takes a receipt, and returns the frames to send again.
func (f *forwarder) acknowledge(receipt *wire.Receipt) []*wire.Frame {
	asked := receipt.GetInquiry()
	if asked.GetOrigin() != f.origin || asked.GetTerm() != f.term {
		return nil
	}
	f.unacked = slices.DeleteFunc(f.unacked, func(frame *wire.Frame) bool {
		return frame.GetForward().GetNumber() <= receipt.GetTaken()
	})
	// All receipts of one round report the same loss, so only the first causes a resend.
	if receipt.GetTaken() >= asked.GetSent() || asked.GetRound() != f.round {
		return nil
	}
	f.round++
	return f.unacked
}
