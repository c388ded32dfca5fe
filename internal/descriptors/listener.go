package descriptors

import (
	"container/list"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// When every slot for a provisional connection is taken, the oldest one whose grace is over is
	// closed to make room. It has silentGrace to begin sending, idleGrace for each later step, and
	// totalGrace in all. These are short because a peer may be waiting to be accepted.
	silentGrace = 20 * time.Millisecond
	idleGrace   = 100 * time.Millisecond
	totalGrace  = time.Second
	// provisionalLife is when a provisional connection is closed even if no other needs its slot.
	provisionalLife = 10 * time.Second

	warningPeriod = time.Minute
)

// Listener accepts connections without letting them use up the process's descriptors.
//
// Peers and clients share a port, and only a request tells them apart. So a connection that arrives
// when only the reserve is left is still accepted, as a provisional one. There are few of those
// at a time, and each is soon closed unless the server keeps it.
type Listener struct {
	net.Listener
	log *slog.Logger
	// Tests replace shortage and slots.
	shortage func() error
	slots    func() int

	mu          sync.Mutex           // Guards what follows.
	provisional []*Conn              // Oldest first.
	warned      map[string]time.Time // When each message was last logged.
}

// Guard returns a Listener that accepts from inner, and logs shortages.
func Guard(inner net.Listener, log *slog.Logger) *Listener {
	return &Listener{
		Listener: inner, log: log, warned: map[string]time.Time{},
		shortage: Shortage, slots: func() int { return provisionalSlots(limit()) },
	}
}

// Accept returns the next connection, which is a [*Conn].
func (l *Listener) Accept() (net.Conn, error) {
	socket, err := Reclaiming(l.Listener.Accept)
	if err != nil {
		if explained := Explain(err); explained != nil {
			l.warn("cannot accept connections", explained)
		}
		return nil, err
	}
	c := &Conn{Conn: socket, Shortage: l.shortage(), listener: l}
	if c.Shortage != nil {
		l.warn("turning clients away", c.Shortage)
		for !l.makeRoom() {
			time.Sleep(silentGrace / 4)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Shortage != nil {
		c.accepted, c.expiry = time.Now(), time.AfterFunc(provisionalLife, func() { _ = c.Close() })
		l.provisional = append(l.provisional, c)
	}
	reclaimable.Lock()
	defer reclaimable.Unlock()
	c.place = reclaimable.PushBack(c)
	return c, nil
}

// makeRoom reports whether there is a slot for another provisional connection. If all are taken, it
// closes the oldest connection whose grace is over.
func (l *Listener) makeRoom() bool {
	l.mu.Lock()
	full := len(l.provisional) >= l.slots()
	i := slices.IndexFunc(l.provisional, (*Conn).overdue)
	if !full || i < 0 {
		l.mu.Unlock()
		return !full
	}
	oldest := l.provisional[i]
	l.mu.Unlock()
	_ = oldest.Close()
	return true
}

func (l *Listener) warn(message string, reason error) {
	l.mu.Lock()
	due := time.Since(l.warned[message]) >= warningPeriod
	if due {
		l.warned[message] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.log.Warn(message, "address", l.Addr().String(), "reason", reason.Error())
	}
}

// Conn is a connection that a [Listener] has accepted.
type Conn struct {
	net.Conn
	// Shortage is set if the connection is provisional. It names the limit, for a client that is
	// turned away.
	Shortage error

	listener *Listener
	place    *list.Element // In reclaimable.

	// These are for a provisional connection.
	accepted time.Time
	heard    atomic.Pointer[time.Time]
	expiry   *time.Timer // The listener's mutex guards it.
}

func (c *Conn) overdue() bool {
	age := time.Since(c.accepted)
	if heard := c.heard.Load(); heard != nil {
		return age >= totalGrace || time.Since(*heard) >= idleGrace
	}
	return age >= silentGrace
}

// Keep says that the connection is a peer's, and must never be closed to free its descriptor.
func (c *Conn) Keep() { c.forget() }

// forget takes the connection off the lists of those that may be closed to free a descriptor.
func (c *Conn) forget() {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Shortage != nil {
		c.expiry.Stop()
		l.provisional = slices.DeleteFunc(l.provisional, func(other *Conn) bool { return other == c })
	}
	reclaimable.Lock()
	defer reclaimable.Unlock()
	reclaimable.Remove(c.place)
}

func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.Shortage != nil && n > 0 {
		c.heard.Store(new(time.Now()))
	}
	return n, err
}

// Close closes the connection, and makes its listener forget it.
func (c *Conn) Close() error {
	defer c.forget()
	return c.Conn.Close()
}
