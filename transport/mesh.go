package transport

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Receiver is the replica at this end of a [Mesh]. Its methods are called
// concurrently.
type Receiver interface {
	// Receive takes frames from an admitted seat. It may block, which slows
	// the sender, until ctx ends.
	Receive(ctx context.Context, from rsm.Seat, frames []*wire.Frame) error
	// ReceiveSnapshot takes a Raft message and the state that goes with it.
	ReceiveSnapshot(ctx context.Context, from rsm.Seat, message []byte, state io.Reader) error
	// Unreachable says that frames for a seat were lost. Gone adds that its
	// process has probably ended: its address refused a connection, or another
	// process answers there.
	Unreachable(seat rsm.Seat, gone bool)
}

// MeshConfig configures a [Mesh].
type MeshConfig struct {
	Network Network
	// Self introduces this seat. Its recipient is left out.
	Self            *wire.Hello
	ElectionTimeout time.Duration
	Logger          *slog.Logger
	Receiver        Receiver

	// Tombstone says whom to admit: it returns nil unless the seat was
	// dropped. A seat that this node has never heard of is admitted, since
	// this node may be the one that is behind.
	Tombstone func(rsm.Seat) *wire.Tombstone
	// Evicted is called when a peer shows that this process has no right to
	// its seat: with the seat's tombstone, or with nil and an [ErrClone].
	Evicted func(*wire.Tombstone, error)
}

// Mesh is one seat's streams to and from the other seats.
//
// Each direction between two seats is a stream of its own, opened by the
// sender when it first has something to say. A link goroutine owns each
// outbound stream, behind a bounded queue, so Send never waits for the network.
type Mesh struct {
	MeshConfig
	ctx    context.Context //nolint:containedctx // The life of the mesh, which bounds its goroutines.
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex // Guards what follows, and every contact.
	contacts map[rsm.Seat]*contact
	snapshot context.CancelCauseFunc // Ends the snapshot that is arriving.
}

// contact is what a mesh knows of another seat.
type contact struct {
	// Where to dial, by how it was learnt: from the seat's own handshake,
	// from the committed roster, or from hearsay.
	heard, listed, hinted string
	// nonce is that of the process last admitted on the seat.
	nonce uint64

	link    *link
	inbound context.CancelCauseFunc // Ends the stream that the seat has open to us.
}

func (c *contact) addresses() []string {
	var all []string
	for _, address := range []string{c.heard, c.listed, c.hinted} {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// NewMesh returns a mesh that knows no seat yet.
func NewMesh(config MeshConfig) *Mesh {
	m := &Mesh{MeshConfig: config, contacts: map[rsm.Seat]*contact{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Close ends every stream and waits for the mesh's goroutines.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.wg.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless the mesh is closed.
// The caller holds mu.
func (m *Mesh) spawn(f func()) {
	if m.ctx.Err() == nil {
		m.wg.Go(f)
	}
}

// contact returns the record of a seat, making it if need be. The caller holds mu.
func (m *Mesh) contact(seat rsm.Seat) *contact {
	c := m.contacts[seat]
	if c == nil {
		c = &contact{}
		m.contacts[seat] = c
	}
	return c
}

// Send queues a frame, which must not change afterwards. It reports false if
// the frame was dropped because the seat's queue is full.
func (m *Mesh) Send(to rsm.Seat, frame *wire.Frame) bool {
	m.mu.Lock()
	c := m.contact(to)
	if c.link == nil {
		l := newLink(m, to)
		c.link = l
		m.spawn(l.run)
	}
	l := c.link
	m.mu.Unlock()
	return l.push(frame)
}

// SetRoster takes the addresses of the committed roster, and ends the streams
// of seats that were dropped, telling them so.
func (m *Mesh) SetRoster(servers []*wire.Server) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range servers {
		if s.GetSeat() != m.Self.GetSeat() {
			c := m.contact(rsm.Seat(s.GetSeat()))
			c.learn(&c.listed, s.GetAddress())
		}
	}
	for seat, c := range m.contacts {
		tombstone := m.Tombstone(seat)
		if tombstone == nil {
			continue
		}
		if c.inbound != nil {
			c.inbound(droppedPeerError{tombstone})
		}
		if c.link != nil {
			c.link.stop()
		}
		delete(m.contacts, seat)
	}
}

// Greet notes that a seat may be at an address, and opens a stream to it. That
// tells the seat where this node is, and this node whether it is still wanted.
func (m *Mesh) Greet(seat rsm.Seat, address string) {
	if seat == 0 || uint64(seat) == m.Self.GetSeat() || m.Tombstone(seat) != nil {
		return
	}
	m.mu.Lock()
	c := m.contact(seat)
	c.learn(&c.hinted, address)
	m.mu.Unlock()
	m.Send(seat, &wire.Frame{})
}

// learn sets one of c's addresses. A link that is still trying others starts
// again, rather than wait for them to time out.
func (c *contact) learn(field *string, address string) {
	fresh := !slices.Contains(c.addresses(), address)
	*field = address
	if fresh && c.link != nil {
		c.link.redial()
	}
}

// Known returns the best address for each other seat, by seat.
func (m *Mesh) Known() []*wire.Server {
	m.mu.Lock()
	defer m.mu.Unlock()
	var servers []*wire.Server
	for seat, c := range m.contacts {
		if addresses := c.addresses(); len(addresses) > 0 {
			servers = append(servers, &wire.Server{Seat: uint64(seat), Address: addresses[0]})
		}
	}
	slices.SortFunc(servers, func(a, b *wire.Server) int { return cmp.Compare(a.GetSeat(), b.GetSeat()) })
	return servers
}

// The receiver of a stream replies twice an election timeout, and the sender
// gives up on a connection that has been silent for three.
func (m *Mesh) replyEvery() time.Duration  { return m.ElectionTimeout / 2 }
func (m *Mesh) giveUpAfter() time.Duration { return 3 * m.ElectionTimeout }
