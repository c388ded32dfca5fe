package main

import (
	"bytes"
	"context"

	"github.com/quorate/quorate/raftnode"
)

// A proposer runs a state machine of the caller's own.
type proposer interface {
	cluster
	// useMachine comes before found. If stored is set, a system that can keep the
	// machine's state on disk does; otherwise the state is a Go map.
	useMachine(stored bool)
	// propose returns once a majority has synced a command that sets key, and
	// n's machine has applied it.
	propose(ctx context.Context, n node, key string, value []byte) error
	// applied says whether n's machine has key, without asking other nodes.
	applied(ctx context.Context, n node, key string) (bool, error)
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
		c.useMachine(stored)
		tuneFor(c, callers)
		m := throughMachine{c}
		return throughput(ctx, m, callers, opts.duration, func(ctx context.Context, leader node, w workload) error {
			return m.put(ctx, leader, w.key(), w.value())
		})
	})
}

// throughMachine is a cluster whose puts are proposals, so that the checks before
// and after a measurement are of the machine too.
type throughMachine struct{ proposer }

func (c throughMachine) put(ctx context.Context, n node, key string, value []byte) error {
	return c.propose(ctx, n, key, value)
}

func (c throughMachine) holds(ctx context.Context, n node, key string) (bool, error) {
	return c.applied(ctx, n, key)
}

// hashicorp/raft and dragonboat have nothing but a machine, which is a map in both rows.

func (*hashicorpCluster) useMachine(bool) {}

func (c *hashicorpCluster) propose(ctx context.Context, n node, key string, value []byte) error {
	return c.put(ctx, n, key, value)
}

func (c *hashicorpCluster) applied(ctx context.Context, n node, key string) (bool, error) {
	return c.holds(ctx, n, key)
}

func (*dragonboatCluster) useMachine(bool) {}

func (c *dragonboatCluster) propose(ctx context.Context, n node, key string, value []byte) error {
	return c.put(ctx, n, key, value)
}

func (c *dragonboatCluster) applied(ctx context.Context, n node, key string) (bool, error) {
	return c.holds(ctx, n, key)
}

func (c *quorateCluster) useMachine(stored bool) {
	for n := range c.machines {
		if c.machines[n] = (storedMachine{}); !stored {
			c.machines[n] = memoryMachine{newMemoryMap()}
		}
	}
}

func (c *quorateCluster) propose(ctx context.Context, n node, key string, value []byte) error {
	_, err := c.nodes[n].Propose(ctx, setCommand(key, value))
	return err
}

func (c *quorateCluster) applied(ctx context.Context, n node, key string) (found bool, err error) {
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
