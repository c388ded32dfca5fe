package transport

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// This file lets any seat say which of the others accept TLS, and who calls them in plaintext, without
// asking. The control stream to a seat shows whether it speaks TLS, and one that accepts plaintext too
// adds its report to the stream's keepalives.

// withPlaintext adds this node's report to a reply, if it has one and the stream carries it.
func (m *Mesh) withPlaintext(kind streamKind, reply *wire.Reply) *wire.Reply {
	if kind == controlStream && m.Plaintext != nil {
		reply.Plaintext = m.Plaintext.Report()
		reply.Plaintext.Refusal = m.Refusal()
	}
	return reply
}

// keepTLSKnown keeps a control stream open to every seat in the roster while any has mixed TLS. Two
// learners, for example, would otherwise have none. It also retries a refused link that has nothing to
// send, so that [Mesh.Refusal] ends with its cause.
func (m *Mesh) keepTLSKnown() {
	for rsm.Sleep(m.ctx, m.ElectionTimeout) {
		mixed := m.MixedTLS()
		m.mu.Lock()
		for seat, c := range m.peers {
			if c.listed != "" && (mixed || c.refusal() != nil) {
				m.link(seat, controlStream).queue.wake()
			}
		}
		m.mu.Unlock()
	}
}

// MixedTLS reports whether this node accepts both TLS and plaintext, or another in the roster did when it
// was last heard from.
func (m *Mesh) MixedTLS() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.peers {
		if c.listed != "" && c.mixedTLS {
			return true
		}
	}
	return m.Plaintext != nil
}

// Refusal says why the first seat that disagrees with this node about TLS, or denies it, cannot be
// reached. It is empty if there is none.
func (m *Mesh) Refusal() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, seat := range slices.Sorted(maps.Keys(m.peers)) {
		if c := m.peers[seat]; c.listed != "" && c.refusal() != nil {
			return oneLine(c.refusal())
		}
	}
	return ""
}

func (c *peerState) refusal() error {
	if l := c.links[controlStream]; l != nil && (errors.Is(l.failure, errTLSMismatch) || errors.Is(l.failure, auth.ErrDenied)) {
		return l.failure
	}
	return nil
}

// FindTLS returns what a server in the roster accepts, or why that is not known.
func (m *Mesh) FindTLS(server *wire.Server) mixedtls.Finding {
	f := mixedtls.Finding{Name: server.GetName(), Address: server.GetAddress(), Accepts: mixedtls.Unknown, Failure: "it has not answered yet"}
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.peers[rsm.Seat(server.GetSeat())]
	if c == nil || c.links[controlStream] == nil {
		return f
	}
	l := c.links[controlStream]
	if l.out == nil {
		if l.failure != nil {
			f.Failure = oneLine(l.failure)
		}
		return f
	}
	f.Accepts, f.Report, f.Failure = mixedtls.TLS, l.out.plaintext.Load(), ""
	if _, plain := l.out.conn.socket.(*plainConn); f.Report != nil {
		f.Accepts = mixedtls.Both
	} else if plain {
		f.Accepts = mixedtls.Plaintext
	}
	return f
}

// oneLine returns the text of an error that joins one for each address of a seat.
func oneLine(err error) string {
	return strings.ToValidUTF8(strings.Join(slices.Compact(strings.Split(err.Error(), "\n")), "; "), "?")
}
