package apply

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/storage"
)

const (
	// A transaction is committed at the end of the entry that takes it past either of these
	// limits, so that the first callers in a backlog need not wait for all of it.
	transactionBytes = 1 << 20
	transactionTime  = 10 * time.Millisecond
	// A transaction that reaches partBytes, with the results that wait for it, is committed after
	// the current command, even in the middle of an entry.
	partBytes = 16 << 20
)

// ErrStopping is returned for a job that was abandoned because [Config.Stopping] said so.
var ErrStopping = errors.New("the replica is stopping")

// State is the store of the services' keys.
type State interface {
	rsm.Reader
	Applied() storage.Applied
	// Commit stores a transaction and the new applied index, atomically.
	Commit(tx *rsm.Transaction, applied storage.Applied) error
}

// Config configures an [Applier].
type Config struct {
	State    State
	Services rsm.Services
	// Outside, if set, is the keeper through which the machine's service applies its commands.
	Outside *outside.Keeper
	// Origin identifies the commands that this replica proposed, as in [core.Config]. Only their
	// outcomes are reported.
	Origin     uint64
	Leadership rsm.Leadership
	// MaxKeys is how many idempotency keys are kept, which every replica must agree on. It is zero,
	// for a million, except in the simulator.
	MaxKeys uint64

	// Report is given each event for the core, in order.
	Report func(core.Event)
	// Now times the work, and is the tasks' clock.
	Now func() time.Time
	// Stopping reports whether to abandon the job that is under way.
	Stopping func() bool
	Logger   *slog.Logger
	Trace    trace.Func
	// Meter may be nil.
	Meter Meter
}

// Meter is told when each command's Apply and each transaction's commit begin, and how long they took.
type Meter interface {
	// Began gets the command's service, or zero for a commit.
	Began(id rsm.ServiceID, at time.Time)
	Applied(id rsm.ServiceID, took time.Duration)
	Committed(took time.Duration)
}

// Applier applies committed entries to the state, several in each transaction. Only its Progress
// field is safe for concurrent use.
type Applier struct {
	Config
	Progress Progress
	order    []rsm.ServiceID // The services, sorted.

	// These describe the state including the open transaction, so they can be ahead of what is
	// stored.
	applied  storage.Applied
	cursor   *wire.Cursor
	protocol uint32 // The cluster's protocol version.

	keys   keyTable
	entry  unpacked // The entry being applied.
	tx     *rsm.Transaction
	began  time.Time // When the open transaction began. It is zero if there is none.
	report core.Applied
	// resultBytes is the size of the results in report.
	resultBytes int

	slow  slowSteps
	tasks tasks
	// cold lists the services that are still loading their state into memory. See [Applier.Warm].
	cold []coldService
}

// Progress is how far an applier has come, for any goroutine to read.
type Progress struct {
	// Position is that of the last command whose AfterCommit hooks have run. Moved is notified
	// after it changes.
	Position atomic.Uint64
	Moved    rsm.Signal
	// Time is the cluster time of the last entry applied.
	Time atomic.Int64
	// SlowSteps counts the slow entries and commits, and LastSlowStep describes the last.
	SlowSteps    atomic.Uint64
	LastSlowStep atomic.Pointer[string]
}

type coldService struct {
	id rsm.ServiceID
	rsm.Warmer
}

// cursorKey holds the applier's [wire.Cursor].
var cursorKey = []byte(rsm.CursorKey)

// New loads the services from the state.
func New(config Config) (*Applier, error) {
	a := &Applier{Config: config, order: slices.Sorted(maps.Keys(config.Services)), tx: rsm.Begin(config.State)}
	return a, a.load(false)
}

// Cursor returns the position, the time and the digest of the last command applied.
func (a *Applier) Cursor() *wire.Cursor { return proto.CloneOf(a.cursor) }

// load rebuilds the applier's and the services' memory from the state. Installed says that
// a snapshot has just replaced it.
func (a *Applier) load(installed bool) error {
	a.applied, a.cursor, a.cold = a.State.Applied(), &wire.Cursor{}, nil
	a.keys = keyTable{limit: cmp.Or(a.MaxKeys, maxKeys)}
	own := rsm.NewView(a.State, rsm.Core, 0)
	encoded, _ := own.Get(cursorKey)
	a.protocol = own.Versions().GetProtocol()
	if err := errors.Join(own.Err(), proto.Unmarshal(encoded, a.cursor)); err != nil {
		return fmt.Errorf("load the cursor: %w", err)
	}
	a.Progress.Time.Store(a.cursor.GetTime())

	for _, id := range a.order {
		if id == rsm.Machine && a.Outside != nil {
			if err := a.Outside.Load(a.applied.Index == 0, installed); err != nil {
				return fmt.Errorf("load %v: %w", id, err)
			}
		}
		view := rsm.NewView(a.State, id, a.clock())
		if err := errors.Join(a.Services[id].Load(view), view.Err()); err != nil {
			return fmt.Errorf("load %v: %w", id, err)
		}
		if warmer, ok := a.Services[id].(rsm.Warmer); ok {
			a.cold = append(a.cold, coldService{id, warmer})
		}
	}
	a.publishPosition()
	return nil
}

func (a *Applier) clock() rsm.Time { return rsm.Time(a.cursor.GetTime()) }

func (a *Applier) publishPosition() {
	a.Progress.Position.Store(a.cursor.GetPosition())
	a.Progress.Moved.Notify()
}

// Warm lets one service load some more of its state into memory, and reports whether any service
// still had to. The driver calls it after Flush, until it reports false.
func (a *Applier) Warm() (worked bool, err error) {
	if len(a.cold) == 0 {
		return false, nil
	}
	service := a.cold[0]
	view := rsm.NewView(a.State, service.id, a.clock())
	more, err := service.Warm(view)
	if err := errors.Join(err, view.Err()); err != nil {
		return false, fmt.Errorf("load %v: %w", service.id, err)
	}
	if !more {
		a.cold = a.cold[1:]
	}
	return true, nil
}

// Do does one job. It may leave a transaction open for the next job, so the driver calls Flush
// when it has no more. An error stops the replica.
func (a *Applier) Do(job core.Job) error {
	switch j := job.(type) {
	case core.ApplyEntries:
		return a.applyEntries(j.Entries)
	case core.Install:
		return a.install(j.Snapshot)
	case core.Describe:
		a.Report(core.Described{Command: strings.ToValidUTF8(a.describeInEntry(j.Entry, j.Ordinal), "?")})
	default:
		// Tasks are stepped only between transactions.
		a.tasks.jobs = append(a.tasks.jobs, job)
	}
	return nil
}

func (a *Applier) applyEntries(entries []*pb.Entry) error {
	for i, entry := range entries {
		if a.began.IsZero() {
			a.began = a.Now()
		}
		if err := a.applyEntry(entry); err != nil {
			return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
		if i == len(entries)-1 {
			a.report.Jobs++
		}
		if a.report.Configuration != nil || a.tx.Size() >= transactionBytes || a.Now().Sub(a.began) >= transactionTime {
			if err := a.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Flush commits the open transaction, if there is one, and then steps the tasks.
func (a *Applier) Flush() error {
	open := !a.began.IsZero()
	if open {
		if err := a.commit(); err != nil {
			return err
		}
	}
	if a.Stopping() {
		return ErrStopping
	}
	return a.stepTasks(open)
}

// commit stores the open transaction. It then tells the services, and after them the core, so a
// proposer gets its answer only once the hooks have run.
func (a *Applier) commit() error {
	previous, began := a.State.Applied(), a.Now()
	if a.Meter != nil {
		a.Meter.Began(0, began)
	}
	cursor, err := proto.Marshal(a.cursor)
	if err != nil {
		return err
	}
	a.tx.Tx(rsm.Core).Set(cursorKey, cursor)
	if err := a.State.Commit(a.tx, a.applied); err != nil {
		return err
	}
	a.Progress.Time.Store(a.cursor.GetTime())

	inHooks, costliestHooks := a.runHooks()
	for _, id := range a.order {
		if committer, ok := a.Services[id].(rsm.Committer); ok {
			committer.Committed(a.clock())
		}
	}
	took := a.Now().Sub(began)
	if a.Meter != nil {
		a.Meter.Committed(took)
	}
	if took >= SlowStep {
		step, costliest := fmt.Sprintf("the commit of entries %d to %d", previous.Index+1, a.applied.Index+min(a.cursor.GetAhead(), 1)), a.slow.costliest
		if inHooks > took/2 {
			step, took, costliest = "the AfterCommit hooks that followed "+step, inHooks, costliestHooks
		}
		a.reportSlow(step, took, costliest)
	}
	a.publishPosition()
	a.tx.Reset()
	a.began, a.slow.costliest = time.Time{}, cost{}
	a.sendReport()
	return nil
}

func (a *Applier) sendReport() {
	report := a.report
	report.Last, report.Time = core.EntryID{Index: a.applied.Index, Term: a.applied.Term}, a.clock()
	a.report, a.resultBytes = core.Applied{}, 0
	a.Report(report)
}

// install replaces the state with a snapshot. No transaction is open, because the core waited for
// all entries to be applied before it gave Raft the snapshot.
func (a *Applier) install(snapshot core.Snapshot) error {
	err := a.stepTasks(false) // The leader's tasks must stop before the services are reloaded.
	if err == nil {
		err = snapshot.Install()
	}
	if err == nil {
		err = a.load(true)
	}
	if err != nil {
		return fmt.Errorf("install a snapshot: %w", err)
	}
	a.Logger.Info("caught up by snapshot", "index", a.applied.Index)
	a.report = core.Applied{Jobs: 1, Configuration: new(raftconf.FromConfState(a.applied.Conf)), Snapshot: a.Cursor()}
	a.sendReport()
	return nil
}
