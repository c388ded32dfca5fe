package transport

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// ErrClone means that two processes run on one seat (Raft node ID), because a data directory was
// copied.
var ErrClone = rsm.NewError("clone", "another process is running on this seat")

// CloneError returns an [ErrClone] that names the process which keeps the seat.
func CloneError(holder *wire.Standing, address string) error {
	return rsm.Errorf(ErrClone,
		"this directory is a copy: member %q runs on the same seat, and answered just now at %s; "+
			"stop that process, or start this one on an empty directory under another name",
		holder.GetClaim().GetName(), address)
}

// isGone reports whether err shows that a peer's process has ended although its host is reachable:
// the connection was refused, or the node at that address does not hold the peer's seat.
func isGone(err error) bool { return isRefused(err) || errors.Is(err, handshake.ErrWrongSeat) }

// hello returns the handshake message that opens a stream to the given seat.
func (m *Mesh) hello(to rsm.Seat) *wire.Hello {
	hello := proto.CloneOf(m.Self)
	hello.Recipient, hello.MixedTls, hello.ToNewcomer = uint64(to), m.Plaintext != nil, m.isNewcomer(to)
	return hello
}

// admit decides whether to exchange frames with the process that sent hello, and records the
// process if so. Dialled is the address at which this node reached it, or empty if it called this
// node.
//
// A process that is new on its seat is refused if a different process answers for that seat now.
// The seat's address in the roster is probed first, and then the one that it last announced. So if
// an original and a copy both run, every peer picks the same one.
func (m *Mesh) admit(ctx context.Context, hello *wire.Hello, dialled string) error {
	if err := handshake.Check(m.Self, hello, m.Tombstone); err != nil {
		return err
	}
	seat := rsm.Seat(hello.GetSeat())
	m.mu.Lock()
	c := m.peer(seat)
	known, addresses := c.nonce == hello.GetNonce(), distinct(c.listed, c.announced)
	m.mu.Unlock()

	for _, address := range addresses {
		if known || address == dialled {
			break
		}
		probe, cancel := context.WithTimeout(ctx, m.ElectionTimeout/2)
		found, err := m.Network.Probe(probe, address, nil)
		cancel()
		if err != nil || !found.GetCluster().Same(m.Self.GetCluster()) || found.GetSeat() != hello.GetSeat() {
			continue
		}
		if known = found.GetNonce() == hello.GetNonce(); !known {
			return CloneError(found, address)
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

// remember records the nonce and address of a peer's process whose handshake was accepted. It
// reports whether a different process held that seat before, as after a restart.
func (m *Mesh) remember(hello *wire.Hello, dialled string) (restarted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.peer(rsm.Seat(hello.GetSeat()))
	restarted = c.nonce != 0 && c.nonce != hello.GetNonce()
	if restarted {
		c.endInbound(errSeatTaken)
	}
	c.nonce, c.oneStream, c.mixedTLS = hello.GetNonce(), hello.GetProtocol() == 1, hello.GetMixedTls()
	c.newcomer = false
	if dialled != "" {
		c.announced = dialled
		return restarted
	}
	c.learn(&c.announced, hello.GetAddress())
	c.eachLink(func(l *link) { l.calledBy(hello.GetNonce()) })
	return restarted
}

// refused decodes a peer's refusal. It calls Evicted if the refusal says that this seat was
// removed, or that another process is running on this seat.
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
