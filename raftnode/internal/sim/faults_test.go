package sim

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// fault is a step that has struck.
type fault struct {
	step
	dice
	on, other *host
	// impair, if set, records the fault's lasting effects on the hosts and the routes. It runs again
	// whenever any fault begins or ends, so it must only set fields, and draw no dice.
	impair func()
}

// faultKind is one kind of fault. To add one, list it in [faults], and in a list of mix_test.go.
type faultKind struct {
	// uses has the fields of a step that apply to it, besides its host.
	uses   fieldSet
	strike func(*world, *fault)
}

type fieldSet uint8

const (
	usesFor fieldSet = 1 << iota
	usesOther
	usesBy
	usesCuts
	// A fault that uses Messages affects every route if it has no host.
	usesMessages
)

func (a action) uses(field fieldSet) bool { return faults[a].uses&field != 0 }

// faults is filled in by init, since its functions refer back to it.
var faults map[action]faultKind

func init() {
	faults = map[action]faultKind{
		"cut the power": {usesFor, func(_ *world, f *fault) { f.stop(true, f.on) }},
		"black out":     {usesFor, func(w *world, f *fault) { f.stop(true, w.hosts...) }},
		"kill":          {usesFor, func(_ *world, f *fault) { f.stop(false, f.on) }},
		"shut down":     {usesFor, (*world).shutDown},
		"pause":         {usesFor, func(_ *world, f *fault) { f.impair = func() { f.on.paused = true } }},

		"hang the disk":     {usesFor, func(_ *world, f *fault) { f.impair = func() { f.on.diskHung = true } }},
		"slow the disk":     {usesFor | usesBy, func(_ *world, f *fault) { f.impair = func() { f.on.diskDelay = f.By } }},
		"fill the disk":     {usesFor, func(_ *world, f *fault) { f.impair = func() { f.on.diskFull = true } }},
		"stall the applier": {usesFor, func(_ *world, f *fault) { f.impair = func() { f.on.applierStalled = true } }},
		"wipe":              {usesFor, (*world).wipe},
		"damage":            {usesFor, (*world).damage},

		// These cut all of a host's links, those that lead to it, or those that lead from it.
		"isolate": {usesFor | usesCuts, func(w *world, f *fault) { w.onRoutes(f, f.touches, f.cut) }},
		"deafen":  {usesFor | usesCuts, func(w *world, f *fault) { w.onRoutes(f, func(_, to *host) bool { return to == f.on }, f.cut) }},
		"mute":    {usesFor | usesCuts, func(w *world, f *fault) { w.onRoutes(f, func(from, _ *host) bool { return from == f.on }, f.cut) }},
		// These cut the links between two hosts, the link from one to the other, or the two from the rest.
		"cut": {usesFor | usesCuts | usesOther, func(w *world, f *fault) {
			w.onRoutes(f, func(a, b *host) bool { return f.names(a) && f.names(b) }, f.cut)
		}},
		"cut one way": {usesFor | usesCuts | usesOther, func(w *world, f *fault) {
			w.onRoutes(f, func(a, b *host) bool { return a == f.on && b == f.other }, f.cut)
		}},
		"split": {usesFor | usesCuts | usesOther, func(w *world, f *fault) {
			w.onRoutes(f, func(a, b *host) bool { return f.names(a) != f.names(b) }, f.cut)
		}},

		"delay": {usesFor | usesBy, func(w *world, f *fault) { w.onRoutes(f, f.touches, func(r *route) { r.delay = f.By }) }},
		"narrow": {usesFor, func(w *world, f *fault) {
			width := pick(f.dice, 8_000, 40_000)
			w.onRoutes(f, f.touches, func(r *route) { r.bytesPerSecond = width })
		}},
		"drop large packets": {usesFor, func(w *world, f *fault) { w.onRoutes(f, f.touches, func(r *route) { r.dropsLarge = true }) }},
		"drop": {usesFor | usesMessages, func(w *world, f *fault) {
			w.onRoutes(f, f.touches, func(r *route) { r.dropped |= f.Messages.bit() })
		}},
		"hold back": {usesFor | usesMessages | usesBy, func(w *world, f *fault) {
			w.onRoutes(f, f.touches, func(r *route) { r.held, r.heldFor = r.held|f.Messages.bit(), f.By })
		}},
		"reset": {0, func(w *world, f *fault) {
			w.resetStreams(func(a, b *replica) bool { return f.touches(a.host, b.host) })
		}},
		"redeliver": {0, func(_ *world, f *fault) { f.on.redeliver() }},

		"move": {usesFor, func(w *world, f *fault) {
			f.stop(f.oneIn(2), f.on)
			f.on.address, f.on.moved = w.network.newAddress(), true
		}},
		"swap addresses": {usesFor | usesOther, func(_ *world, f *fault) {
			f.stop(f.oneIn(2), f.on, f.other)
			f.on.address, f.other.address = f.other.address, f.on.address
			f.on.moved, f.other.moved = true, true
		}},
		"start a twin": {0, (*world).startTwin},
	}
}

func (w *world) inject(f *fault) {
	w.note("fault", "%s", f)
	faults[f.Do].strike(w, f)
	if f.impair != nil {
		w.lasting = append(w.lasting, f)
		if f.For > 0 {
			w.after(nil, f.For, func() { w.lift(f) })
		}
	}
	w.reconcile()
	if f.Cuts == cutsRefuse {
		w.resetStreams(func(from, to *replica) bool { return w.network.refuses(from.host, to.host) })
	}
}

func (f *fault) String() string {
	text := string(f.Do)
	if f.Messages != "" {
		text += " " + string(f.Messages)
	}
	if f.on != nil {
		text += ": " + f.on.name
	}
	if f.Other != "" {
		text += ", " + f.other.name
	}
	return text
}

// lift ends a fault, unless the faults that were in force at the end of the story are to stay.
func (w *world) lift(f *fault) {
	if !w.ending {
		w.note("fault", "ends: %s", f)
		w.lasting = slices.DeleteFunc(w.lasting, func(g *fault) bool { return g == f })
		w.reconcile()
	}
}

// reconcile works out what the faults in force do to each host and route, and lets whatever they no
// longer hold up go on.
func (w *world) reconcile() {
	for _, h := range w.hosts {
		h.impairments = impairments{}
	}
	clear(w.network.routes[:])
	for _, f := range w.lasting {
		f.impair()
	}
	for _, h := range w.hosts {
		if h.repaired {
			h.impairments = impairments{}
		}
	}
	for _, h := range w.hosts {
		h.catchUp()
	}
}

func (f *fault) names(h *host) bool { return h == f.on || h == f.other }

func (f *fault) touches(from, to *host) bool { return f.on == nil || from == f.on || to == f.on }

func (f *fault) cut(r *route) { r.cut, r.cuts = true, f.Cuts }

// onRoutes has a fault change the routes that it affects.
func (w *world) onRoutes(f *fault, affects func(from, to *host) bool, change func(*route)) {
	f.impair = func() {
		for _, from := range w.hosts {
			for _, to := range w.hosts {
				if from != to && affects(from, to) && w.network.unreliable(from, to) {
					change(w.network.route(from, to))
				}
			}
		}
	}
}

// stop kills the processes on some hosts, and keeps them down while the fault lasts.
func (f *fault) stop(cutPower bool, hosts ...*host) {
	for _, h := range hosts {
		h.kill(cutPower)
	}
	f.impair = func() {
		for _, h := range hosts {
			h.down, h.off = true, h.off || cutPower
		}
	}
}

// shutDown has a node transfer its leadership, and then stop.
func (w *world) shutDown(f *fault) {
	r := f.on.replica()
	if r == nil {
		return
	}
	f.impair = func() { f.on.down = true }
	r.call(func(id core.CallID) core.Event { return core.Resign{ID: id} }, func(core.Reply) {
		w.after(&r.owner, 0, func() {
			r.directory.state.flush()
			r.process.exit(rsm.ErrClosed)
			w.reconcile()
		})
	})
}

// startTwin starts a spare host under the name of another, once in a run. If some host has no seat
// yet, it takes that one's name, so that the two ask for it together.
func (w *world) startTwin(f *fault) {
	spare := w.hosts[len(w.hosts)-1]
	original := cmp.Or(w.anyHost(f.dice, func(h *host) bool { return h.deployed && (h.directory == nil || h.directory.identity.Seat == 0) }), f.on)
	if !spare.deployed && original.deployed && (original.directory == nil || !original.directory.damaged) && w.raft.lastElected != nil {
		spare.member, spare.deployed = original.member, true
	}
}
