package storage

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// A flush or compaction alternates between a work period and a pause. These are the lengths of
	// both for a job that is keeping up with the writes.
	baseFlushPeriod      = 200 * time.Microsecond
	baseCompactionPeriod = 50 * time.Microsecond
	noPauses             = time.Duration(math.MaxInt64)
	pause                = time.Millisecond

	// Pebble compacts level 0 when its fill factor reaches 1. A compaction's work period
	// doubles for every fillPerDoubling above baseFill. Past maxDoublings it does not pause.
	baseFill        = 1.5
	fillPerDoubling = 0.5
	maxDoublings    = 6

	// For hurryFor after a very slow read, every work period is at least hurriedPeriod. Such reads
	// cost more than the job that ends them.
	hurriedPeriod = time.Millisecond
	hurryFor      = time.Second

	// flushCategory is the category that pebble passes when a flush, and not a compaction,
	// creates a table.
	flushCategory vfs.DiskWriteCategory = "pebble-memtable-flush"
)

// pacer makes background jobs pause between blocks: the state's flushes and compactions, and
// the log's flushes. The further a job falls behind, the less it pauses.
//
// These jobs never block. Go preempts such a goroutine only every 10 ms, and while all
// processors are busy it polls the network no more often. Without pauses, on a machine with
// few processors, each step of each write could wait that long.
type pacer struct {
	budget budget
	// These time the state's flushes, the state's compactions and the log's flushes. Pebble runs at
	// most one job of each kind at a time.
	flush, compaction, logFlush pacedJob
	// logged is the number of bytes appended to the log since its last flush began.
	logged atomic.Int64
	// waiters counts the callers that are waiting for a job to finish. No job pauses while
	// there is one.
	waiters atomic.Int32
	// hurriedAt is when hurry was last called, or nil.
	hurriedAt atomic.Pointer[time.Time]
	// cancelCompactions makes every compaction of the state fail at its next block. Pebble's
	// Open and Close wait for a running compaction, and pebble has no call to cancel one.
	cancelCompactions atomic.Bool
	// sinceMetrics is the number of bytes committed to the state since the work periods were
	// last set. Only the goroutine that commits uses it.
	sinceMetrics int64
}

// pacedJob holds the timing of one kind of flush or compaction: how long it may work between
// pauses, and when its last pause ended. Its fields are atomic because a job reads and writes on
// different goroutines.
type pacedJob struct {
	workPeriod atomic.Int64 // A duration.
	resumed    atomic.Pointer[time.Time]
}

func newPacer(b budget) *pacer {
	p := &pacer{budget: b}
	for job, workPeriod := range map[*pacedJob]time.Duration{&p.flush: baseFlushPeriod, &p.compaction: baseCompactionPeriod, &p.logFlush: baseFlushPeriod} {
		job.workPeriod.Store(int64(workPeriod))
		job.resumed.Store(new(time.Now()))
	}
	return p
}

// suspend turns off all pauses until the function that it returns is called.
func (p *pacer) suspend() (done func()) {
	p.waiters.Add(1)
	return func() { p.waiters.Add(-1) }
}

// hurry makes the jobs pause less for a while.
func (p *pacer) hurry() { p.hurriedAt.Store(new(time.Now())) }

// committed counts the bytes of a commit to the state. After every 1/32 of a memtable, it reads
// pebble's metrics, and sets how long flushes and compactions may work between pauses.
func (p *pacer) committed(db *pebble.DB, bytes int) {
	if p.sinceMetrics += int64(bytes); p.sinceMetrics < p.budget.stateMemtable/32 {
		return
	}
	p.sinceMetrics = 0
	m := db.Metrics()
	p.flush.workPeriod.Store(int64(flushWorkPeriod(int64(m.MemTable.Size), p.budget.stateMemtable)))
	p.compaction.workPeriod.Store(int64(compactionWorkPeriod(m.Levels[0].FillFactor)))
}

// appended counts the bytes of an append, and stops pausing the log's flush once the next
// memtable is half full. It does not use pebble's metrics, because reading those waits for any
// sync of the manifest.
func (p *pacer) appended(bytes int) {
	if p.logged.Add(int64(bytes)) > p.budget.logMemtable/2 {
		p.logFlush.workPeriod.Store(int64(noPauses))
	}
}

func (p *pacer) beginLogFlush(pebble.FlushInfo) {
	p.logged.Store(0)
	p.logFlush.workPeriod.Store(int64(baseFlushPeriod))
}

// flushWorkPeriod returns how long a flush of the state may work between pauses. held is the total
// size of the memtables, and memtable the size of a full one. Pauses stop once a second full
// memtable awaits its flush, since writes stall when stateMemtables of them do.
func flushWorkPeriod(held, memtable int64) time.Duration {
	if held > 2*memtable {
		return noPauses
	}
	return baseFlushPeriod
}

// compactionWorkPeriod returns how long a compaction may work between pauses, given the fill factor
// of level 0. That one measure is enough: a backlog in lower levels raises it too, since pebble
// compacts those first. The number of sublevels would mislead: tables that barely overlap raise it,
// and need no compaction.
func compactionWorkPeriod(fill float64) time.Duration {
	doublings := int(max(0, fill-baseFill) / fillPerDoubling)
	if doublings > maxDoublings {
		return noPauses
	}
	return baseCompactionPeriod << doublings
}

// step is called between two blocks of a job, and pauses if the work period is over. The job
// must stop if step returns an error.
func (p *pacer) step(job *pacedJob) error {
	if job == &p.compaction && p.cancelCompactions.Load() {
		// Pebble deletes the compaction's output, and does not report this error as a failure.
		return pebble.ErrCancelledCompaction
	}
	period := time.Duration(job.workPeriod.Load())
	if at := p.hurriedAt.Load(); at != nil && time.Since(*at) < hurryFor {
		period = max(period, hurriedPeriod)
	}
	if time.Since(*job.resumed.Load()) > period && p.waiters.Load() == 0 {
		time.Sleep(pause)
		job.resumed.Store(new(time.Now()))
	}
	return nil
}

// attach paces the state's flushes and compactions.
func (p *pacer) attach(o *pebble.Options, disk *failStopFS) {
	o.FS = pacedFS{disk, p, &p.flush, &p.compaction}
	// With this readahead setting, only compactions open a table for sequential reads. That is how
	// [pacedFS.Open] recognizes them.
	o.Local.ReadaheadConfig = objstorageprovider.NewReadaheadConfig()
	o.Local.ReadaheadConfig.Set(objstorageprovider.FadviseSequential, objstorageprovider.SysReadahead)
}

// attachLog paces the log's flushes. Its compactions are rare and free disk space, so
// they are not paced.
func (p *pacer) attachLog(o *pebble.Options, disk *failStopFS) {
	o.FS, o.EventListener.FlushBegin = pacedFS{disk, p, &p.logFlush, nil}, p.beginLogFlush
	// No job pauses during a write stall. The count of appended bytes does not cover this case: a
	// large append can stall before its flush begins, and beginLogFlush then resets the count.
	o.EventListener.WriteStallBegin = func(pebble.WriteStallBeginInfo) { p.waiters.Add(1) }
	o.EventListener.WriteStallEnd = func() { p.waiters.Add(-1) }
}

// pacedFS paces the tables that one database's flushes and compactions read and write.
type pacedFS struct {
	*failStopFS
	pacer *pacer
	// compaction is nil if compactions are not paced.
	flush, compaction *pacedJob
}

func (fs pacedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.failStopFS.Create(name, category)
	switch {
	case err == nil && category == flushCategory:
		return pacedFile{&bufferedTable{File: f}, fs.pacer, fs.flush}, nil
	case err == nil && isTable(name) && fs.compaction != nil:
		return pacedFile{&bufferedTable{File: f}, fs.pacer, fs.compaction}, nil
	}
	return f, err
}

// Open paces the reads of a table that a compaction opens. Pacing writes is not enough, since a
// compaction that drops deleted keys may write nothing for a long time.
func (fs pacedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.failStopFS.Open(name, options...)
	if err != nil || !isTable(name) || fs.compaction == nil || !slices.Contains(options, vfs.SequentialReadsOption) {
		return f, err
	}
	return pacedFile{f, fs.pacer, fs.compaction}, nil
}

type pacedFile struct {
	vfs.File
	pacer *pacer
	job   *pacedJob
}

func (f pacedFile) Write(p []byte) (int, error) {
	if err := f.pacer.step(f.job); err != nil {
		return 0, err
	}
	return f.File.Write(p)
}

func (f pacedFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.pacer.step(f.job); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}
