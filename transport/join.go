package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Probe asks the node at address to describe itself. It uses a new connection, so an answer proves
// that the process is alive now. Self, if set, describes the caller to that node.
//
// If the caller has no seat and that node has one, the connection is kept for [Network.Join].
func (n Network) Probe(ctx context.Context, address string, self *wire.Standing) (*wire.Standing, error) {
	conn, answer, err := n.probe(ctx, address, self)
	switch {
	case err != nil:
	case self != nil && self.GetSeat() == 0 && answer.GetSeat() != 0:
		n.Spares.keep(conn, controlStream, answer)
	default:
		conn.Close()
	}
	return answer, err
}

// DialBack probes the address of a node that asks for a seat. If the node has none yet, the
// connection is kept for the stream that will bring it the log.
func (n Network) DialBack(ctx context.Context, address string) (*wire.Standing, error) {
	conn, answer, err := n.probe(ctx, address, nil)
	switch {
	case err != nil:
	case answer.GetSeat() == 0 && answer.GetClaim().GetProtocol() != 1: // Protocol 1 has no stream for data.
		n.Spares.keep(conn, dataStream, answer)
	default:
		conn.Close()
	}
	return answer, err
}

// probe returns a node's answer, and the new connection on which it came.
func (n Network) probe(ctx context.Context, address string, self *wire.Standing) (*Conn, *wire.Standing, error) {
	conn, err := n.connect(ctx, address, true)
	if err == nil {
		var answer *wire.Standing
		if answer, err = conn.peer.Probe(ctx, self); err == nil {
			return conn, answer, nil
		}
		err = conn.failure(ctx, err)
		conn.Close()
	}
	// A node shows these errors in its status and logs each change. So they leave out details that
	// differ between attempts, such as the local port.
	switch {
	case ctx.Err() != nil:
		err = fmt.Errorf("%s does not answer", address)
	case isRefused(err):
		err = fmt.Errorf("nothing listens at %s", address)
	case errors.Is(err, rsm.ErrInterrupted):
		err = fmt.Errorf("%s does not answer as a quorate node would", address)
	}
	return nil, nil, err
}

// Join asks the member at an address to admit the calling node to the cluster, and to give it a seat
// (a Raft node ID).
func (n Network) Join(ctx context.Context, address string, request *wire.JoinRequest) (*wire.JoinResponse, error) {
	conn, err := n.reuse(ctx, address, controlStream)
	if err != nil {
		return nil, err
	}
	response, err := conn.Join(ctx, request)
	if err != nil {
		conn.Close()
		return nil, err
	}
	n.Spares.keep(conn, controlStream, nil)
	return response, nil
}

// expectNewcomer notes that the roster has just gained a seat, whose process may not know yet that it
// has one. If this node has dialled that process back, it opens the stream for data at once. The
// caller holds mu.
func (m *Mesh) expectNewcomer(seat rsm.Seat, c *peerState) {
	if c.nonce != 0 {
		return
	}
	c.newcomer = true
	if found := m.Network.Spares.dialledBack(c.listed); found != nil {
		// That was the probe of the listed address that [Mesh.admit] would make.
		c.nonce = found.GetNonce()
		m.link(seat, dataStream)
	}
}

func (m *Mesh) isNewcomer(seat rsm.Seat) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peers[seat] != nil && m.peers[seat].newcomer
}

// connect returns a connection for a stream to a seat.
func (m *Mesh) connect(ctx context.Context, to rsm.Seat, kind streamKind, address string) (*Conn, error) {
	// A connection that is kept for data leads to a newcomer, which may be at an older seat's address.
	if kind == dataStream && !m.isNewcomer(to) {
		return m.Network.connect(ctx, address, true)
	}
	return m.Network.reuse(ctx, address, kind)
}
