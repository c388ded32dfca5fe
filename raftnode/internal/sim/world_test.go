package sim

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"time"
)

// hostNames are in order of use: the founders first, and the last only for a twin.
var hostNames = []string{"a", "b", "c", "d", "e", "f", "g"}

// world is one run of a story. Everything in it happens on one thread of control, in the order of
// its agenda.
type world struct {
	story    story
	settings settings
	dice     dice
	now      instant
	agenda   agenda
	hosts    []*host
	network  network
	callers  []*caller

	// waiting has the steps that wait for a moment, and lasting the faults that are in force.
	waiting []step
	lasting []*fault
	// redelivers says that some step delivers old messages again.
	redelivers bool
	// ending is set once the story's steps are over, and ended once the run is.
	ending, ended bool
	// drained is when the repaired hosts will have sent what was waiting for a narrow link.
	drained instant

	raft     raftChecker
	commands commandChecker
	members  memberChecker
	model    model
	lock     lockChecker
	operator operator

	narrator narrator
	result   result
}

// result is what a run found.
type result struct {
	// violation is nil if the run passed.
	violation *violation
	reached   milestones
	// missed has the steps that were still waiting for their moment when the story ended.
	missed []step
	// events and took are how many things happened, and in how much simulated time.
	events int
	took   instant
}

// violation is a broken promise. It ends the run.
type violation struct {
	// invariant names the promise, and is the same for every way of breaking it.
	invariant, detail string
	at                instant
}

func (v *violation) String() string {
	return fmt.Sprintf("%s: at %v, %s", v.invariant, v.at.Round(time.Microsecond), v.detail)
}

// violate ends the run. Shrinking keeps a story that breaks the same invariant, so that must not
// name a host or a number.
func (w *world) violate(invariant, format string, args ...any) {
	panic(&violation{invariant, fmt.Sprintf(format, args...), w.now})
}

// must fails the run on an error that nothing in the fault model can cause.
func (w *world) must(err error) {
	if err != nil {
		w.violate("no unexpected error", "%v", err)
	}
}

// run plays a story.
func run(s story, n narrator) (r result) {
	w := &world{story: s, settings: s.Settings, dice: newDice(s.Seed, 1), narrator: n}
	w.raft, w.commands, w.members, w.model = newRaftChecker(w), newCommandChecker(w), newMemberChecker(w), newModel(w)
	w.network.world = w
	defer func() {
		if p := recover(); p != nil {
			w.result.violation = w.asViolation(p)
		}
		for _, c := range w.callers {
			c.stop()
		}
		r, r.took = w.result, w.now
	}()
	for i, name := range hostNames {
		w.hosts = append(w.hosts, w.newHost(i, name))
	}
	for _, st := range s.Steps {
		w.redelivers = w.redelivers || st.Do == "redeliver"
		w.after(nil, st.At, func() { w.arm(st) })
	}
	w.after(nil, s.Until, func() { w.spawn(step{Do: "check liveness"}, w.conclude) })
	w.reconcile()
	w.play()
	return
}

// asViolation converts the value of a panic. It must be called while that panic's stack is intact.
func (w *world) asViolation(p any) *violation {
	if v, ok := p.(*violation); ok {
		return v
	}
	return &violation{"no panic", fmt.Sprintf("%v\n%s", p, debug.Stack()), w.now}
}

// maxEvents is far more than any story needs.
const maxEvents = 500_000

func (w *world) play() {
	for !w.ended {
		e := w.agenda.pop()
		switch w.now = e.at; {
		case e.owner != nil && e.owner.ended:
		case e.owner != nil && e.owner.host.paused:
			e.owner.host.backlog = append(e.owner.host.backlog, e)
		default:
			e.do()
		}
		if w.result.events++; w.result.events == maxEvents {
			w.violate("no busy loop", "%d events have happened", maxEvents)
		}
	}
}

// after schedules an event.
func (w *world) after(by *owner, d time.Duration, do func()) { w.agenda.push(w.now+max(d, 0), by, do) }

// arm takes a step, or has it wait for its moment.
func (w *world) arm(s step) {
	if s.When == "" {
		w.take(s, nil)
	} else {
		w.waiting = append(w.waiting, s)
	}
}

// trigger takes the first step that waits for a moment, which a host has just reached.
func (w *world) trigger(m moment, h *host) {
	if i := slices.IndexFunc(w.waiting, func(s step) bool { return s.When == m }); i >= 0 {
		s := w.waiting[i]
		if w.waiting[i].Skip--; s.Skip > 0 {
			return
		}
		w.waiting = slices.Delete(w.waiting, i, i+1)
		// Half of them wait for about as long as a message or a write takes.
		d := w.diceOf(s)
		w.after(nil, pick(d, 0, d.upTo(2*max(w.settings.Network.Usual, w.settings.Disk.Usual, minLatency))), func() { w.take(s, h) })
	}
}

func (w *world) diceOf(s step) dice { return newDice(w.story.Seed, 1000+uint64(s.Seed)) }

// take takes a step. If that has waited for a moment, reacher is the host that reached it.
func (w *world) take(s step, reacher *host) {
	if w.ending {
		return
	}
	if next := s; s.Times > 1 {
		next.Times, next.Seed = s.Times-1, s.Seed+1
		w.after(nil, s.Every, func() { w.arm(next) })
	}
	d := w.diceOf(s).fork()
	on, other := w.resolve(s.On, reacher, d), w.resolve(s.Other, reacher, d)
	if call := calls[s.Do]; call != nil {
		w.spawn(s, call).server = on
	} else {
		w.inject(&fault{step: s, dice: d, on: on, other: other})
	}
}

func (w *world) resolve(t target, reacher *host, d dice) *host {
	leader := cmp.Or(w.raft.lastElected, w.hosts[0])
	switch t {
	case "":
		return nil
	case thatHost:
		return reacher
	case theLeader:
		return leader
	case aFollower:
		return cmp.Or(w.anyHost(d, func(h *host) bool { return h != leader && h.replica() != nil }), leader)
	}
	return w.hosts[slices.Index(hostNames, string(t))]
}

// anyHost returns one of the hosts that fit, or nil.
func (w *world) anyHost(d dice, fits func(*host) bool) *host {
	if hosts := w.hostsThat(fits); len(hosts) > 0 {
		return pick(d, hosts...)
	}
	return nil
}

func (w *world) hostsThat(fit func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return !fit(h) })
}

// minLatency is the most that a message, a write or a transaction takes if its latency is not set.
const minLatency = 100 * time.Microsecond

// delay draws from a latency. The worst delays end with the story's steps.
func (w *world) delay(d dice, l latency) time.Duration {
	if !w.ending && d.oneIn(l.OneIn) {
		return d.upTo(l.Worst)
	}
	return d.upTo(max(l.Usual, minLatency))
}
