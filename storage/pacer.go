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
	// A flush or compaction works for a stint, and then rests.
	baseFlushPeriod      = 200 * time.Microsecond
	baseCompactionPeriod = 50 * time.Microsecond
	noPauses             = time.Duration(math.MaxInt64)
	pause                = time.Millisecond

	// Pebble compacts the top level at a fill of one. A compaction's stint doubles
	// with every stintDoubling beyond easyFill, and is endless past maxDoublings.
	baseFill        = 1.5
	fillPerDoubling = 0.5
	maxDoublings    = 6

	// flushCategory is how pebble tells a flush's tables from a compaction's.
	flushCategory vfs.DiskWriteCategory = "pebble-memtable-flush"
)

// pacer has the state's flushes and compactions, and the log's flushes, rest between
// blocks, and less so the further they fall behind.
//
// They never block, and Go takes a processor from such a goroutine only every
// 10 ms, and looks at the network no more often while all are taken. On a machine
// with few processors, each step of each write would wait that long.
type pacer struct {
	budget budget
	// Pebble runs one of each at a time.
	flush, compaction, logFlush pacedJob
	// logged is how much has gone to the log since its last flush began.
	logged atomic.Int64
	// waiters counts the calls that need them finished, which ends all rests.
	waiters atomic.Int32
	// abandoning fails every compaction at its next block. Pebble's Open and Close
	// would each wait for one to finish, and it has no way of its own to cancel it.
	cancelCompactions atomic.Bool
	// unseen is how much has been committed since the stints were set. It
	// belongs to the goroutine that commits.
	sinceMetrics int64
}

// pace is the rhythm of one job, which reads and writes on different goroutines.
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

// hurry ends the rests until the function that it returns is called.
func (p *pacer) suspend() (done func()) {
	p.waiters.Add(1)
	return func() { p.waiters.Add(-1) }
}

// committed looks at the state's database a few dozen times for each memtable filled.
func (p *pacer) committed(db *pebble.DB, bytes int) {
	if p.sinceMetrics += int64(bytes); p.sinceMetrics < p.budget.stateMemtable/32 {
		return
	}
	p.sinceMetrics = 0
	m := db.Metrics()
	p.flush.workPeriod.Store(int64(flushWorkPeriod(int64(m.MemTable.Size), p.budget.stateMemtable)))
	p.compaction.workPeriod.Store(int64(compactionWorkPeriod(m.Levels[0].FillFactor)))
}

// appended ends the rests of the log's flush once the next memtable is half full. It
// counts for itself, since pebble's metrics wait for any sync of the manifest.
func (p *pacer) appended(bytes int) {
	if p.logged.Add(int64(bytes)) > p.budget.logMemtable/2 {
		p.logFlush.workPeriod.Store(int64(noPauses))
	}
}

func (p *pacer) beginLogFlush(pebble.FlushInfo) {
	p.logged.Store(0)
	p.logFlush.workPeriod.Store(int64(baseFlushPeriod))
}

// flushStint stops resting once a second full memtable waits, since writes stall
// at stateMemtables.
func flushWorkPeriod(held, memtable int64) time.Duration {
	if held > 2*memtable {
		return noPauses
	}
	return baseFlushPeriod
}

// compactionStint goes by the fill of the top level alone. Work that is owed
// further down shows there too, as pebble does it first. The count of sublevels
// would mislead, since tables that barely overlap raise it and need no work.
func compactionWorkPeriod(fill float64) time.Duration {
	doublings := int(max(0, fill-baseFill) / fillPerDoubling)
	if doublings > maxDoublings {
		return noPauses
	}
	return baseCompactionPeriod << doublings
}

// step is called between two blocks of a job, which must end if it fails.
func (p *pacer) step(job *pacedJob) error {
	if job == &p.compaction && p.cancelCompactions.Load() {
		// Pebble deletes what it has written, and reports no fault.
		return pebble.ErrCancelledCompaction
	}
	if time.Since(*job.resumed.Load()) > time.Duration(job.workPeriod.Load()) && p.waiters.Load() == 0 {
		time.Sleep(pause)
		job.resumed.Store(new(time.Now()))
	}
	return nil
}

// attach paces the state's flushes and compactions.
func (p *pacer) attach(o *pebble.Options, disk *failStopFS) {
	o.FS = pacedFS{disk, p, &p.flush, &p.compaction}
	// With this, only compactions open a table for sequential reads.
	o.Local.ReadaheadConfig = objstorageprovider.NewReadaheadConfig()
	o.Local.ReadaheadConfig.Set(objstorageprovider.FadviseSequential, objstorageprovider.SysReadahead)
}

// attachLog paces the log's flushes. Its compactions are rare and free disk space, so
// they are not paced.
func (p *pacer) attachLog(o *pebble.Options, disk *failStopFS) {
	o.FS, o.EventListener.FlushBegin = pacedFS{disk, p, &p.logFlush, nil}, p.beginLogFlush
	// A large append can stall before its flush begins, and beginLogFlush then forgets
	// its bytes. So a stall suspends pacing directly.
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
		return pacedFile{f, fs.pacer, fs.flush}, nil
	case err == nil && isTable(name) && fs.compaction != nil:
		return pacedFile{f, fs.pacer, fs.compaction}, nil
	}
	return f, err
}

// Open paces a compaction's reads, since one that drops deleted keys may write
// nothing for a long time.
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
