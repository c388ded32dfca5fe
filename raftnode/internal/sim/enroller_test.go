package sim

import (
	"cmp"
	"context"
	"errors"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
)

// enroller drives the state machine of package fsm, as package enroll does.
type enroller struct {
	*process
	fsm      *fsm.Enrollment
	lastTask fsm.TaskID
	// tasks has what to do when each running job ends.
	tasks map[fsm.TaskID]func(fsm.Done)
	// claims counts the running jobs that answer a claim, and writes the writes under way.
	claims, writes int
}

func newEnroller(p *process, config fsm.Config) *enroller {
	e := &enroller{process: p, tasks: map[fsm.TaskID]func(fsm.Done){}}
	e.fsm = fsm.New(config, p.host.now(), e.local())
	return e
}

func (e *enroller) local() fsm.Local {
	d := e.host.directory
	local := fsm.Local{Identity: d.identity, Damage: e.damage, Applied: d.state.applied.Index, Roster: e.roster(), Health: e.health}
	if e.replica != nil {
		local.Serving, local.Peers = true, e.replica.mesh.known()
	}
	return local
}

func (e *enroller) start(job fsm.Job, then func(fsm.Done)) fsm.TaskID {
	e.lastTask++
	id := e.lastTask
	e.tasks[id] = then
	e.step(fsm.Start{Task: id, Job: job})
	return id
}

func (e *enroller) cancel(id fsm.TaskID) {
	delete(e.tasks, id)
	e.step(fsm.Cancel{Task: id})
}

func (e *enroller) step(event fsm.Event) {
	for _, effect := range e.fsm.Step(e.host.now(), e.local(), event) {
		switch effect := effect.(type) {
		case fsm.Call:
			e.call(effect)
		case fsm.Greet:
			e.replica.mesh.greet(effect.Seat, effect.Address)
		case fsm.Log:
			e.log.Log(context.Background(), effect.Level, effect.Message, effect.Args...)
		case fsm.Done:
			e.host.soon(&e.owner, func() {
				if then := e.tasks[effect.Task]; then != nil {
					delete(e.tasks, effect.Task)
					then(effect)
				}
			})
		}
	}
}

var errNoAnswer = errors.New("no answer")

func (e *enroller) call(call fsm.Call) {
	returned := false
	reply := func(r fsm.Result) {
		if r.Call = call.ID; !returned && e.tasks[call.Task] != nil {
			if returned = true; e.w.narrator.detailed {
				e.w.note(e.host.name, "ends call %d, %T: %v", call.ID, call.Request, r.Err)
			}
			e.step(r)
		}
	}
	later := func(r fsm.Result) { e.host.soon(&e.owner, func() { reply(r) }) }
	if !call.Deadline.IsZero() {
		e.host.at(&e.owner, call.Deadline, func() { reply(fsm.Result{Err: errNoAnswer}) })
	}
	switch request := call.Request.(type) {
	case fsm.Resolve:
		later(fsm.Result{Addresses: e.w.network.resolveSeed()})
	case fsm.Probe:
		e.remote(request.Address, reply, func(peer *enroller, respond func(fsm.Result)) {
			peer.step(fsm.Probed{By: request.Self})
			respond(fsm.Result{Standing: peer.fsm.ProbeAnswer()})
		})
	case fsm.DialBack:
		e.remote(request.Address, reply, func(peer *enroller, respond func(fsm.Result)) { respond(fsm.Result{Standing: peer.fsm.ProbeAnswer()}) })
	case fsm.Join:
		e.remote(request.Address, reply, func(peer *enroller, respond func(fsm.Result)) { peer.answerClaim(request.Request, respond) })
	case fsm.ReadRoster:
		e.remote(request.Address, reply, func(peer *enroller, respond func(fsm.Result)) { peer.readRoster(request.Stale, respond) })
	case fsm.Barrier:
		e.barrier(later)
	case fsm.ProposeClaim:
		e.proposeClaim(request, later)
	case fsm.StoreIdentity:
		e.write(later, func(d *directory) {
			e.w.members.storing(d, request.Identity)
			d.identity = request.Identity
		})
	case fsm.SetDataAside:
		e.write(later, func(d *directory) {
			e.w.members.settingAside(d)
			e.host.directory, e.damage = e.host.newDirectory(d.identity), nil
			e.w.must(e.host.directory.open())
		})
	}
}

// remote has the process at an address serve a request.
func (e *enroller) remote(address string, reply func(fsm.Result), serve func(peer *enroller, respond func(fsm.Result))) {
	e.w.network.connect(&e.owner, address, func(peer *process, back func(func())) {
		serve(peer.enroller, func(r fsm.Result) { back(func() { reply(r) }) })
	}, func() { reply(fsm.Result{Err: errRefused}) })
}

func (e *enroller) answerClaim(request *wire.JoinRequest, respond func(fsm.Result)) {
	e.claims++
	e.start(fsm.AnswerClaim{Request: request}, func(done fsm.Done) {
		e.claims--
		respond(fsm.Result{Response: done.Response, Err: cmp.Or(done.Err, rsm.DecodeError(done.Response.GetFailure()))})
	})
}

func (e *enroller) readRoster(stale bool, respond func(fsm.Result)) {
	answer := func(r fsm.Result) {
		if r.Err == nil {
			r.Roster, r.Err = e.replica.listServers()
		}
		respond(r)
	}
	if stale && e.replica != nil {
		answer(fsm.Result{})
	} else {
		e.barrier(answer)
	}
}

func (e *enroller) barrier(then func(fsm.Result)) {
	r := e.replica
	if r == nil {
		then(fsm.Result{Err: errNoReplica})
		return
	}
	r.barrier(func(err error) {
		then(fsm.Result{Err: err, Versions: rsm.NewView(&r.directory.state, rsm.Core, 0).Versions()})
	})
}

func (e *enroller) proposeClaim(request fsm.ProposeClaim, then func(fsm.Result)) {
	command, err := request.Command(e.host.now())
	if e.w.must(err); e.replica == nil {
		then(fsm.Result{Err: errNoReplica})
		return
	}
	e.w.trigger(admits, e.host)
	e.replica.propose(e.w.commands.newCall(command), 0, func(reply core.Reply) { then(fsm.Result{Err: reply.Err}) })
}

// write changes the directory durably, and reports that a little later. A crash can come before,
// between or after.
func (e *enroller) write(then func(fsm.Result), change func(*directory)) {
	e.writes++
	e.w.trigger(storesIdentity, e.host)
	e.host.onDisk(&e.owner, func() {
		change(e.host.directory)
		e.host.onDisk(&e.owner, func() {
			e.writes--
			then(fsm.Result{})
		})
	})
}

// afterWrites waits for the writes of a job that was cancelled.
func (e *enroller) afterWrites(then func()) {
	if e.writes == 0 {
		then()
	} else {
		e.w.after(&e.owner, 50*ms, func() { e.afterWrites(then) })
	}
}
