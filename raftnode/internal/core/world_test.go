package core_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

const electionTimeout = time.Second

var config = rsm.Configuration{Voters: []rsm.Seat{1, 2, 3}, Learners: []rsm.Seat{4}}

// world drives real cores and appliers on one goroutine, over a model disk and network. Its seed
// decides the order of everything.
type world struct {
	t     *testing.T
	seed  uint64
	rand  *rand.Rand
	now   time.Time
	hosts []*host
	// trace sums up every effect of the run.
	trace hash.Hash
	// isolated is the seat whose traffic is dropped, if any. Lossy drops some of the rest.
	isolated rsm.Seat
	lossy    bool

	leaders map[uint64]rsm.Seat // By term.
	// outcomes has what each command's caller was told, and acknowledged those that succeeded.
	outcomes     map[string]error
	acknowledged []string
	commands     int
	reached      map[string]int
}

// host is a seat's disk, and the process that runs on it.
type host struct {
	seat rsm.Seat
	log  modelLog
	// flushed is what a crash leaves of state.
	state, flushed modelState
	process
}

type process struct {
	core    *core.Core
	applier *apply.Applier
	wakeAt  time.Time
	lastID  core.CallID
	// replies has what to do with the reply to each call.
	replies map[core.CallID]func(core.Reply)
	// These are under way.
	network, reports []core.Event
	write            *core.Write
	jobs             []core.Job
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), trace: sha256.New(),
		leaders: map[uint64]rsm.Seat{}, outcomes: map[string]error{}, reached: map[string]int{},
	}
	for _, seat := range config.Seats() {
		h := &host{seat: seat, log: modelLog{hard: &pb.HardState{}}}
		_, err := apply.Found(&h.flushed, tallyID, func(tx *rsm.Tx) error { return tx.Reconfigure(config) })
		w.check(err)
		w.hosts = append(w.hosts, h)
		w.restart(h)
	}
	return w
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("seed %d, at %v: %s", w.seed, w.now.Sub(time.Unix(1, 0)), fmt.Sprintf(format, args...))
}

func (w *world) check(err error) {
	if w.t.Helper(); err != nil {
		w.fail("%v", err)
	}
}

// restart starts a process on whatever the host had synced.
func (w *world) restart(h *host) {
	h.state, h.process = h.flushed.clone(), process{replies: map[core.CallID]func(core.Reply){}}
	h.log.recover(h.state.applied)
	origin, log := w.rand.Uint64(), slog.New(slog.DiscardHandler)
	var err error
	h.applier, err = apply.New(apply.Config{
		State: &h.state, Services: rsm.Services{tallyID: tally{}}, Origin: origin, Logger: log,
		Report: func(e core.Event) { h.reports = append(h.reports, e) }, Now: func() time.Time { return w.now }, Stopping: func() bool { return false },
	})
	w.check(err)
	h.core, err = core.New(core.Config{
		Seat: h.seat, Origin: origin, ElectionTimeout: electionTimeout, Retention: core.Retention{Entries: 3},
		Log: &h.log, Applied: core.EntryID{Index: h.state.applied.Index, Term: h.state.applied.Term}, Configuration: config, Cursor: h.applier.Cursor(),
		Rand: rand.New(rand.NewPCG(w.rand.Uint64(), 0)), Logger: log, Trace: w.observe,
	})
	w.check(err)
	w.step(h)
}

func (w *world) observe(event trace.Event) {
	w.reached[fmt.Sprintf("%T", event)]++
	if e, ok := event.(trace.Elected); ok {
		if earlier := w.leaders[e.Term]; earlier != 0 {
			w.fail("seat %d was elected in term %d, as seat %d had been", e.Seat, e.Term, earlier)
		}
		w.leaders[e.Term] = e.Seat
	}
}

// step steps a host's core, and starts its effects.
func (w *world) step(h *host, events ...core.Event) {
	effects, err := h.core.Step(w.now, events...)
	w.check(err)
	fmt.Fprintln(w.trace, h.seat, effects.Status.Leader, effects.Status.Term, effects.Status.Commit, effects.WakeAt.UnixNano(), effects.Truncate, len(effects.Jobs))
	h.wakeAt, h.jobs = effects.WakeAt, append(h.jobs, effects.Jobs...)
	if effects.Write != nil {
		if h.write != nil {
			w.fail("seat %d has two writes under way", h.seat)
		}
		h.write = effects.Write
	}
	if effects.Truncate != 0 {
		h.flushed = h.state.clone()
		h.log.truncate(effects.Truncate)
	}
	for _, e := range effects.Send {
		w.send(h, e)
	}
	for _, m := range effects.SendSnapshots {
		w.sendSnapshot(h, m)
	}
	for _, reply := range effects.Replies {
		fmt.Fprintln(w.trace, reply.ID, reply.Err)
		if handle := h.replies[reply.ID]; handle != nil {
			delete(h.replies, reply.ID)
			handle(reply)
		}
	}
}

func (w *world) connected(from, to rsm.Seat) bool {
	return from != w.isolated && to != w.isolated && (!w.lossy || w.rand.IntN(20) > 0)
}

func (w *world) send(from *host, e core.Envelope) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(e.Frame)
	w.check(err)
	fmt.Fprintf(w.trace, "%d %x\n", e.To, encoded)
	if m := new(pb.Message); e.Frame.GetRaft() != nil {
		w.check(proto.Unmarshal(e.Frame.GetRaft(), m))
		w.checkDurable(from, m)
	}
	if w.connected(from.seat, e.To) {
		received, err := core.Decode(from.seat, []*wire.Frame{proto.CloneOf(e.Frame)})
		w.check(err)
		to := w.hosts[e.To-1]
		to.network = append(to.network, received)
	}
}

// checkDurable fails if a message leaves before what it depends on is synced. It follows the table
// in docs/reliability.md.
func (w *world) checkDurable(h *host, m *pb.Message) {
	hard, durable := h.log.hard, true
	later, same := hard.GetTerm() > m.GetTerm(), hard.GetTerm() == m.GetTerm()
	switch m.GetType() {
	case pb.MsgVote, pb.MsgApp, pb.MsgHeartbeat, pb.MsgTimeoutNow:
		durable = later || same && hard.GetVote() == m.GetFrom()
	case pb.MsgVoteResp:
		durable = m.GetReject() || later || same && hard.GetVote() == m.GetTo()
	case pb.MsgAppResp:
		durable = m.GetReject() || later || same && h.log.last() >= m.GetIndex()
	default:
	}
	if !durable {
		w.fail("seat %d sent %v, with %v and entries up to %d on its disk", h.seat, m, hard, h.log.last())
	}
}

func (w *world) sendSnapshot(from *host, m *pb.Message) {
	to, state := w.hosts[m.GetTo()-1], from.state.clone()
	if !w.connected(from.seat, to.seat) || state.applied.Term > m.GetTerm() {
		from.network = append(from.network, core.SnapshotSent{Message: m, Err: errors.New("lost")})
		return
	}
	sent := proto.CloneOf(m)
	sent.Snapshot = raftconf.Snapshot(state.applied.Index, state.applied.Term, state.applied.Conf)
	to.lastID++
	to.network = append(to.network, core.InstallSnapshot{ID: to.lastID, From: from.seat, Message: sent, Snapshot: installer(func() {
		to.state, to.flushed = state, state.clone()
		w.reached["snapshot"]++
	})})
	from.network = append(from.network, core.SnapshotSent{Message: m})
}

// work finishes a random part of one kind of work that is under way on a host.
func (w *world) work(h *host) {
	some := func(n int) int { return min(n, 1+w.rand.IntN(n+1)) }
	switch w.rand.IntN(4) {
	case 0:
		if events := h.network[:some(len(h.network))]; len(events) > 0 {
			h.network = h.network[len(events):]
			w.step(h, events...)
		}
	case 1:
		if events := h.reports[:some(len(h.reports))]; len(events) > 0 {
			h.reports = h.reports[len(events):]
			w.step(h, events...)
		}
	case 2:
		if write := h.write; write != nil {
			h.write = nil
			h.log.write(write)
			w.step(h, core.Written{})
		}
	case 3:
		for range some(len(h.jobs)) {
			w.check(h.applier.Do(h.jobs[0]))
			h.jobs = h.jobs[1:]
		}
		w.check(h.applier.Flush())
	}
}

// pass lets a little time go by, in which each host does some work.
func (w *world) pass() {
	w.now = w.now.Add(time.Duration(w.rand.Int64N(int64(20 * time.Millisecond))))
	for range 24 {
		w.work(w.hosts[w.rand.IntN(len(w.hosts))])
	}
	for _, h := range w.hosts {
		if !h.wakeAt.After(w.now) {
			w.step(h)
		}
	}
}

func (w *world) call(h *host, event func(core.CallID) core.Event, handle func(core.Reply)) {
	h.lastID++
	h.replies[h.lastID] = handle
	w.step(h, event(h.lastID))
}

func (w *world) propose(h *host) (command string) {
	w.commands++
	command = fmt.Sprint("command ", w.commands)
	w.call(h, func(id core.CallID) core.Event {
		return &core.Propose{ID: id, Command: &wire.Command{Service: uint32(tallyID), Body: []byte(command)}}
	}, func(reply core.Reply) {
		if w.outcomes[command] = reply.Err; reply.Err == nil {
			w.acknowledged = append(w.acknowledged, command)
		}
	})
	return command
}

// read checks that a read sees every command that was acknowledged before it began.
func (w *world) read(h *host) {
	before := w.acknowledged
	w.call(h, func(id core.CallID) core.Event { return core.Read{ID: id} }, func(core.Reply) {
		w.reached["read"]++
		for _, command := range before {
			if h.state.count(command) == 0 {
				w.fail("a read on seat %d misses %q", h.seat, command)
			}
		}
	})
}
