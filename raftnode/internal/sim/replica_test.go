package sim

import (
	"cmp"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/logmeta"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// replica drives a real core and a real applier, as package replica does.
type replica struct {
	owner
	w         *world
	process   *process
	directory *directory
	seat      rsm.Seat
	origin    uint64
	core      *core.Core
	mesh      *mesh
	serving   fsm.TaskID
	status    core.Status
	record    record
	applier

	// inbox has the events for the next step, and stepDue says that one is scheduled.
	inbox, spare []core.Event
	stepDue      bool
	wakeAt       time.Time
	// These hold method values, which would otherwise be allocated for each event.
	stepLater, applyLater, wakeLater func()

	lastID core.CallID
	// calls has what to do with the replies to each call that the core has not finished with.
	calls map[core.CallID]func(core.Reply)
	// readers wait for the next read barrier.
	readers []func(error)
	// watchers are polled after each transaction and change of status, until they report true.
	watchers []func() bool

	writing, truncating bool
	// snapshots has the request for the snapshot that is being sent to each seat.
	snapshots map[rsm.Seat]*pb.Message
}

var (
	errNoReplica = rsm.Errorf(rsm.ErrNotMember, "the host runs no replica")
	errGone      = rsm.Errorf(rsm.ErrInterrupted, "the replica has ended")
)

func newReplica(p *process) *replica {
	h, d, s := p.host, p.host.directory, p.w.settings
	r := &replica{
		owner: owner{host: h}, w: p.w, process: p, directory: d, seat: rsm.Seat(d.identity.Seat), origin: h.dice.Uint64(),
		calls: map[core.CallID]func(core.Reply){}, snapshots: map[rsm.Seat]*pb.Message{},
	}
	r.stepLater, r.applyLater, r.wakeLater = r.step, r.applyJobs, r.wake
	r.loadApplier()

	retention := core.Retention{Entries: cmp.Or(s.KeepEntries, 1<<20), Bytes: 1 << 30, MaxBytes: 1 << 30}
	if s.KeepNoMore {
		retention.MaxBytes = 0
	}
	var err error
	applied := d.state.applied
	r.core, err = core.New(core.Config{
		Seat: r.seat, Name: h.member, Origin: r.origin, ElectionTimeout: timeout, Retention: retention, Log: &d.log,
		Applied: core.EntryID{Index: applied.Index, Term: applied.Term}, Configuration: raftconf.FromConfState(applied.Conf), Cursor: r.apply.Cursor(),
		Rand: h.dice.fork().Rand, NameOf: func(seat rsm.Seat) string { return p.roster().Claim(seat).GetName() }, Logger: p.log, Trace: r.observe,
		Priorities: func() rsm.Priorities { return p.roster().Priorities() },
	})
	p.w.must(err)
	return r
}

func (r *replica) run() {
	p := r.process
	r.w.members.running(r)
	r.mesh, p.replica = newMesh(r, p.enroller.fsm.Hello()), r
	p.enroller.step(fsm.LeaderChanged{})
	r.serving = p.enroller.start(fsm.Serve{}, func(done fsm.Done) { p.exit(done.Err) })
	r.host.soon(&r.owner, r.rosterChanged)
	r.post(nil)
	r.wakeApplier()
	r.w.trigger(startsReplica, r.host)
}

// observe takes the core's and the applier's trace events.
func (r *replica) observe(event trace.Event) {
	switch e := event.(type) {
	case trace.Elected:
		r.w.raft.elected(r, e.Term)
	case trace.Configured:
		r.w.raft.configured(r, e)
	case trace.Applied:
		r.w.commands.applied(r, e)
	case trace.Resent:
		r.w.count(commandResent)
	case trace.Overwritten:
		r.w.count(logOverwritten)
	}
}

// post schedules a step, with an event unless that is nil. Events that come before then share the step.
func (r *replica) post(event core.Event) {
	if event != nil {
		r.inbox = append(r.inbox, event)
	}
	if !r.stepDue {
		r.stepDue = true
		r.host.soon(&r.owner, r.stepLater)
	}
}

func (r *replica) wake() {
	if !r.stepDue && !r.host.now().Before(r.wakeAt) { // Otherwise the timer has been moved since.
		r.step()
	}
}

func (r *replica) step() {
	r.takeReaders()
	events := r.inbox
	r.inbox, r.spare, r.stepDue = r.spare[:0], events, false
	r.w.raft.stepping(r, events)
	effects, err := r.core.Step(r.host.now(), events...)
	if err != nil {
		r.w.violate("a node stops only for a fault", "the replica on %v stopped: %v", r.host, err)
	}
	for _, e := range effects.Send {
		r.mesh.send(e)
	}
	r.w.raft.stepped(r, effects)
	r.mesh.flushAll()
	if effects.Write != nil {
		r.write(effects.Write)
	}
	if effects.Truncate != 0 && !r.truncating {
		r.truncate(effects.Truncate)
	}
	r.publish(effects.Status, effects.Health)
	for _, m := range effects.SendSnapshots {
		r.sendSnapshot(m)
	}
	r.jobs = append(r.jobs, effects.Jobs...)
	r.wakeApplier()
	r.answer(effects.Replies)
	if !effects.WakeAt.Equal(r.wakeAt) || !r.host.now().Before(r.wakeAt) {
		r.wakeAt = effects.WakeAt
		r.host.at(&r.owner, r.wakeAt, r.wakeLater)
	}
	if len(r.readers) > 0 && r.core.WantsRead() {
		r.post(nil)
	}
}

func (r *replica) publish(status core.Status, health *rsm.Health) {
	p, old := r.process, r.status
	if r.status = status; status.Leader != r.seat || status.Term != old.Term {
		clear(r.snapshots)
	}
	if status.Leader != old.Leader || status.CutOff != old.CutOff {
		r.host.soon(&r.owner, func() { p.enroller.step(fsm.LeaderChanged{Leader: r.status.Leader, CutOff: r.status.CutOff}) })
		r.pollWatchers()
	}
	if health != nil {
		if p.health = *health; p.enroller.claims > 0 || !p.enroller.fsm.Report().Settled {
			r.host.soon(&r.owner, func() { p.enroller.step(fsm.HealthChanged{}) })
		}
	}
}

func (r *replica) rosterChanged() {
	roster := r.process.roster()
	r.mesh.setRoster(roster)
	r.process.enroller.step(fsm.RosterChanged{})
	if tombstone := roster.Tombstone(r.seat); tombstone != nil {
		r.process.removed(tombstone)
	}
}

func (r *replica) pollWatchers() {
	r.watchers = slices.DeleteFunc(r.watchers, func(poll func() bool) bool { return poll() })
}

func (r *replica) write(write *core.Write) {
	if r.writing {
		r.w.violate("the core keeps its contract", "%v starts a write while another is under way", r.host)
	}
	if r.w.narrator.detailed {
		r.w.note(r.host.name, "writes %+v and %d entries", logmeta.FromProto(write.HardState), len(write.Entries))
	}
	r.writing = true
	r.directory.beginWrite(write)
	r.w.trigger(writes, r.host)
	r.host.onDisk(&r.owner, func() {
		if r.w.narrator.detailed {
			r.w.note(r.host.name, "has synced")
		}
		r.writing = false
		r.directory.finishWrite(write)
		r.post(core.Written{})
	})
}

// truncate truncates the log once the disk has flushed the state, unless a write is under way then.
// The core asks again at its next tick.
func (r *replica) truncate(index uint64) {
	r.truncating = true
	r.host.onDisk(&r.owner, func() {
		r.truncating = false
		if !r.writing {
			r.directory.truncate(index)
			r.w.trigger(truncatesTheLog, r.host)
		}
	})
}

// call gives the core a call, and returns its ID.
func (r *replica) call(event func(core.CallID) core.Event, handle func(core.Reply)) core.CallID {
	r.lastID++
	r.calls[r.lastID] = handle
	r.post(event(r.lastID))
	return r.lastID
}

func (r *replica) answer(replies []core.Reply) {
	for _, reply := range replies {
		handle := r.calls[reply.ID]
		if handle == nil {
			r.w.violate("the core keeps its contract", "%v answers call %d, which is not waiting", r.host, reply.ID)
		}
		if !reply.InFlight {
			delete(r.calls, reply.ID)
		}
		handle(reply)
	}
}

// propose makes one attempt at a call. If term is not zero, the command is for that term only.
func (r *replica) propose(c *call, term uint64, then func(core.Reply)) core.CallID {
	command, attempt := c.command, r.w.commands.newAttempt(c, r.origin, r.lastID+1, term)
	return r.call(func(id core.CallID) core.Event {
		return &core.Propose{
			ID: id, Term: term, Repeatable: command.Repeatable || command.Key != "",
			Command: &wire.Command{Service: uint32(command.Service), Body: command.Body, Key: []byte(command.Key), KeyTime: int64(command.KeyTime), Guard: command.Guard},
		}
	}, func(reply core.Reply) {
		if !attempt.answered { // An abandoned call gets a second reply, which its caller never sees.
			r.w.commands.answered(r, attempt, reply)
			then(reply)
		}
	})
}

// barrier calls then once the replica has applied everything that is committed now.
func (r *replica) barrier(then func(error)) {
	committed := r.w.raft.commit()
	r.readers = append(r.readers, func(err error) {
		if applied := r.directory.state.applied.Index; err == nil && applied < committed {
			r.w.violate(linearizability, "%v serves a read at entry %d, and entry %d was committed before the read began", r.host, applied, committed)
		}
		then(err)
	})
	r.post(nil)
}

func (r *replica) takeReaders() {
	if len(r.readers) == 0 || !r.w.settings.EagerReads && !r.core.WantsRead() {
		return
	}
	readers := r.readers
	r.readers, r.stepDue = nil, true
	r.call(func(id core.CallID) core.Event { return core.Read{ID: id} }, func(reply core.Reply) {
		for _, reader := range readers {
			reader(reply.Err)
		}
	})
	r.w.trigger(reads, r.host)
}

// stop ends the replica in an orderly way, in which the core says what became of each proposal.
func (r *replica) stop(cause error) {
	effects, _ := r.core.Step(r.host.now(), core.Stop{Cause: cause})
	r.answer(effects.Replies)
	enroller, known := r.process.enroller, r.mesh.known()
	r.end()
	enroller.cancel(r.serving)
	enroller.step(fsm.Learned{Servers: known})
}

func (r *replica) end() {
	r.ended, r.process.replica, r.process.health = true, nil, rsm.Health{}
	for _, id := range sortedKeys(r.calls) {
		r.calls[id](core.Reply{ID: id, Err: rsm.OutcomeUnknown(errGone)})
	}
	for _, reader := range r.readers {
		reader(errGone)
	}
	r.pollWatchers()
	r.mesh.close()
}
