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
	// taken holds the number of the last bundle taken from each origin.
	taken map[uint64]uint64
}

// offer takes a forwarded bundle if it is its origin's next.
func (in *intake) offer(from rsm.Seat, forward *wire.Forward) {
	bundle := forward.GetBundle()
	if bundle != nil && forward.GetNumber() == in.taken[bundle.GetOrigin()]+1 && in.bytes < intakeBytes {
		in.taken[bundle.GetOrigin()]++
		in.add(packet{bundle: bundle, from: from})
	}
}

func (in *intake) add(p packet) {
	in.packets = append(in.packets, p)
	in.bytes += p.size()
}

func (in *intake) receipt(inquiry *wire.Inquiry) *wire.Frame {
	return &wire.Frame{Kind: &wire.Frame_Receipt{Receipt: &wire.Receipt{Inquiry: inquiry, Taken: in.taken[inquiry.GetOrigin()]}}}
}

// next removes the packets of one entry. A change of configuration has an entry
// to itself.
func (in *intake) next() (packets []packet) {
	size, commands := 0, 0
	for _, p := range in.packets {
		if len(packets) > 0 && (p.target != nil || packets[0].target != nil || size >= entryBytes || commands >= entryCommands) {
			break
		}
		packets = append(packets, p)
		size, commands = size+p.size(), commands+len(p.bundle.GetCommands())
	}
	clear(in.packets[:len(packets)])
	in.packets, in.bytes = in.packets[len(packets):], in.bytes-size
	return packets
}
