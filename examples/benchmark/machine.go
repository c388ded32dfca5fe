package main

import (
	"bytes"
	"context"

	"github.com/quorate/quorate/raftnode"
)

// A proposer runs a state machine of the caller's own.
type proposer interface {
	cluster
	// useMachine is called before found, and returns the cluster with puts that are
	// commands to the machine. If stored is set, a system that can keep the machine's
	// state on disk does; otherwise the state is a Go map.
	useMachine(stored bool) cluster
}

// proposals measures commands that set random keys in a machine.
//
// With a Go map, every system's machine is the same code, and the row compares the
// logs alone. None of them pays for a snapshot of the map. quorate still records
// how far it has applied, and cuts its log, which the peers do not in a run.
//
// A real machine on quorate keeps its state in the transaction, which is more work
// and takes the place of snapshots: that is the stored row.
func proposals(callers int, stored bool) measurement {
	return on(func(ctx context.Context, c proposer, opts options) ([]float64, error) {
		tuneFor(c, callers)
		m := c.useMachine(stored)
		return throughput(ctx, m, callers, opts.duration, func(ctx context.Context, leader node, w workload) error {
			return m.put(ctx, leader, w.key(), w.value())
		})
	})
}

// In hashicorp/raft and dragonboat every put is a command to a machine already. That
// machine is a map in both rows.

func (c *hashicorpCluster) useMachine(bool) cluster  { return c }
func (c *dragonboatCluster) useMachine(bool) cluster { return c }

func (c *quorateCluster) useMachine(stored bool) cluster {
	for n := range c.machines {
		if c.machines[n] = (storedMachine{}); !stored {
			c.machines[n] = memoryMachine{newMemoryMap()}
		}
	}
	return throughMachine{c}
}

// throughMachine is a cluster whose puts are proposals, so that the checks before
// and after a measurement test the machine too.
type throughMachine struct{ *quorateCluster }

func (c throughMachine) put(ctx context.Context, n node, key string, value []byte) error {
	_, err := c.nodes[n].Propose(ctx, setCommand(key, value))
	return err
}

func (c throughMachine) holds(ctx context.Context, n node, key string) (found bool, err error) {
	if m, ok := c.machines[n].(memoryMachine); ok {
		return m.holds(key), nil
	}
	err = c.nodes[n].Read(ctx, func(v raftnode.View) error {
		_, found = v.Get(key)
		return nil
	}, raftnode.Stale())
	return found, err
}

// storedMachine keeps its keys in the transaction.
type storedMachine struct{}

func (storedMachine) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	key, value, _ := bytes.Cut(command, []byte{0})
	tx.Set(string(key), value)
	return nil, nil
}

// memoryMachine leaves the transaction empty. It would not survive a restart.
type memoryMachine struct{ *memoryMap }

func (m memoryMachine) Apply(_ raftnode.Tx, command []byte) ([]byte, error) {
	m.apply(command)
	return nil, nil
}
