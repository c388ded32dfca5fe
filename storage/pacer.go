package storage

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A paced flush or compaction alternates between these.
const (
	pacedWork = 200 * time.Microsecond
	pacedRest = time.Millisecond
)

// pacer has the state's flushes and compactions rest between blocks, for as long
// as nothing is waiting for them.
//
// They never block, and Go takes a processor from such a goroutine only every
// 10 ms, and looks at the network no more often while all are taken. On a machine
// with few processors, each step of each write would wait that long.
type pacer struct {
	memtable int64
	// waiters counts the calls that need a flush, and behind says that the
	// work is piling up. Either ends the rests.
	waiters atomic.Int32
	behind  atomic.Bool
	// unseen is how much has been committed since behind was set. It belongs
	// to the goroutine that commits.
	unseen int64
}

// hurry ends the rests until the function that it returns is called.
func (p *pacer) hurry() (done func()) {
	p.waiters.Add(1)
	return func() { p.waiters.Add(-1) }
}

// committed looks at the database a few dozen times for each memtable filled.
func (p *pacer) committed(db *pebble.DB, bytes int) {
	if p.unseen += int64(bytes); p.unseen < p.memtable/32 {
		return
	}
	p.unseen = 0
	m := db.Metrics()
	p.behind.Store(int64(m.MemTable.Size) > 2*p.memtable ||
		m.Levels[0].Sublevels > stateL0Threshold || int64(m.Compact.EstimatedDebt) > 64*p.memtable)
}

// pace returns disk with paced writes to tables. A disk in memory is left as it
// is, since time may be fake there.
func (p *pacer) pace(disk *latchFS) vfs.FS {
	if !onRealDisk(disk.FS) {
		return disk
	}
	return pacedFS{disk, p}
}

type pacedFS struct {
	*latchFS
	pacer *pacer
}

func (fs pacedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.latchFS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	return &pacedFile{f, fs.pacer, time.Now()}, nil
}

type pacedFile struct {
	vfs.File
	pacer  *pacer
	rested time.Time
}

func (f *pacedFile) Write(p []byte) (int, error) {
	if time.Since(f.rested) > pacedWork && f.pacer.waiters.Load() == 0 && !f.pacer.behind.Load() {
		time.Sleep(pacedRest)
		f.rested = time.Now()
	}
	return f.File.Write(p)
}
