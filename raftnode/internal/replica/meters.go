package replica

import (
	"cmp"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// Meters counts and times what a replica does. A node can keep one Meters for all the replicas that
// it runs in turn. The zero value is ready, and any goroutine may read it.
type Meters struct {
	// Proposal times each of this node's commands, from when it is
	// proposed until its caller stops waiting.
	Proposal Histogram
	// Admission times the commands that had to wait for room among this node's pending writes.
	Admission Histogram
	// Queue is fed by [core.Effects.Queued].
	Queue Histogram
	// Fsync times each write of the log, until it is on disk.
	Fsync Histogram
	// Apply times each command's Apply, by service. Commit times the storing of each transaction of
	// applied commands, with its hooks.
	Apply  [rsm.MachineHistory + 1]Histogram
	Commit Histogram
	// Abandoned counts the commands whose callers stopped waiting before the outcome was known.
	Abandoned atomic.Uint64
	// LeaderChanges counts the terms that were seen to have a leader, after the first.
	LeaderChanges atomic.Uint64

	ledTerm  uint64 // The last term seen to have a leader. Only the loop uses it.
	ledSince atomic.Pointer[time.Time]
	// These are when the oldest wait that is under way in each stage began.
	proposing, queueing, syncing stopwatch

	// applier is the step that the applier last began. A commit follows every command, and clears it.
	applier struct {
		sync.Mutex
		service rsm.ServiceID
		since   time.Time
	}

	mu    sync.Mutex // Guards peers.
	peers map[rsm.Seat]*PeerMeters
}

// stopwatch holds the start of a wait. One goroutine sets it, and any may read it.
type stopwatch struct{ since atomic.Pointer[time.Time] }

// set records when the wait began. Zero means that there is none.
func (w *stopwatch) set(since time.Time) {
	if since.IsZero() {
		w.since.Store(nil)
	} else if old := w.since.Load(); old == nil || !old.Equal(since) {
		w.since.Store(new(since))
	}
}

func (w *stopwatch) elapsed() time.Duration {
	if since := w.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// PeerMeters is fed by the RoundTrips and the Replications of [core.Effects] for one other seat.
type PeerMeters struct{ RoundTrip, Replication Histogram }

// Peer returns the meters of another seat.
func (m *Meters) Peer(seat rsm.Seat) *PeerMeters {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peers == nil {
		m.peers = map[rsm.Seat]*PeerMeters{}
	}
	if m.peers[seat] == nil {
		m.peers[seat] = new(PeerMeters)
	}
	return m.peers[seat]
}

// Remember moves the start of [Histogram.Recent] to the keep-th latest call. It also drops the meters of
// the seats for which gone is true.
func (m *Meters) Remember(keep int, gone func(rsm.Seat) bool) {
	all := []*Histogram{&m.Proposal, &m.Admission, &m.Queue, &m.Fsync, &m.Commit}
	for id := rsm.Core; id <= rsm.MachineHistory; id++ {
		all = append(all, &m.Apply[id])
	}
	m.mu.Lock()
	maps.DeleteFunc(m.peers, func(seat rsm.Seat, _ *PeerMeters) bool { return gone(seat) })
	for _, peer := range m.peers {
		all = append(all, &peer.RoundTrip, &peer.Replication)
	}
	m.mu.Unlock()
	for _, h := range all {
		h.remember(keep)
	}
}

// LeaderSince returns when the latest term to have a leader was first seen to have one.
func (m *Meters) LeaderSince() time.Time { return *cmp.Or(m.ledSince.Load(), &time.Time{}) }

// Proposing returns the age of the oldest command that the core has, and whose caller still waits, or zero.
func (m *Meters) Proposing() time.Duration { return m.proposing.elapsed() }

// Queueing returns how long the oldest bundle in the leader's queue has waited, or zero.
func (m *Meters) Queueing() time.Duration { return m.queueing.elapsed() }

// Syncing returns how long the write of the log that is under way has taken, or zero.
func (m *Meters) Syncing() time.Duration { return m.syncing.elapsed() }

func (m *Meters) beginSync() { m.syncing.set(time.Now()) }

func (m *Meters) endSync() {
	m.Fsync.observe(m.syncing.elapsed())
	m.syncing.set(time.Time{})
}

// Applying returns how long the applier's present step has taken, or zero. The service is that of
// the command, or zero for a commit.
func (m *Meters) Applying() (rsm.ServiceID, time.Duration) {
	m.applier.Lock()
	defer m.applier.Unlock()
	if m.applier.since.IsZero() {
		return 0, 0
	}
	return m.applier.service, time.Since(m.applier.since)
}

// Began implements [apply.Meter].
func (m *Meters) Began(id rsm.ServiceID, at time.Time) {
	m.applier.Lock()
	m.applier.service, m.applier.since = id, at
	m.applier.Unlock()
}

func (m *Meters) applierIdle() { m.Began(0, time.Time{}) }

// Applied implements [apply.Meter].
func (m *Meters) Applied(id rsm.ServiceID, took time.Duration) {
	if int(id) < len(m.Apply) {
		m.Apply[id].observe(took)
	}
}

// Committed implements [apply.Meter].
func (m *Meters) Committed(took time.Duration) {
	m.Commit.observe(took)
	m.applierIdle()
}

// stepped takes in the effects of one step of the core.
func (m *Meters) stepped(effects *core.Effects) {
	m.queueing.set(effects.QueuedSince)
	for _, took := range effects.Queued {
		m.Queue.observe(took)
	}
	for _, sample := range effects.RoundTrips {
		m.Peer(sample.Seat).RoundTrip.observe(sample.Took)
	}
	for _, sample := range effects.Replications {
		m.Peer(sample.Seat).Replication.observe(sample.Took)
	}
	if s := effects.Status; s.Leader != 0 && s.Term != m.ledTerm {
		if m.ledTerm != 0 {
			m.LeaderChanges.Add(1)
		}
		m.ledTerm = s.Term
		m.ledSince.Store(new(time.Now()))
	}
}
