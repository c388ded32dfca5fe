package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

// applier is the part of a replica that runs the real applier, at a pace of its own.
type applier struct {
	apply *apply.Applier
	jobs  []core.Job
	// applyDue says that the applier is scheduled, and cold that it may still have services to load.
	applyDue, cold bool
	// busyUntil is the applier's own idea of the time, which slow commands put ahead of the world's.
	busyUntil instant
	// lastRoster is the roster that the rest of the process was last told of.
	lastRoster membersvc.RosterView
	// image is the snapshot of an outside ledger that was last begun, unless it was abandoned.
	image *outside.Image
}

func (r *replica) loadApplier() {
	if keeper := r.process.keeper; keeper != nil {
		keeper.Use(outsideStore{&r.directory.state}, func() bool { return false })
	}
	var err error
	r.apply, err = apply.New(apply.Config{
		State: &r.directory.state, Services: r.process.services, Outside: r.process.keeper, Origin: r.origin, MaxKeys: r.w.settings.KeepKeys,
		Leadership: rsm.Leadership{Seat: r.seat, ElectionTimeout: timeout, Rand: r.host.dice.fork().Rand},
		Report:     r.report, Now: r.applierTime, Stopping: func() bool { return false }, Logger: r.process.log, Trace: r.observe,
	})
	r.w.must(err)
	r.w.must(r.apply.CheckOutside(&r.directory.log))
	r.cold, r.lastRoster = true, r.process.roster()
	r.w.model.audit(r)
}

func (r *replica) applierTime() time.Time { return r.host.clock.read(max(r.busyUntil, r.w.now)) }

// spend has the running command take some time.
func (r *replica) spend() {
	if r.w.settings.SlowCommands {
		r.busyUntil = max(r.busyUntil, r.w.now) + r.host.dice.upTo(15*ms)
	}
}

func (r *replica) position() uint64 { return r.apply.Progress.Position.Load() }

func (r *replica) wakeApplier() {
	if !r.applyDue && (len(r.jobs) > 0 || r.cold) && !r.host.applierStalled {
		r.applyDue = true
		r.w.after(&r.owner, max(r.busyUntil-r.w.now, 0)+r.w.delay(r.host.dice, r.w.settings.Applier), r.applyLater)
	}
}

// applyJobs does some of the jobs that are waiting, and commits.
func (r *replica) applyJobs() {
	if r.applyDue = false; r.host.applierStalled {
		return
	}
	var err error
	if r.cold && (len(r.jobs) == 0 || r.host.dice.oneIn(2)) {
		r.cold, err = r.apply.Warm()
		r.w.must(err)
		if n := r.process.leases.Counts().Unloaded; !r.cold && n != 0 {
			r.w.violate(followsModel, "%v stops loading leases with %d to go, which it would never end", r.host, n)
		}
	}
	n := len(r.jobs)
	if n > 1 && r.host.dice.oneIn(3) {
		n = 1 + r.host.dice.IntN(n)
	}
	for i, job := range r.jobs[:n] {
		if _, installs := job.(core.Install); installs && (r.host.diskHung || r.host.diskFull) {
			n, r.applyDue = i, true
			r.host.onDisk(&r.owner, r.applyLater)
			break
		}
		r.w.members.assigned(r, job)
		if _, installs := job.(core.Install); installs {
			r.image = nil
		}
		err := r.apply.Do(job)
		if errors.Is(err, errHookFailed) {
			r.process.exit(err)
			r.w.after(nil, r.host.dice.upTo(100*ms), r.w.reconcile)
			return
		}
		r.w.must(err)
	}
	r.jobs = slices.Delete(r.jobs, 0, n)
	r.w.must(r.apply.Flush())
	r.trimJournal()
	r.record.health = slices.Delete(r.record.health, 0, max(len(r.record.health)-1, 0))
	if roster := r.process.roster(); roster != r.lastRoster {
		r.lastRoster = roster
		r.host.soon(&r.owner, r.rosterChanged)
	}
	r.pollWatchers()
	r.wakeApplier()
}

// report takes the applier's events for the core.
func (r *replica) report(event core.Event) {
	switch e := event.(type) {
	case core.Applied:
		r.w.commands.stored(r, e)
		r.w.raft.stored(r, e)
		r.cold = r.cold || e.Snapshot != nil
	case core.TaskStepped:
		r.w.members.requested(r, e)
	}
	r.post(event)
}

// query answers a query from the state as it is.
func (r *replica) query(q rsm.Query) ([]byte, error) {
	if r.directory.state.applied.Index == 0 {
		return nil, rsm.Errorf(rsm.ErrNotMember, "the node has no state yet")
	}
	view := rsm.NewView(&r.directory.state, q.Service, rsm.Time(r.apply.Progress.Time.Load()))
	answer, err := r.process.services[q.Service].Query(view, q.Body)
	r.w.must(view.Err())
	return answer, err
}

// readState is an [rsm.ReadState].
func (r *replica) readState(service rsm.ServiceID, read func(*rsm.View) error) error {
	view := rsm.NewView(&r.directory.state, service, 0)
	err := read(view)
	r.w.must(view.Err())
	return err
}

// insider is an [rsm.Conn] that can only query a replica, and does so at once.
type insider struct {
	rsm.Conn
	r *replica
}

func (i insider) Query(_ context.Context, q rsm.Query) ([]byte, error) { return i.r.query(q) }

func (r *replica) listServers() (membership.Roster, error) {
	return membersvc.NewManager(insider{r: r}).List(context.Background(), membership.ServersOnly())
}
