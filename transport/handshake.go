package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// ErrClone is the refusal of a second process on a seat whose first one answers.
var ErrClone = rsm.NewError("clone", "another process is running on this seat")

// CloneError returns the [ErrClone] that names the process which keeps the seat.
func CloneError(holder *wire.Standing, address string) error {
	return rsm.Errorf(ErrClone,
		"this directory is a copy: member %q runs on the same seat, and answered just now at %s; "+
			"stop that process, or start this one on an empty directory under another name",
		holder.GetClaim().GetName(), address)
}

// errVacated refuses a caller whose recipient is not at this address.
var errVacated = rsm.NewError("vacated", "the node at this address has no seat")

// isGone reports whether an attempt to reach a seat found its address in order,
// and the seat's process not there.
func isGone(err error) bool { return isRefused(err) || errors.Is(err, errVacated) }

// droppedPeerError refuses another seat, which has a tombstone. It does not match
// [rsm.ErrRemoved], since that would say that this node was removed.
type droppedPeerError struct{ tombstone *wire.Tombstone }

func (e droppedPeerError) Error() string {
	return fmt.Sprintf("seat %d was dropped", e.tombstone.GetSeat())
}

func refusal(err error) *wire.Reply {
	reply := &wire.Reply{Refusal: rsm.EncodeError(err)}
	if dropped, ok := errors.AsType[droppedPeerError](err); ok {
		reply.Tombstone = dropped.tombstone
	}
	return reply
}

// checkHello decides from the two introductions alone whether self may talk to
// peer. A dropped seat is told so even if it meant to reach someone else, who
// may have been replaced at this address.
func checkHello(self, peer *wire.Hello, tombstone func(rsm.Seat) *wire.Tombstone) error {
	ours, theirs := self.GetCluster(), peer.GetCluster()
	switch {
	case peer.GetProtocol() == 0:
		return errors.New("the handshake has no protocol version")
	case !bytes.Equal(ours.GetId(), theirs.GetId()):
		return fmt.Errorf("%s belongs to cluster %q (%x), not to %q (%.16x)",
			self.GetAddress(), ours.GetName(), ours.GetId(), theirs.GetName(), theirs.GetId())
	case !ours.Same(theirs):
		return fmt.Errorf("%s is in another epoch of the cluster (%d; the caller is in %d)",
			self.GetAddress(), ours.GetEpoch().GetNumber(), theirs.GetEpoch().GetNumber())
	case peer.GetSeat() == 0 || peer.GetNonce() == 0:
		return errors.New("the handshake has no seat or no nonce")
	}
	if t := tombstone(rsm.Seat(peer.GetSeat())); t != nil {
		return droppedPeerError{t}
	}
	if peer.GetRecipient() != self.GetSeat() || peer.GetSeat() == self.GetSeat() {
		return rsm.Errorf(errVacated, "%s has seat %d, not seat %d", self.GetAddress(), self.GetSeat(), peer.GetRecipient())
	}
	_, err := hostport.Parse(peer.GetAddress())
	return err
}

// hello introduces this seat to another.
func (m *Mesh) hello(to rsm.Seat) *wire.Hello {
	hello := proto.CloneOf(m.Self)
	hello.Recipient = uint64(to)
	return hello
}

// admit decides whether to talk to the process that sent hello, and remembers
// it if so. Dialled is where we found it, or empty if it called us.
//
// A process that is new on its seat is admitted unless another answers for the
// seat, now, at its committed address or else where it was last heard from. So
// of an original and a copy that both run, every peer picks the same one.
func (m *Mesh) admit(ctx context.Context, hello *wire.Hello, dialled string) error {
	if err := checkHello(m.Self, hello, m.Tombstone); err != nil {
		return err
	}
	seat := rsm.Seat(hello.GetSeat())
	m.mu.Lock()
	c := m.contact(seat)
	known, homes := c.nonce == hello.GetNonce(), slices.Compact([]string{c.listed, c.heard})
	m.mu.Unlock()

	for _, home := range homes {
		if known || home == dialled && home != "" {
			break
		}
		if holder := m.holderAt(ctx, seat, home); holder != nil {
			if known = holder.GetNonce() == hello.GetNonce(); !known {
				return CloneError(holder, home)
			}
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if restarted := m.remember(hello, dialled); restarted {
		m.Receiver.Unreachable(seat, true)
	}
	return nil
}

// holderAt returns the process that answers for a seat at an address, or nil.
func (m *Mesh) holderAt(ctx context.Context, seat rsm.Seat, address string) *wire.Standing {
	if address == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.ElectionTimeout/2)
	defer cancel()
	found, err := m.Network.Probe(ctx, address, nil)
	if err != nil || !found.GetCluster().Same(m.Self.GetCluster()) || found.GetSeat() != uint64(seat) {
		return nil
	}
	return found
}

// remember records an admitted process, and reports whether it follows another
// on its seat.
func (m *Mesh) remember(hello *wire.Hello, dialled string) (restarted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.contact(rsm.Seat(hello.GetSeat()))
	restarted = c.nonce != 0 && c.nonce != hello.GetNonce()
	if restarted && c.inbound != nil {
		c.inbound(errors.New("another process has taken the seat"))
	}
	c.nonce = hello.GetNonce()
	if dialled != "" {
		c.heard = dialled
		return restarted
	}
	c.learn(&c.heard, hello.GetAddress())
	if c.link != nil {
		c.link.heardFrom(hello.GetNonce())
	}
	return restarted
}

// refused returns a peer's refusal as an error, and acts on one that says that
// this process has no right to its seat.
func (m *Mesh) refused(reply *wire.Reply) error {
	err := rsm.DecodeError(reply.GetRefusal())
	switch {
	case reply.GetTombstone().GetSeat() == m.Self.GetSeat():
		m.Evicted(reply.GetTombstone(), err)
	case errors.Is(err, ErrClone):
		m.Evicted(nil, err)
	}
	return err
}
