package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

const (
	// A transaction is committed at the end of the entry that takes it past
	// either of these, so that a backlog does not hold up its own first answers.
	transactionBytes = 1 << 20
	transactionTime  = 10 * time.Millisecond
	// Past this, it is committed at the end of the command.
	partBytes = 16 << 20
)

// applyJob is committed entries, a snapshot to install, or a dispute to describe.
type applyJob struct {
	apply *pb.Message
	// after, if set, must be waited for first.
	after <-chan struct{}

	snapshot  *storage.Staged
	installed chan<- struct{}

	dispute *dispute
}

// apply passes committed entries to the applier.
func (l *loop) apply(m *pb.Message) {
	job := applyJob{apply: m}
	// A node that restarted with an older commit index would fall back to an
	// older set of voters, so the index goes to disk before such a change.
	if slices.ContainsFunc(m.GetEntries(), changesConfiguration) {
		synced := make(chan struct{})
		l.r.writer.jobs.push(writeJob{synced: synced})
		job.after = synced
	}
	l.applying++
	l.r.applier.jobs.push(job)
}

// progress is the applier's report to the loop.
type progress struct {
	position position
	time     rsm.Time
	// config is set if the configuration changed: by change, or by a snapshot.
	config *rsm.Configuration
	change *pb.ConfChangeV2
	// digests has one for each command applied. After a snapshot, loaded takes their place.
	digests []commandDigest
	loaded  *wire.Cursor
	// The jobs that are finished, and what Raft wants to hear of them.
	jobs      int
	responses []*pb.Message
}

func (l *loop) applierProgressed(p progress) {
	l.applied, l.appliedTime = p.position, p.time
	l.applying -= p.jobs
	if p.change != nil {
		for _, step := range stepsOf(p.change) {
			l.logConfiguration(l.raft.ApplyConfChange(step))
		}
	}
	for _, m := range p.responses {
		l.step(m)
	}
	if p.loaded != nil {
		l.divergence.agreement = newAgreement(l.r.config.Seat, p.loaded.GetPosition(), p.loaded.GetDigest())
	}
	if news := l.divergence.applied(p.digests); news {
		defer l.reviewDigests(news)
	}
	if p.config != nil {
		l.config, l.configIndex = *p.config, p.position.index
		l.divergence.forget(l.config)
		l.flush(nil) // A leader may just have stepped down.
		if l.reign != nil {
			l.reign.stale = true
		} else if l.leader != 0 {
			l.sendPulse(l.leader)
		}
	}
}

// applier runs committed entries through the services.
type applier struct {
	r    *Replica
	jobs *queue[applyJob]

	// These run ahead of the state while a transaction is open.
	applied  storage.Applied
	cursor   *wire.Cursor
	protocol uint32 // The cluster's.
	// reached is the position of the last command whose hooks have run.
	reached milestone

	entry    unpacked // The one being applied.
	tx       *rsm.Transaction
	began    time.Time // Zero between transactions.
	outcomes []outcome // Of this node's own commands.
	report   progress

	costliest  cost      // Of the open transaction's commands.
	slowLogged time.Time // When a slow step was last logged.

	// cold lists the services that are still filling their memory.
	cold []coldService
}

type coldService struct {
	id rsm.ServiceID
	rsm.Warmer
}

// cursorKey holds the applier's [wire.Cursor].
var cursorKey = []byte(rsm.CursorKey)

// load rebuilds all memory from the state.
func (a *applier) load() error {
	r := a.r
	a.applied, a.cursor, a.cold = r.state.Applied(), &wire.Cursor{}, nil
	core := rsm.NewView(r.state, rsm.Core, 0)
	encoded, _ := core.Get(cursorKey)
	a.protocol = core.Versions().GetProtocol()
	if err := errors.Join(core.Err(), proto.Unmarshal(encoded, a.cursor)); err != nil {
		return fmt.Errorf("load the cursor: %w", err)
	}
	r.now.Store(a.cursor.GetTime())

	for _, id := range r.order {
		view := a.view(id)
		if err := errors.Join(r.config.Services[id].Load(view), view.Err()); err != nil {
			return fmt.Errorf("load %v: %w", id, err)
		}
		if warmer, ok := r.config.Services[id].(rsm.Warmer); ok {
			a.cold = append(a.cold, coldService{id, warmer})
		}
	}
	a.reached.advance(a.cursor.GetPosition())
	return nil
}

func (a *applier) view(id rsm.ServiceID) *rsm.View {
	return rsm.NewView(a.r.state, id, rsm.Time(a.cursor.GetTime()))
}

func (a *applier) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if len(a.cold) == 0 {
			select {
			case <-a.jobs.ready:
			case <-ctx.Done():
			}
		} else if err := a.warm(); err != nil {
			return err
		}
		for _, job := range a.jobs.drain() {
			if err := a.do(ctx, job); err != nil || ctx.Err() != nil {
				return err
			}
		}
		if err := a.commit(ctx); err != nil {
			return err
		}
	}
	return nil
}

// warm gives the first cold service one turn.
func (a *applier) warm() error {
	id := a.cold[0].id
	view := a.view(id)
	more, err := a.cold[0].Warm(view)
	if err := errors.Join(err, view.Err()); err != nil {
		return fmt.Errorf("load %v: %w", id, err)
	}
	if !more {
		a.cold = a.cold[1:]
	}
	return nil
}

func (a *applier) do(ctx context.Context, job applyJob) error {
	if job.snapshot != nil {
		return a.install(ctx, job)
	}
	if d := job.dispute; d != nil {
		place, command := a.describeDifference(d.earliest)
		a.r.ask(ctx, func(l *loop) { l.conclude(d, place, strings.ToValidUTF8(command, "?")) })
		return nil
	}
	if job.after != nil {
		select {
		case <-job.after:
		case <-ctx.Done():
			return nil
		}
	}
	entries := job.apply.GetEntries()
	for i, entry := range entries {
		if a.began.IsZero() {
			a.began = time.Now()
		}
		if err := a.applyEntry(ctx, entry); errors.Is(err, errStopping) {
			return nil
		} else if err != nil {
			return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
		if i == len(entries)-1 {
			a.report.jobs++
			a.report.responses = append(a.report.responses, job.apply.GetResponses()...)
		}
		if a.report.config != nil || a.tx.Size() >= transactionBytes || time.Since(a.began) >= transactionTime {
			if err := a.commit(ctx); err != nil || ctx.Err() != nil {
				return err
			}
		}
	}
	return nil
}

// commit ends the open transaction, and tells the services, the callers and the
// loop, in that order.
func (a *applier) commit(ctx context.Context) error {
	if a.began.IsZero() {
		return nil
	}
	r, previous, began := a.r, a.r.state.Applied(), time.Now()
	cursor, err := proto.Marshal(a.cursor)
	if err != nil {
		return err
	}
	a.tx.Tx(rsm.Core).Set(cursorKey, cursor)
	if err := store(r.state, a.tx, a.applied); err != nil {
		return err
	}
	r.now.Store(a.cursor.GetTime())

	a.tx.Committed()
	for _, id := range r.order {
		if committer, ok := r.config.Services[id].(rsm.Committer); ok {
			committer.Committed(rsm.Time(a.cursor.GetTime()))
		}
	}
	if took := time.Since(began); took >= slowApply {
		a.reportSlow(fmt.Sprintf("the commit of entries %d to %d", previous.Index+1, a.applied.Index+min(a.cursor.GetAhead(), 1)), took, a.costliest)
	}
	a.costliest = cost{}
	a.reached.advance(a.cursor.GetPosition())
	r.outbox.settle(a.outcomes...)
	if a.applied.Term > previous.Term {
		r.outbox.passed(a.applied.Term)
	}
	clear(a.outcomes)
	a.tx.Reset()
	a.began, a.outcomes = time.Time{}, a.outcomes[:0]
	a.tell(ctx)
	return nil
}

// store writes a transaction and the applied index to the state, in one batch.
func store(state *storage.State, tx *rsm.Transaction, applied storage.Applied) error {
	batch := state.NewBatch()
	defer batch.Discard()
	if err := tx.Flush(batch); err != nil {
		return err
	}
	return batch.Commit(applied)
}

// tell sends the loop the report that has been gathered.
func (a *applier) tell(ctx context.Context) {
	report := a.report
	report.position, report.time = position{a.applied.Index, a.applied.Term}, rsm.Time(a.cursor.GetTime())
	a.report = progress{}
	a.r.ask(ctx, func(l *loop) { l.applierProgressed(report) })
}

// install replaces the state with a snapshot. No transaction is open, since the
// loop let the applier drain before Raft saw the snapshot.
func (a *applier) install(ctx context.Context, job applyJob) error {
	r := a.r
	defer job.snapshot.Discard()
	select {
	case r.leading <- struct{}{}:
		defer func() { <-r.leading }()
	case <-ctx.Done():
		return nil
	}
	if err := a.replaceState(job.snapshot); err != nil {
		return fmt.Errorf("install a snapshot: %w", err)
	}
	r.config.Logger.Info("caught up by snapshot", "index", a.applied.Index)
	r.outbox.skipped(a.applied.Term)
	a.report = progress{jobs: 1, config: new(fromConfState(a.applied.Conf)), loaded: proto.CloneOf(a.cursor)}
	a.tell(ctx)
	close(job.installed)
	return nil
}

func (a *applier) replaceState(snapshot *storage.Staged) error {
	a.r.stateMu.Lock()
	defer a.r.stateMu.Unlock()
	if err := a.r.state.Install(snapshot); err != nil {
		return err
	}
	return a.load()
}
