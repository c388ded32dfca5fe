package descriptors

import (
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// When every slot for a provisional connection is taken, the oldest connection is closed to make
	// room. It is first given silentGrace to send something, and then spokenGrace to make a request.
	silentGrace = 20 * time.Millisecond
	spokenGrace = time.Second
	// provisionalLife is when a provisional connection is closed even if no other needs its slot.
	provisionalLife = 10 * time.Second

	warningPeriod = time.Minute
)

// Listener accepts connections without letting them use up the process's descriptors.
//
// Peers and clients share a port, and only a request tells them apart. So a connection that arrives
// when only the reserve is left is still accepted, as a [Provisional] one. There are few of those
// at a time, and each is soon closed unless the server keeps it.
type Listener struct {
	net.Listener
	log *slog.Logger
	// Tests replace shortage and slots.
	shortage func() error
	slots    func() int

	mu          sync.Mutex     // Guards what follows.
	provisional []*Provisional // Oldest first.
	warned      time.Time
}

// Guard returns a Listener that accepts from inner, and logs shortages.
func Guard(inner net.Listener, log *slog.Logger) *Listener {
	return &Listener{Listener: inner, log: log, shortage: shortage, slots: func() int { return provisionalSlots(limit()) }}
}

// Accept returns the next connection, which is a [*Provisional] during a shortage.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		if explained := Explain(err); explained != nil {
			l.warn(explained)
		}
		return nil, err
	}
	reason := l.shortage()
	if reason == nil {
		return conn, nil
	}
	l.warn(reason)
	for !l.makeRoom() {
		time.Sleep(silentGrace / 4)
	}
	p := &Provisional{Conn: conn, Reason: reason, listener: l, accepted: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	p.expiry = time.AfterFunc(provisionalLife, func() { _ = p.Close() })
	l.provisional = append(l.provisional, p)
	return p, nil
}

// makeRoom reports whether there is a slot for another provisional connection. If all are taken, it
// closes the oldest connection whose grace is over.
func (l *Listener) makeRoom() bool {
	l.mu.Lock()
	full := len(l.provisional) >= l.slots()
	i := slices.IndexFunc(l.provisional, (*Provisional).overdue)
	if !full || i < 0 {
		l.mu.Unlock()
		return !full
	}
	oldest := l.provisional[i]
	l.mu.Unlock()
	_ = oldest.Close()
	return true
}

func (l *Listener) warn(reason error) {
	l.mu.Lock()
	due := time.Since(l.warned) >= warningPeriod
	if due {
		l.warned = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.log.Warn("turning clients away", "address", l.Addr().String(), "reason", reason.Error())
	}
}

// Provisional is a connection that uses a descriptor of the reserve.
type Provisional struct {
	net.Conn
	// Reason names the limit, for a client that is turned away.
	Reason error

	listener *Listener
	accepted time.Time
	spoke    atomic.Bool
	expiry   *time.Timer // The listener's mutex guards it.
}

func (p *Provisional) overdue() bool {
	age := time.Since(p.accepted)
	return age >= spokenGrace || age >= silentGrace && !p.spoke.Load()
}

// Keep lets the connection stay open for as long as it likes. It is for a peer's.
func (p *Provisional) Keep() {
	l := p.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	p.expiry.Stop()
	l.provisional = slices.DeleteFunc(l.provisional, func(other *Provisional) bool { return other == p })
}

func (p *Provisional) Read(b []byte) (int, error) {
	n, err := p.Conn.Read(b)
	if n > 0 {
		p.spoke.Store(true)
	}
	return n, err
}

// Close closes the connection, and frees its slot.
func (p *Provisional) Close() error {
	defer p.Keep()
	return p.Conn.Close()
}
