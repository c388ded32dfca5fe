package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A link carries a site's connections through relays on loopback, which delay them. Each node
// listens on a private address, behind a relay at the address that it advertises. So every
// system is on the same link, with no change to how it dials.
//
// Bytes take half a round trip each way, and none is lost. A new connection carries nothing for
// one round trip, as during TCP's handshake. There is no slow start, and no limit on bandwidth
// but the processor. Until a node first starts, a connection to it is refused with no delay.
type link struct {
	// These are set by use, before any node starts.
	used      bool
	roundTrip time.Duration

	// silenced is the address of the node that has gone silent, if any.
	silenced atomic.Pointer[string]

	closed <-chan struct{}
	stop   context.CancelFunc
	relays sync.WaitGroup

	mu      sync.Mutex        // Guards private.
	private map[string]string // Where each node listens, by the address that it advertises.
}

func newLink() *link {
	ctx, stop := context.WithCancel(context.Background())
	return &link{closed: ctx.Done(), stop: stop, private: map[string]string{}}
}

// use puts the nodes that have yet to start behind relays. Without it they connect directly.
func (l *link) use(roundTrip time.Duration) { l.used, l.roundTrip = true, roundTrip }

// silence drops everything on the connections to a node, and from now on tells no node that a
// connection was closed. If that node is then stopped, it seems to have lost power.
func (l *link) silence(address string) { l.silenced.Store(&address) }

func (l *link) close() {
	l.stop()
	l.relays.Wait()
}

// behind returns where a node that advertises address should listen, and starts its relay.
func (l *link) behind(address string) (string, error) {
	if l == nil || !l.used {
		return address, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if private, ok := l.private[address]; ok {
		return private, nil
	}
	private, err := freeAddress()
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	l.private[address] = private
	l.relays.Go(func() { l.closeAfter(nil, listener) })
	l.relays.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			l.relays.Go(func() { l.relay(caller, address, private) })
		}
	})
	return private, nil
}

// closeAfter closes c once done or the link is closed.
func (l *link) closeAfter(done <-chan struct{}, c io.Closer) {
	select {
	case <-done:
	case <-l.closed:
	}
	_ = c.Close() // Nothing depends on a relay's socket any more.
}

// relay carries one connection in both directions, until either end closes it.
func (l *link) relay(caller net.Conn, address, private string) {
	ended := make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	endUnlessSilenced := func() {
		if l.silenced.Load() == nil {
			end()
		}
	}
	l.relays.Go(func() { l.closeAfter(ended, caller) })

	time.Sleep(l.roundTrip)
	callee, err := net.Dial("tcp", private)
	if err != nil {
		endUnlessSilenced()
		return
	}
	for _, ends := range [][2]net.Conn{{caller, callee}, {callee, caller}} {
		packets := make(chan packet, packetsInFlight)
		l.relays.Go(func() { l.receive(ends[0], packets) })
		l.relays.Go(func() {
			l.deliver(packets, ends[1], address)
			endUnlessSilenced()
		})
	}
	l.closeAfter(ended, callee)
}

// One direction of a connection holds up to packetsInFlight reads, of up to packetBytes each.
const packetsInFlight, packetBytes = 4096, 256 << 10

// A packet is the bytes of one read. The last packet of a connection is empty.
type packet struct {
	data    []byte
	arrives time.Time
}

func (l *link) receive(from net.Conn, packets chan<- packet) {
	defer close(packets)
	buffer := make([]byte, packetBytes)
	for {
		n, err := from.Read(buffer)
		packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(l.roundTrip / 2)}
		if err != nil {
			return
		}
	}
}

// deliver writes each packet when it is due. Address is that of the node that was dialled.
func (l *link) deliver(packets <-chan packet, to net.Conn, address string) {
	for p := range packets {
		time.Sleep(time.Until(p.arrives))
		if silenced := l.silenced.Load(); silenced == nil || *silenced != address {
			_, _ = to.Write(p.data) // If that end has closed, the other direction reports it.
		}
	}
}
