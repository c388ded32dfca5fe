package raftnodetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/storage"
)

// If Apply depends on the machine's in-memory fields, replicas still agree as long as they
// have all applied the same commands since they started. The check in this file finds that
// mistake even in a test that restarts no node.

// maxRecent is how many of a machine's most recent commands are kept for checkMemory to apply
// again.
const maxRecent = 16

// instance is the machine that the factory made for one start of a node. Its machine and factory
// are nil if the node had no machine, or got one from its Config.
type instance struct {
	machine raftnode.Machine
	factory func(host string) raftnode.Machine
	recent  [][]byte // Belongs to the node's applier until the node has stopped.
}

// checkMemory returns an error if Apply depends on the machine's in-memory fields. It has a machine
// that has been running, and a new one, apply the same commands to copies of the same state. The
// hosts are those whose nodes were just closed.
func (c *Cluster) checkMemory(hosts []string) error {
	for _, name := range hosts {
		h := c.hosts[name]
		used := h.instance
		if used.factory == nil || len(used.recent) == 0 || h.store.Err() != nil || h.form == outside.InDatabase {
			continue
		}
		var state rsmtest.State
		err := storage.Examine(h.config.Dir, storage.Options{FS: h.disk.files}, func(d *storage.Stopped) error {
			return d.Scan(func(key, value []byte) bool { return state.Set(key, value) == nil })
		})
		if err != nil {
			continue // The test has damaged this disk.
		}
		fresh, described := used.factory(name), "a new one"
		if h.form == outside.InMemory {
			if err := copyState(used.machine, fresh); err != nil {
				continue // The test has made a hook fail.
			}
			described = "one that was restored from its snapshot"
		}
		before, after := tryCommands(used.machine, false, &state, used.recent), tryCommands(fresh, true, &state, used.recent)
		for i := range min(len(before), len(after)) {
			if before[i].digest != after[i].digest {
				return fmt.Errorf("given the same state and the command %.200q, %s", used.recent[i],
					contrast("the machine that ran on "+name, described, before[i], after[i]))
			}
		}
		return nil
	}
	return nil
}

// copyState restores one machine from a snapshot of another. Both have their state in memory.
func copyState(from, to raftnode.Machine) error {
	var image bytes.Buffer
	snapshot, err := unmonitored(machine.OutsideOf(from)).Snapshot()
	if err == nil {
		err = snapshot.Persist(context.Background(), &image)
	}
	if err != nil {
		return err
	}
	return machine.OutsideOf(to).Restore(&image)
}

// tryCommands returns the effects of applying commands on top of a state, which it does not
// change. It runs no hooks. It stops at the first command on which the machine fails or
// panics. That is not a bug, since the commands were not proposed against this state.
func tryCommands(m raftnode.Machine, load bool, state rsm.Reader, commands [][]byte) (all []effects) {
	defer func() { _ = recover() }()
	cursor, leases := rsm.NewView(state, rsm.Core, 0).Cursor(), leasesvc.New()
	stamp := rsm.Stamp{Position: cursor.GetPosition(), Time: rsm.Time(cursor.GetTime()), Proposer: "test"}
	runner := newRunner(m, leases)
	err := leases.Load(rsm.NewView(state, rsm.Leases, stamp.Time))
	if loader, ok := m.(raftnode.MachineLoader); ok && load {
		err = errors.Join(err, machine.Look(rsm.NewView(state, rsm.Machine, stamp.Time), func(v *machine.View) error { return loader.Load(v) }))
	}
	if err != nil {
		return nil
	}
	tx := rsm.Begin(state)
	for _, command := range commands {
		stamp.Position++
		result, err := tx.Run(rsm.Machine, stamp, func(tx *rsm.Tx) ([]byte, error) {
			if methods := machine.OutsideOf(m); methods.Form != outside.InLibrary {
				return applyOutside(methods, tx, command)
			}
			return runner.Apply(tx, func(tx *machine.Tx) ([]byte, error) { return m.Apply(tx, bytes.Clone(command)) })
		})
		if err != nil && !outside.IsOutcome(err) {
			break
		}
		all = append(all, effectsOf(tx.Digest(0, result, err), tx.Writes(), result, err))
	}
	return all
}
