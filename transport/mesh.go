package transport

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Receiver is the replica at this end of a [Mesh]. Its methods are called
// concurrently.
type Receiver interface {
	// Receive delivers frames from a peer whose handshake was accepted. It may block until ctx
	// ends, which slows the sender.
	Receive(ctx context.Context, from rsm.Seat, frames []*wire.Frame) error
	// ReceiveSnapshot delivers a Raft snapshot message and the state that goes with it.
	ReceiveSnapshot(ctx context.Context, from rsm.Seat, message []byte, state io.Reader) error
	// Unreachable reports that frames for a seat were lost. Gone means that the seat's process has
	// probably ended: its address refused a connection, or another process answers there.
	Unreachable(seat rsm.Seat, gone bool)
}

// MeshConfig configures a [Mesh].
type MeshConfig struct {
	Network Network
	// Self is the handshake message with which this node opens each stream. Its Recipient is left
	// unset.
	Self            *wire.Hello
	ElectionTimeout time.Duration
	Logger          *slog.Logger
	Receiver        Receiver
	// Plaintext is as in [Access]. The mesh reports it to the other seats.
	Plaintext *PlaintextCallers

	// Tombstone returns the record of a seat's removal from the cluster, and nil for any other
	// seat. The mesh refuses removed seats. It admits a seat that this node has never heard of,
	// because this node's roster may be out of date.
	Tombstone func(rsm.Seat) *wire.Tombstone
	// Evicted is called when a peer says that this process may not use its seat (its Raft node ID).
	// If the seat was removed, the arguments are the record of the removal and the peer's error. If
	// another process runs on the seat, they are nil and an [ErrClone].
	Evicted func(*wire.Tombstone, error)
}

// Mesh manages the streams between this node and its peers. Each node is identified by its seat,
// which is its Raft node ID.
//
// Each direction between two seats has two streams, each on a connection of its own: one for data,
// and one for control messages, such as heartbeats and votes. The sender opens them for its first
// frame. A link goroutine owns each outbound stream and reads from a bounded queue, so Send never waits
// for the network.
type Mesh struct {
	MeshConfig
	ctx    context.Context //nolint:containedctx // It is the mesh's lifetime, and ends its goroutines.
	cancel context.CancelFunc
	wg     sync.WaitGroup
	// linkChanged is notified when a link has opened a stream, or has failed.
	linkChanged rsm.Signal

	mu       sync.Mutex // Protects the fields below, and every peerState.
	peers    map[rsm.Seat]*peerState
	snapshot context.CancelCauseFunc // Ends the snapshot that is arriving.
	// rosterKnown says that SetRoster has been given a roster that is not empty.
	rosterKnown bool
}

// peerState is what a mesh knows of another seat.
type peerState struct {
	// The seat's addresses, by source: announced is from its own handshake, listed is from the
	// committed roster, and hint is from [Mesh.Greet].
	announced, listed, hint string
	// nonce identifies the process that was last admitted on the seat, and oneStream says that it is of
	// protocol 1, which has no stream for data.
	nonce     uint64
	oneStream bool
	// mixedTLS says that that process accepts both TLS and plaintext.
	mixedTLS bool
	// newcomer is set from when the roster gains the seat until a handshake with it succeeds or fails.
	newcomer bool

	// These are indexed by the kind of stream, and any element may be nil. Inbound ends the streams that
	// the seat has open to us.
	links   [frameStreams]*link
	inbound [frameStreams]context.CancelCauseFunc
}

func (c *peerState) eachLink(do func(*link)) {
	for _, l := range c.links {
		if l != nil {
			do(l)
		}
	}
}

func (c *peerState) endInbound(cause error) {
	for _, end := range c.inbound {
		if end != nil {
			end(cause)
		}
	}
}

// addresses returns where to dial the seat, best first.
func (c *peerState) addresses() []string { return distinct(c.announced, c.listed, c.hint) }

// distinct returns the addresses that are not empty, in order and without repeats.
func distinct(addresses ...string) (all []string) {
	for _, address := range addresses {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// NewMesh returns a mesh that knows no seat yet.
func NewMesh(config MeshConfig) *Mesh {
	m := &Mesh{MeshConfig: config, peers: map[rsm.Seat]*peerState{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.wg.Go(m.keepTLSKnown)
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

// peer returns the state of a seat, and creates it if necessary. The caller holds mu.
func (m *Mesh) peer(seat rsm.Seat) *peerState {
	c := m.peers[seat]
	if c == nil {
		c = &peerState{}
		m.peers[seat] = c
	}
	return c
}

// Send queues a small frame, which must not change afterwards. It reports false if the frame was
// dropped because the seat's queue is full.
func (m *Mesh) Send(to rsm.Seat, frame *wire.Frame) bool { return m.send(to, frame, controlStream) }

// SendData is like Send, for a frame of any size. It holds up only other data.
func (m *Mesh) SendData(to rsm.Seat, frame *wire.Frame) bool { return m.send(to, frame, dataStream) }

func (m *Mesh) send(to rsm.Seat, frame *wire.Frame, kind streamKind) bool {
	m.mu.Lock()
	c, stream := m.peer(to), kind
	if c.oneStream {
		stream = controlStream
	}
	if c.links[controlStream] == nil && !c.oneStream {
		m.link(to, dataStream) // The two connect at the same time.
	}
	l := m.link(to, stream)
	m.mu.Unlock()
	return l.queue.push(frame, kind)
}

// prepareData opens the stream for data to a seat that is reachable again, so that the first append after an election, and the
// first forwarded command, do not wait for a connection.
func (m *Mesh) prepareData(to rsm.Seat) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.peers[to]; c != nil && !c.oneStream {
		l := m.link(to, dataStream)
		l.queue.wake()
		rsm.Poke(l.retryNow)
	}
}

// SetRoster records the addresses in the committed roster. It ends the streams of removed seats,
// and sends each the record of its removal.
func (m *Mesh) SetRoster(servers []*wire.Server) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range servers {
		if s.GetSeat() != m.Self.GetSeat() {
			c := m.peer(rsm.Seat(s.GetSeat()))
			gained := m.rosterKnown && c.listed == ""
			if c.learn(&c.listed, s.GetAddress()); gained {
				m.expectNewcomer(rsm.Seat(s.GetSeat()), c)
			}
		}
	}
	m.rosterKnown = len(servers) > 0
	for seat, c := range m.peers {
		tombstone := m.Tombstone(seat)
		if tombstone == nil {
			continue
		}
		c.endInbound(handshake.RemovedError{Tombstone: tombstone})
		c.eachLink(func(l *link) { l.stop() })
		delete(m.peers, seat)
	}
}

// Greet records that a seat may be at an address, and opens a stream to it. The handshake tells
// that seat this node's address, and tells this node if it has been removed.
func (m *Mesh) Greet(seat rsm.Seat, address string) {
	if seat == 0 || uint64(seat) == m.Self.GetSeat() || m.Tombstone(seat) != nil {
		return
	}
	m.mu.Lock()
	c := m.peer(seat)
	c.learn(&c.hint, address)
	m.mu.Unlock()
	m.Send(seat, &wire.Frame{})
}

// learn stores address in field, which is one of c's address fields. If the address is new and the
// link to the peer is still dialling, the link dials again without waiting for the old addresses to
// time out.
func (c *peerState) learn(field *string, address string) {
	fresh := !slices.Contains(c.addresses(), address)
	*field = address
	if fresh {
		c.eachLink((*link).redial)
	}
}

// Known returns the best known address of each other seat, sorted by seat.
func (m *Mesh) Known() []*wire.Server {
	m.mu.Lock()
	defer m.mu.Unlock()
	var servers []*wire.Server
	for _, seat := range slices.Sorted(maps.Keys(m.peers)) {
		if addresses := m.peers[seat].addresses(); len(addresses) > 0 {
			servers = append(servers, &wire.Server{Seat: uint64(seat), Address: addresses[0]})
		}
	}
	return servers
}

// The receiver of a stream sends a keepalive twice in each election timeout. The sender closes a
// connection if for three election timeouts it has had none, or none that shows its bytes arriving.
func (m *Mesh) keepaliveInterval() time.Duration { return m.ElectionTimeout / 2 }
func (m *Mesh) silenceTimeout() time.Duration    { return 3 * m.ElectionTimeout }
