package sim

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

// mesh is a model of a replica's streams to the other seats, as package transport keeps them. The
// check of a handshake is the real one. The two streams to a seat open and break together, unless only
// large packets are lost.
type mesh struct {
	r     *replica
	hello *wire.Hello
	peers []*peer // Sorted by seat.
	// servers caches the result of known.
	servers []*wire.Server
}

// peer is what a mesh knows of another seat, and its link to it.
type peer struct {
	seat rsm.Seat
	// The seat's address, from its own handshake, from the roster and from another node.
	announced, listed, hint string
	// nonce identifies the last process that was admitted on the seat.
	nonce uint64

	queue []packet
	// stream is the replica at the other end, or nil if no stream is open.
	stream *replica
	// dialling is set during an attempt to connect, and resting during the pause after a failure.
	dialling, resting bool
	pause             time.Duration
	// attempt numbers the attempts and streams, so that an earlier one's events are ignored.
	attempt int
	// suspect says that a timer will close the stream, if it is still silent then.
	suspect       bool
	control, data lane
	// clogged says that the stream for data has lost a packet, and carries nothing until it times out.
	clogged bool
}

// lane is one of the two streams to a seat. SentBy is when its last frame will have been sent, and
// arrivesBy when that will have arrived.
type lane struct{ sentBy, arrivesBy instant }

// packet is a frame, and the same frame as its recipient's event.
type packet struct {
	frame    *wire.Frame
	received core.Received
	// data is as in [core.Envelope].
	data bool
	sent instant
}

// silenceTimeout is how long a stream or an attempt to connect may be silent.
const silenceTimeout = 3 * timeout

func newMesh(r *replica, hello *wire.Hello) *mesh {
	m := &mesh{r: r, hello: hello}
	m.setRoster(r.process.roster())
	return m
}

func (m *mesh) peer(seat rsm.Seat) *peer {
	i, found := slices.BinarySearchFunc(m.peers, seat, func(p *peer, seat rsm.Seat) int { return cmp.Compare(p.seat, seat) })
	if !found {
		m.peers = slices.Insert(m.peers, i, &peer{seat: seat})
	}
	return m.peers[i]
}

func (p *peer) addresses() (all []string) {
	for _, address := range []string{p.announced, p.listed, p.hint} {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

func (m *mesh) known() []*wire.Server {
	if m.servers == nil {
		for _, p := range m.peers {
			if address := cmp.Or(p.announced, p.listed, p.hint); address != "" {
				m.servers = append(m.servers, &wire.Server{Seat: uint64(p.seat), Address: address})
			}
		}
	}
	return m.servers
}

// learn stores an address in one of p's fields. A new one is dialled at once.
func (m *mesh) learn(p *peer, field *string, address string) {
	if *field == address {
		return
	}
	fresh := address != p.announced && address != p.listed && address != p.hint
	if *field, m.servers = address, nil; fresh && (p.dialling || p.resting) {
		m.dial(p)
	}
}

func (m *mesh) setRoster(roster membersvc.RosterView) {
	for _, s := range roster.Servers() {
		if seat := rsm.Seat(s.GetSeat()); seat != m.r.seat {
			p := m.peer(seat)
			m.learn(p, &p.listed, s.GetAddress())
		}
	}
	m.peers, m.servers = slices.DeleteFunc(m.peers, func(p *peer) bool {
		dropped := roster.Tombstone(p.seat) != nil
		if dropped {
			p.attempt++
		}
		return dropped
	}), nil
}

func (m *mesh) tombstone(seat rsm.Seat) *wire.Tombstone { return m.r.process.roster().Tombstone(seat) }

func (m *mesh) greet(seat rsm.Seat, address string) {
	if seat != 0 && seat != m.r.seat && m.tombstone(seat) == nil {
		p := m.peer(seat)
		m.learn(p, &p.hint, address)
		m.send(core.Envelope{To: seat, Frame: &wire.Frame{}})
		m.flush(p)
	}
}

func (m *mesh) pack(frame *wire.Frame) packet {
	received, err := core.Decode(m.r.seat, []*wire.Frame{frame})
	m.r.w.must(err)
	return packet{frame: frame, received: received}
}

// send queues a frame.
func (m *mesh) send(e core.Envelope) {
	to, frame := e.To, e.Frame
	w, p, packet := m.r.w, m.peer(to), m.pack(frame)
	packet.data, packet.sent = e.Data, w.now
	w.raft.sending(m.r, to, packet)
	if w.narrator.detailed {
		w.note(m.r.host.name, "sends seat %d %s", to, describeFrame(packet))
	}
	if limit := w.settings.QueueLength; limit == 0 || len(p.queue) < limit || w.ending && p.stream != nil {
		p.queue = append(p.queue, packet)
	} else if frame.GetRaft() != nil {
		m.r.post(core.Dropped{Seat: to})
	}
}

func (m *mesh) flushAll() {
	for _, p := range m.peers {
		m.flush(p)
	}
}

// flush puts the queued frames on the network, if it can.
func (m *mesh) flush(p *peer) {
	switch {
	case len(p.queue) == 0 || p.dialling || p.resting:
	case p.stream == nil:
		m.dial(p)
	case m.r.w.network.refuses(m.r.host, p.stream.host):
		m.broken(p, false)
	case m.silent(p):
		if m.r.w.network.route(m.r.host, p.stream.host).cuts == cutsDrop {
			p.queue = nil
		}
		m.closeIfStillSilent(p)
	case p.stream.ended:
		m.broken(p, false)
	default:
		m.transmit(p)
	}
}

// silent reports whether nothing comes back on p's stream, not even a reset.
func (m *mesh) silent(p *peer) bool {
	to := p.stream.host
	return m.r.w.network.route(m.r.host, to).cut || to.paused || to.off
}

func (m *mesh) closeIfStillSilent(p *peer) {
	if !p.suspect {
		p.suspect = true
		m.later(p, silenceTimeout, func() {
			if p.suspect = false; m.silent(p) {
				m.broken(p, false)
			}
		})
	}
}

// later schedules an event that belongs to p's present attempt or stream.
func (m *mesh) later(p *peer, d time.Duration, do func()) {
	attempt := p.attempt
	m.r.w.after(&m.r.owner, d, func() {
		if p.attempt == attempt {
			do()
		}
	})
}

// transmit decides the fate of each queued frame. Those that arrive in order share one delivery.
func (m *mesh) transmit(p *peer) {
	w, from, to := m.r.w, m.r.host, p.stream
	route, s := w.network.route(from, to.host), &w.settings
	packets := p.queue
	if p.queue = nil; w.network.unreliable(from, to.host) && (route.dropped|route.held != 0 || s.Loss+s.Duplicates+s.Reordering > 0) {
		packets = slices.DeleteFunc(packets, func(packet packet) bool { return m.divert(packet, to, route) })
	}
	// The control frames are moved to the front, and both kinds keep their order.
	slices.SortStableFunc(packets, func(a, b packet) int { return cmp.Compare(a.rank(), b.rank()) })
	split, _ := slices.BinarySearchFunc(packets, 1, func(p packet, rank int) int { return cmp.Compare(p.rank(), rank) })
	m.carry(&p.control, packets[:split], to)
	if data := packets[split:]; !m.clogs(p, data) {
		m.carry(&p.data, data, to)
	}
}

func (p packet) rank() int {
	if p.data {
		return 1
	}
	return 0
}

func (m *mesh) carry(l *lane, packets []packet, to *replica) {
	if len(packets) == 0 {
		return
	}
	w, from := m.r.w, m.r.host
	l.sentBy = max(l.sentBy, w.now)
	if route := w.network.route(from, to.host); route.bytesPerSecond != 0 {
		for _, packet := range packets {
			l.sentBy += route.timeToSend(proto.Size(packet.frame))
		}
	}
	l.arrivesBy = max(l.arrivesBy, l.sentBy+w.network.latency(from, to.host))
	w.after(&to.owner, l.arrivesBy-w.now, func() { to.mesh.receive(m, packets) })
}

// clogs reports whether data is lost on a route that drops large packets. Whatever has an entry or a
// command counts as large.
func (m *mesh) clogs(p *peer, data []packet) bool {
	large := func(p packet) bool {
		return p.frame.GetForward() != nil || p.frame.GetRaft() != nil && len(p.received.Messages()[0].GetEntries()) > 0
	}
	if !p.clogged && m.r.w.network.route(m.r.host, p.stream.host).dropsLarge && slices.ContainsFunc(data, large) {
		p.clogged = true
		m.later(p, silenceTimeout, func() {
			p.clogged = false
			m.r.post(core.Disconnected{Seat: p.seat})
		})
	}
	return p.clogged
}

// divert may lose a packet, or send it or a copy apart from the others. It reports whether the
// packet is no longer to be sent in order.
func (m *mesh) divert(p packet, to *replica, route *route) bool {
	w, from, kind := m.r.w, m.r.host, p.traffic()
	apart := func(p packet, extra time.Duration) {
		w.after(nil, w.network.latency(from, to.host)+extra, func() {
			// It may even reach a later process on the same seat.
			if r := to.host.replica(); r != nil && r.seat == to.seat {
				w.after(&r.owner, 0, func() { r.mesh.receive(m, []packet{p}) })
			}
		})
	}
	late := func() time.Duration { return from.dice.upTo(pick(from.dice, 5*ms, 200*ms, 2*timeout)) }
	if from.dice.oneIn(w.settings.Duplicates) {
		apart(m.pack(p.frame), late())
	}
	switch {
	case route.dropped.has(kind) || from.dice.oneIn(w.settings.Loss):
	case route.held.has(kind):
		apart(p, route.heldFor)
	case from.dice.oneIn(w.settings.Reordering):
		apart(p, late())
	default:
		return false
	}
	return true
}

func (m *mesh) receive(from *mesh, packets []packet) {
	w, sender := m.r.w, from.r
	if tombstone := m.tombstone(sender.seat); tombstone != nil {
		w.after(&sender.owner, w.network.latency(sender.host, m.r.host), func() { sender.process.removed(tombstone) })
		return
	}
	for _, p := range packets {
		m.r.record.received(w.now, sender.seat, p)
		m.r.host.addToSample(delivery{from, m.r.seat, p.frame})
		m.r.post(p.received)
	}
}

// dial tries every address of a seat at once.
func (m *mesh) dial(p *peer) {
	p.attempt++
	p.stream, p.dialling, p.resting, p.suspect = nil, true, false, false
	attempt, addresses, hello := p.attempt, p.addresses(), m.helloTo(p.seat)
	left, gone := len(addresses), false
	failed := func(isGone bool) {
		if left, gone = left-1, gone || isGone; p.attempt == attempt && left == 0 {
			m.broken(p, gone)
		}
	}
	for _, address := range addresses {
		m.r.w.network.connect(&m.r.owner, address, func(callee *process, back func(func())) {
			other, err := callee.accept(hello)
			back(func() {
				switch tombstone := handshake.Refusal(err).GetTombstone(); {
				case p.attempt != attempt:
				case tombstone.GetSeat() == uint64(m.r.seat):
					m.r.process.removed(tombstone)
				case err != nil || handshake.Check(m.hello, other.mesh.helloTo(m.r.seat), m.tombstone) != nil:
					failed(errors.Is(err, handshake.ErrWrongSeat))
				case other.mesh.peer(m.r.seat).nonce != m.hello.GetNonce():
					// A late handshake of an earlier process has ended this stream while it was opening.
					failed(false)
				default:
					m.opened(p, other, address)
				}
			})
		}, func() { failed(true) })
	}
	if left == 0 {
		m.broken(p, false)
	} else {
		m.later(p, silenceTimeout, func() { m.broken(p, gone) })
	}
}

func (m *mesh) helloTo(seat rsm.Seat) *wire.Hello {
	h := m.hello
	return &wire.Hello{Protocol: h.GetProtocol(), Cluster: h.GetCluster(), Seat: h.GetSeat(), Address: h.GetAddress(), Nonce: h.GetNonce(), Recipient: uint64(seat)}
}

// accept answers a handshake, and returns the replica that the stream leads to.
func (p *process) accept(hello *wire.Hello) (*replica, error) {
	r := p.replica
	if r == nil {
		p.dialled = cmp.Or(p.dialled, p.w.now)
		p.enroller.step(fsm.Probed{By: &wire.Standing{Claim: &wire.Claim{Address: hello.GetAddress()}, Cluster: hello.GetCluster(), Seat: hello.GetSeat()}})
		return nil, handshake.ErrWrongSeat
	}
	m := r.mesh
	if err := handshake.Check(m.hello, hello, m.tombstone); err != nil {
		return nil, err
	}
	caller := m.admit(hello)
	m.learn(caller, &caller.announced, hello.GetAddress())
	if caller.resting || caller.stream != nil && caller.stream.mesh.hello.GetNonce() != hello.GetNonce() {
		m.dial(caller)
	}
	return r, nil
}

// admit records the process on a seat, and if it replaces another, tells the core and ends that one's stream.
func (m *mesh) admit(hello *wire.Hello) *peer {
	p := m.peer(rsm.Seat(hello.GetSeat()))
	if p.nonce != 0 && p.nonce != hello.GetNonce() {
		m.r.post(core.Disconnected{Seat: p.seat, Gone: true})
		m.r.w.resetStreams(func(from, to *replica) bool { return to == m.r && from.mesh.hello.GetNonce() == p.nonce })
	}
	p.nonce = hello.GetNonce()
	return p
}

func (m *mesh) opened(p *peer, other *replica, address string) {
	m.admit(other.mesh.hello)
	p.attempt++
	p.stream, p.dialling, p.pause, p.announced, m.servers = other, false, 0, address, nil
	p.control, p.data, p.clogged = lane{}, lane{}, false
	m.flush(p)
}

// broken ends a stream or an attempt, with the loss of the queued frames. After a stream, the seat
// is dialled again even with nothing to send, to learn whether its process has ended.
func (m *mesh) broken(p *peer, gone bool) {
	wasOpen := p.stream != nil
	p.attempt++
	p.queue, p.stream, p.dialling, p.resting = nil, nil, false, true
	m.r.post(core.Disconnected{Seat: p.seat, Gone: gone})
	m.later(p, ms+p.pause, func() {
		if p.resting = false; wasOpen || len(p.queue) > 0 {
			m.dial(p)
		}
	})
	p.pause = min(4*p.pause+16*ms, timeout/4)
}

// close resets the streams that lead to this replica, which has ended.
func (m *mesh) close() { m.r.w.resetStreams(func(_, to *replica) bool { return to == m.r }) }

// resetStreams breaks the chosen streams, once their senders can notice.
func (w *world) resetStreams(chosen func(from, to *replica) bool) {
	for _, h := range w.hosts {
		r := h.replica()
		if r == nil {
			continue
		}
		for _, p := range r.mesh.peers {
			if p.stream != nil && chosen(r, p.stream) {
				r.mesh.later(p, w.network.latency(h, p.stream.host), func() {
					if !r.mesh.silent(p) || w.network.refuses(h, p.stream.host) {
						r.mesh.broken(p, false)
					}
				})
			}
		}
	}
}
