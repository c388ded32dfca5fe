package transport

import (
	"context"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

// A node that joins a cluster probes a member, asks it for a seat, and then opens a stream to it. The
// member dials the node back, and then opens a stream to it too. One connection in each direction
// serves all of that, which saves the round trips and the TLS handshakes of three more.

const (
	// spareLife is how long a connection is kept for its next use.
	spareLife = 2 * time.Second
	// maxSpares bounds the connections that are kept. Past it, they are closed after one use.
	maxSpares = 16
)

// Spares keeps the connections of a join open between their uses. The zero value is ready. A nil
// Spares keeps nothing.
type Spares struct {
	mu     sync.Mutex // Guards the fields below.
	kept   map[spareKey]spare
	closed bool
}

// spareKey says which stream may use a connection: a newcomer's acknowledgements need the control
// stream first, and a leader's snapshot the data stream.
type spareKey struct {
	address string
	kind    streamKind
}

type spare struct {
	conn *Conn
	// standing is the answer to a probe on the connection, if that was its last use.
	standing *wire.Standing
	expiry   *time.Timer
}

// keep takes over conn, whose last call has succeeded.
func (s *Spares) keep(conn *Conn, kind streamKind, standing *wire.Standing) {
	key := spareKey{conn.address, kind}
	if s == nil || !s.add(key, conn, standing) {
		conn.Close()
	}
}

func (s *Spares) add(key spareKey, conn *Conn, standing *wire.Standing) bool {
	if older := s.take(key); older != nil {
		older.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.kept[key]; taken || s.closed || len(s.kept) >= maxSpares {
		return false
	}
	if s.kept == nil {
		s.kept = map[spareKey]spare{}
	}
	s.kept[key] = spare{conn, standing, time.AfterFunc(spareLife, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.kept[key].conn == conn {
			delete(s.kept, key)
			conn.Close()
		}
	})}
	return true
}

// take returns a kept connection, which the caller must close, or nil.
func (s *Spares) take(key spareKey) *Conn {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	kept, ok := s.kept[key]
	if ok {
		kept.expiry.Stop()
		delete(s.kept, key)
	}
	return kept.conn
}

// dialledBack returns the answer of the newcomer that was just dialled back at an address, or nil.
func (s *Spares) dialledBack(address string) *wire.Standing {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept[spareKey{address, dataStream}].standing
}

// Close closes the connections that are kept. No more are kept afterwards.
func (s *Spares) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, kept := range s.kept {
		kept.expiry.Stop()
		kept.conn.Close()
	}
	s.kept, s.closed = nil, true
}

// reuse returns the connection that was kept for a kind of stream to an address, or else a new one.
func (n Network) reuse(ctx context.Context, address string, kind streamKind) (*Conn, error) {
	if conn := n.Spares.take(spareKey{address, kind}); conn != nil {
		return conn, nil
	}
	return n.connect(ctx, address, true)
}
