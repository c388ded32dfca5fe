package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// drawStory returns the story of a seed.
//
// Each story has a mix of its own. Most kinds of fault and call are left out of it, and some
// settings are extreme. If every run had a little of everything, the faults would mask each other,
// and none would repeat often enough to reach a rare state.
func drawStory(seed uint64) story {
	d := newDice(seed, 0)
	s := story{Seed: seed, Settings: drawSettings(d)}
	m := newMix(d, s.Settings)
	if slices.Contains(m.leases, "lock") { // A contender relies on its put's idempotency key being kept.
		s.Settings.KeepKeys = 0
	}
	// These have dice of their own, so that they change nothing else in a seed's story.
	if d := newDice(seed, 1); slices.ContainsFunc(m.writes, usesLedger) && d.oneIn(2) {
		s.Settings.Outside, s.Settings.KeepCommands, s.Settings.HookFailures = pick(d, "memory", "database"), pick(d, 0, 1, 2, 5), pick(d, 0, 3, 8)
	}
	if d.oneIn(8) {
		s.Steps = append(s.Steps, m.fault(0, anyFaults)) // It may strike during the founding.
	}
	s.Until = 10*max(s.Settings.Network.Usual, s.Settings.Disk.Usual) + 10*ms
	if s.Settings.Seedless || d.oneIn(6) { // A cluster that has grown has members that are not founders.
		names := hostNames[:max(3, s.Settings.Founders+1)]
		s.Steps = append(s.Steps, pick(d, step{At: s.Until, Do: "set", Names: names}, step{At: s.Until, Do: "add a learner", Names: names[len(names)-1:]}))
		s.Until *= 4
	}
	if d.oneIn(8) {
		s.Steps = append(s.Steps, m.call(s.Until, []action{"prefer a leader"}))
	}
	for range pick(d, 1, 2, 2, 3, 3, 4, 6) {
		length := pick(d, 100*ms, 300*ms, 600*ms, m.longest, m.longest)
		s.Steps = append(s.Steps, m.episode(s.Until, length)...)
		s.Until += length
	}
	if s.Settings.FaultsStay && d.oneIn(4) {
		s.Steps = append(s.Steps, m.cripple(s.Until)...)
	}
	for i := range s.Steps {
		s.Steps[i].At = min(s.Steps[i].At, s.Until).Truncate(100 * time.Microsecond)
	}
	slices.SortStableFunc(s.Steps, func(a, b step) int { return cmp.Compare(a.At, b.At) })
	return s
}

func usesLedger(call action) bool { return strings.HasPrefix(string(call), "propose") }

func drawSettings(d dice) settings {
	s := settings{
		Founders: pick(d, 1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5), Upgrade: d.oneIn(12), Idle: !d.oneIn(3),
		KeepEntries: pick(d, 0, 1, 1, 2, 4, 10), KeepNoMore: d.oneIn(2), KeepKeys: pick[uint64](d, 0, 0, 0, 1, 3),
		ShortReads: d.oneIn(4), SlowCommands: d.oneIn(5), EagerReads: d.oneIn(3), Drift: !d.oneIn(4),
		Network: drawLatency(d), Disk: drawLatency(d), Applier: drawLatency(d),
		Loss: pick(d, 0, 0, 0, 0, 100, 20, 5), Duplicates: pick(d, 0, 0, 0, 0, 30, 4), Reordering: pick(d, 0, 0, 0, 0, 30, 4),
		QueueLength: pick(d, 0, 0, 0, 8), FaultsStay: d.oneIn(2),
	}
	s.Seedless = s.Founders == 1 && d.oneIn(2)
	if d.oneIn(3) {
		s.Scheduler = latency{Usual: pick(d, ms, 5*ms), Worst: 150 * ms, OneIn: pick(d, 0, 0, 100)}
	}
	if d.oneIn(4) { // Some promises hold only while messages arrive promptly.
		s.Loss, s.Scheduler = 0, latency{}
		s.Network, s.Disk, s.Applier = latency{Usual: s.Network.Usual}, latency{Usual: s.Disk.Usual}, latency{Usual: s.Applier.Usual}
	}
	return s
}

func drawLatency(d dice) latency {
	l := latency{Usual: pick(d, 0, ms, ms, 5*ms, 30*ms)}
	if d.oneIn(3) {
		l.Worst, l.OneIn = pick(d, 50*ms, 400*ms, 1500*ms), pick(d, 5, 30, 200)
	}
	return l
}
