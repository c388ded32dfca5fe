package replica

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// intakeBytes bounds what a leader holds for its followers. Past it their
// bundles are dropped, and come again.
const intakeBytes = 4 * outboxBytes

// intake is the leader's side of forwarding: the bundles that wait for an
// entry, each taken once. It belongs to the loop, and lasts one term.
type intake struct {
	packets []packet
	bytes   int
	senders map[uint64]*sender // By origin.
}

type sender struct {
	seat rsm.Seat
	// taken is the number of the last bundle taken.
	taken uint64
	// owed says that it has sent something since its last receipt.
	owed bool
}

// offer takes a forwarded bundle if it is its origin's next.
func (in *intake) offer(from rsm.Seat, forward *wire.Forward) {
	if in.senders == nil {
		in.senders = map[uint64]*sender{}
	}
	origin := forward.GetBundle().GetOrigin()
	s := in.senders[origin]
	if s == nil {
		s = &sender{seat: from}
		in.senders[origin] = s
	}
	s.owed = true
	if forward.GetNumber() == s.taken+1 && forward.GetBundle() != nil && in.bytes < intakeBytes {
		s.taken++
		in.add(packet{bundle: forward.GetBundle()})
	}
}

func (in *intake) add(p packet) {
	in.packets = append(in.packets, p)
	in.bytes += p.size()
}

// receipts calls send for each sender that is owed one.
func (in *intake) receipts(term uint64, send func(rsm.Seat, *wire.Frame)) {
	for origin, s := range in.senders {
		if s.owed {
			s.owed = false
			send(s.seat, &wire.Frame{Kind: &wire.Frame_Receipt{Receipt: &wire.Receipt{Term: term, Origin: origin, Number: s.taken}}})
		}
	}
}

// next removes the bundles of one entry. A change of configuration has an entry
// to itself.
func (in *intake) next() (bundles []*wire.Bundle, target *rsm.Configuration) {
	size, commands := 0, 0
	for _, p := range in.packets {
		if len(bundles) > 0 && (p.target != nil || target != nil || size >= entryBytes || commands >= entryCommands) {
			break
		}
		bundles, target = append(bundles, p.bundle), p.target
		size, commands = size+p.size(), commands+len(p.bundle.GetCommands())
	}
	clear(in.packets[:len(bundles)])
	in.packets, in.bytes = in.packets[len(bundles):], in.bytes-size
	return bundles, target
}
