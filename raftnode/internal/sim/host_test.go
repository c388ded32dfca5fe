package sim

import (
	"cmp"
	"errors"
	"time"
)

// host is a computer, with one data directory and at most one process.
type host struct {
	w     *world
	index int
	name  string
	// member is the name under which its node runs. It is the host's own, except on a twin.
	member  string
	address string
	clock   clock
	dice    dice

	// deployed says that a process should be running here. One is started whenever that is possible.
	deployed bool
	starts   int
	process  *process
	// directory is nil until the first start, and after the disk is lost.
	directory *directory
	database  database

	impairments
	// repaired exempts the host from every fault, and so too its links to other repaired hosts.
	repaired bool
	// backlog has the events that came due during a pause, and blocked those that wait for a hung disk.
	backlog, blocked []event
	// resumed is when the last pause ended.
	resumed instant
	// hungSince is when the disk hung, if it is hung.
	hungSince instant
	// missed is when a request from or to this host last failed, or was slow enough to time out.
	missed instant
	// sample has a sample of the messages that it has received.
	sample []delivery
	// moved says that it has changed its address.
	moved bool
}

// impairments are what the faults that are in force do to one host.
type impairments struct {
	// down keeps any process from starting. If off is set too, the host does not refuse connections.
	down, off              bool
	paused, applierStalled bool
	diskHung, diskFull     bool
	diskDelay              time.Duration
}

func (w *world) newHost(index int, name string) *host {
	d := newDice(w.story.Seed, 100+uint64(index))
	return &host{
		w: w, index: index, name: name, member: name, address: w.network.newAddress(),
		clock: w.newClock(d), dice: d, deployed: index < w.settings.Founders,
	}
}

func (h *host) String() string { return h.name }

func (h *host) now() time.Time { return h.clock.read(h.w.now) }

// replica returns the replica that is running, or nil.
func (h *host) replica() *replica {
	if h.process == nil {
		return nil
	}
	return h.process.replica
}

// soon schedules what a process does next, once it gets the processor.
func (h *host) soon(by *owner, do func()) { h.w.after(by, h.lateness(), do) }

// at schedules a timer on the host's clock.
func (h *host) at(by *owner, t time.Time, do func()) {
	h.w.after(by, max(h.clock.reaches(t)-h.w.now, 0)+h.lateness(), do)
}

func (h *host) lateness() time.Duration {
	if l := h.w.settings.Scheduler; l != (latency{}) {
		return h.w.delay(h.dice, l)
	}
	return 0
}

// onDisk schedules the end of a write. If the disk is full by then, the process stops instead.
func (h *host) onDisk(by *owner, do func()) {
	var finish func()
	finish = func() {
		switch {
		case h.diskHung:
			h.blocked = append(h.blocked, event{owner: by, do: finish})
		case h.diskFull:
			h.w.count(diskFilled)
			h.process.exit(errDiskFull)
		default:
			do()
		}
	}
	h.w.after(by, h.diskDelay+h.w.delay(h.dice, h.w.settings.Disk), finish)
}

var errDiskFull = errors.New("the disk is full")

// kill ends the host's process at once. With cutPower, the disk also loses part of what was not synced.
func (h *host) kill(cutPower bool) {
	if r := h.replica(); r != nil && r.record.config.Joint() && r.record.config.Votes(r.seat) {
		h.w.count(downWhileJoint)
	}
	if h.process != nil {
		h.process.end()
	}
	if cutPower && h.directory != nil {
		h.directory.cutPower()
	}
}

// catchUp does whatever was held up by an impairment that has now gone.
func (h *host) catchUp() {
	release := func(events *[]event) {
		for _, e := range *events {
			h.w.after(e.owner, 0, e.do)
		}
		*events = nil
	}
	if !h.paused && len(h.backlog) > 0 {
		h.resumed = h.w.now
		release(&h.backlog)
	}
	if h.hungSince = cmp.Or(h.hungSince, h.w.now); !h.diskHung {
		h.hungSince = 0
		release(&h.blocked)
	}
	if r := h.replica(); r != nil {
		r.wakeApplier()
		r.mesh.flushAll()
	}
	if h.deployed && h.process == nil && !h.down && !h.diskFull {
		h.start()
	}
}
