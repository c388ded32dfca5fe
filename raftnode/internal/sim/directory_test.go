package sim

import (
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/logaudit"
	"github.com/quorate/quorate/internal/logmeta"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/storage"
)

// directory is a model of a data directory. It shares its decisions with package storage: those of
// package logmeta, and the audit of the log's files at each start.
type directory struct {
	host     *host
	identity storage.Identity
	log      raftLog
	state    state
	files    logFiles

	// synced is the log as of its last sync. Unsynced has the log as of each later write, oldest
	// first. A power cut leaves any one of them.
	synced   logImage
	unsynced []logImage
	// everApplied is the highest index that its state has had.
	everApplied uint64
	// writingSince is when the write under way began, or zero if there is none.
	writingSince instant

	// damaged says that a fault has destroyed synced data, and lost that the disk is gone. The
	// fields above are left as they were, since the checks need to know what was once synced.
	damaged, lost bool
	// essential says that its damage left no quorum.
	essential bool
}

// logImage is the content of a log at one moment. It never changes.
type logImage struct {
	base    core.EntryID // The entry before the first.
	entries []*pb.Entry
	hard    logmeta.HardState
	// numbered is false for the image after a truncation, which is not a synced write.
	numbered bool
}

func (l logImage) last() uint64 { return l.base.Index + uint64(len(l.entries)) }

// covers reports whether the log has an entry, or has been truncated past it.
func (l logImage) covers(e core.EntryID) bool {
	return e.Index <= l.base.Index || e.Index <= l.last() && l.entries[e.Index-l.base.Index-1].GetTerm() == e.Term
}

func (h *host) newDirectory(identity storage.Identity) *directory {
	identity.Disk, identity.Seat, identity.Founding, identity.Tombstone = h.dice.uuid(), 0, nil, nil
	d := &directory{host: h, identity: identity}
	d.state.applied.Conf, d.log.short = &pb.ConfState{}, h.w.settings.ShortReads
	d.files.flush()
	h.w.members.directories[identity.Disk] = d
	return d
}

// latest returns the log with every write that has begun.
func (d *directory) latest() logImage {
	if n := len(d.unsynced); n > 0 {
		return d.unsynced[n-1]
	}
	return d.synced
}

// beginWrite starts a write. Until it is synced, readers see neither its entries nor those that it replaces.
func (d *directory) beginWrite(write *core.Write) {
	image, log := d.latest(), &d.log
	if write.Reset != nil {
		if applied := d.state.applied.Index; applied < write.Reset.Index {
			d.host.w.violate(durability, "%v empties its log up to entry %d, and has applied only %d", d.host, write.Reset.Index, applied)
		}
		d.state.flush()
		image.base, image.entries = *write.Reset, nil
		log.load(image)
	}
	entries, err := log.meta.CheckAppend(write.Entries)
	d.host.w.must(err)
	if len(entries) > 0 {
		if first := entries[0].GetIndex(); first <= image.last() {
			image.entries = slices.Clip(image.entries[:first-image.base.Index-1])
			log.meta.DropAfter(first - 1)
		}
		image.entries = append(image.entries, entries...)
	}
	lastTerm := log.meta.LastTerm()
	if n := len(entries); n > 0 {
		lastTerm = entries[n-1].GetTerm()
	}
	image.hard, image.numbered = logmeta.FromProto(write.HardState).ToStore(image.hard, image.last(), lastTerm), true
	d.unsynced, d.writingSince = append(d.unsynced, image), d.host.w.now
}

// finishWrite syncs a write, and shows it to readers.
func (d *directory) finishWrite(write *core.Write) {
	d.sync(len(d.unsynced))
	d.log.entries, d.log.hard = d.synced.entries, write.HardState
	for _, e := range d.synced.entries[d.log.meta.Last()-d.log.meta.Base:] {
		d.log.meta.Add(e.GetTerm(), len(e.GetData()))
	}
	d.files.mark(d.host.w.now)
	if d.host.dice.oneIn(20) {
		d.files.rotate(d.host.dice)
	}
}

// sync makes the first n unsynced writes durable, and drops the rest.
func (d *directory) sync(n int) {
	for _, image := range d.unsynced[:n] {
		d.host.w.raft.synced(d, image)
		d.synced = image
		d.files.append(image.numbered)
	}
	if n < len(d.unsynced) {
		d.synced.entries = slices.Clip(d.synced.entries)
	}
	d.unsynced, d.writingSince = d.unsynced[:0], 0
}

// truncate drops the front of the log, after flushing the state. It is not synced.
func (d *directory) truncate(index uint64) {
	meta, image := &d.log.meta, d.latest()
	index = meta.TruncationPoint(index, d.state.applied.Index, d.state.applied.Term)
	if index == meta.Base {
		return
	}
	d.state.flush()
	meta.DropThrough(index)
	image.base, image.entries, image.numbered = core.EntryID{Index: index, Term: meta.BaseTerm}, image.entries[index-image.base.Index:], false
	d.unsynced, d.log.entries = append(d.unsynced, image), image.entries
}

// cutPower keeps a prefix of the writes that were not synced. The next may be left torn.
func (d *directory) cutPower() {
	w, dice := d.host.w, d.host.dice
	kept, begun := dice.IntN(len(d.unsynced)+1), len(d.unsynced)
	if d.writingSince != 0 && kept == begun {
		w.count(unsyncedWriteKept)
	} else if d.writingSince != 0 {
		w.count(unsyncedWriteLost)
	}
	d.sync(kept)
	d.files.cutPower(dice, w.now, kept < begun)
}

// open does what package storage does at a start. It returns an error if the directory is damaged.
func (d *directory) open() (damage error) {
	w := d.host.w
	d.sync(len(d.unsynced)) // The kernel has kept the writes of a process that was killed.
	verdict := d.files.audit()
	if verdict.Outcome != logaudit.Damaged {
		verdict = logaudit.CheckState(d.state.applied.Index, d.synced.base.Index, "state")
	}
	switch found := verdict.Outcome == logaudit.Damaged; {
	case found && !d.damaged:
		w.violate("a crash is not taken for damage", "%v refuses an intact directory: %s", d.host, verdict.Reason)
	case found:
		w.count(damageFound)
		return errors.New(verdict.Reason)
	case d.damaged:
		w.violate("damage is found", "%v opens a directory that has lost synced writes", d.host)
	}
	d.files.flush()
	d.log.load(d.synced)

	applied, meta := d.state.applied, &d.log.meta
	write := &core.Write{HardState: d.synced.hard.Recover(applied.Index, applied.Term, meta.Last()).Proto()}
	if !meta.Holds(applied.Index, applied.Term) {
		w.count(stateAheadOfLog)
		write.Reset = &core.EntryID{Index: applied.Index, Term: applied.Term}
		write.HardState = d.synced.hard.Recover(applied.Index, applied.Term, applied.Index).Proto()
	}
	d.beginWrite(write)
	d.finishWrite(write)
	return nil
}

// damage destroys some synced data, if there is any. No process may be running.
func (d *directory) damage(dice dice) {
	d.sync(len(d.unsynced))
	if dice.oneIn(5) && d.synced.base.Index > 0 { // The state has lost a flush.
		d.state, d.damaged = state{applied: storage.Applied{Conf: &pb.ConfState{}}}, true
		return
	}
	d.damaged = d.files.damage(dice)
}

// raftLog is the log as a running process reads it. It is a [core.Log].
type raftLog struct {
	meta    logmeta.Meta
	entries []*pb.Entry // Those that meta describes, and perhaps more.
	hard    *pb.HardState
	short   bool
}

func (l *raftLog) load(image logImage) {
	l.meta, l.entries, l.hard = logmeta.Meta{Base: image.base.Index, BaseTerm: image.base.Term}, image.entries, image.hard.Proto()
	for _, e := range image.entries {
		l.meta.Add(e.GetTerm(), len(e.GetData()))
	}
}

func (l *raftLog) FirstIndex() (uint64, error)          { return l.meta.Base + 1, nil }
func (l *raftLog) LastIndex() (uint64, error)           { return l.meta.Last(), nil }
func (l *raftLog) Term(index uint64) (uint64, error)    { return l.meta.Term(index) }
func (l *raftLog) HardState() *pb.HardState             { return l.hard }
func (l *raftLog) Tail(entries int, bytes int64) uint64 { return l.meta.Suffix(entries, bytes) }

func (l *raftLog) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	switch {
	case lo <= l.meta.Base:
		return nil, raft.ErrCompacted
	case lo > hi || hi > l.meta.Last()+1:
		return nil, raft.ErrUnavailable
	case lo == hi:
		return nil, nil
	case l.short:
		maxSize = 0
	}
	return slices.Clone(l.entries[lo-l.meta.Base-1 : l.meta.Fit(lo, hi, maxSize)-l.meta.Base-1]), nil
}
