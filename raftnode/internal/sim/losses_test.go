package sim

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// This file has the faults that destroy data. The fault model allows them only while a quorum is left.

func (w *world) wipe(f *fault) {
	if d := f.on.directory; w.members.mayLose(d) {
		f.stop(f.oneIn(2), f.on)
		d.lost, f.on.directory = true, nil
	}
}

// damage destroys part of a directory. Now and then it does so although that leaves no quorum, since
// the directory must then be kept.
func (w *world) damage(f *fault) {
	d := f.on.directory
	if d == nil || d.identity.Seat == 0 || d.damaged { // Package storage audits only a directory that has a seat.
		return
	}
	if w.members.mayLose(d) || w.raft.lastElected != nil && !w.members.hasTwin(f.on) && f.oneIn(20) {
		f.stop(f.oneIn(2), f.on)
		d.damage(f.dice)
		d.essential = !slices.ContainsFunc(w.members.configsInUse(), func(c rsm.Configuration) bool { return isQuorum(c, w.members.intact) })
	}
}

// intact reports whether a seat's disk has been neither lost nor damaged.
func (c *memberChecker) intact(seat rsm.Seat) bool {
	return !c.seats[seat].lost && !c.seats[seat].damaged
}

// configsInUse returns the latest configuration, any that has been proposed since, and those of the
// voters that are behind.
func (c *memberChecker) configsInUse() []rsm.Configuration {
	raft := &c.w.raft
	configs := []rsm.Configuration{raft.config(raft.commit()), c.proposed}
	for _, seat := range slices.Concat(configs[0].Voters, configs[0].Outgoing) {
		configs = append(configs, raft.config(c.seats[seat].state.applied.Index))
	}
	return slices.DeleteFunc(configs, func(config rsm.Configuration) bool { return len(config.Voters) == 0 })
}

// mayLose reports whether the loss of a directory is within the fault model: it leaves a quorum.
// Twins keep their disks, since only an operator could say which of the two is then to have the name.
func (c *memberChecker) mayLose(d *directory) bool {
	return d != nil && c.w.raft.lastElected != nil && !c.hasTwin(d.host) && !slices.ContainsFunc(c.configsInUse(), func(config rsm.Configuration) bool {
		return !isQuorum(config, func(seat rsm.Seat) bool { return c.intact(seat) && c.seats[seat] != d })
	})
}
