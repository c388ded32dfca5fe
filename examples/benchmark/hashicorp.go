package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// hashicorpCluster runs hashicorp/raft on a synced BoltDB log. It has the default
// timeouts, and the documented settings that raise throughput without touching
// durability: a log cache, batched applies, the largest batches, and no syncing
// of BoltDB's free list. Its state is a map in memory, so it does less for a put
// than the systems that store theirs.
type hashicorpCluster struct {
	site
	nodes [maxNodes]*hashicorpNode
}

type hashicorpNode struct {
	*raft.Raft
	state   *mapMachine
	stop    func() error
	stopped chan struct{}
}

var _ interface {
	reconfigurer
	stopper
} = (*hashicorpCluster)(nil)

func openHashicorp(s site) cluster { return &hashicorpCluster{site: s} }

func (c *hashicorpCluster) server(n node) raft.Server {
	return raft.Server{ID: raft.ServerID(n.String()), Address: raft.ServerAddress(c.address(n))}
}

func (c *hashicorpCluster) found(context.Context) error {
	var first raft.Configuration
	for _, n := range founders {
		first.Servers = append(first.Servers, c.server(n))
	}
	return together(founders, func(n node) error {
		if err := c.start(n); err != nil {
			return err
		}
		// A founder that a candidate has reached already needs no bootstrap.
		if err := c.nodes[n].BootstrapCluster(first).Error(); !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
		return nil
	})
}

func (c *hashicorpCluster) start(n node) error {
	config := raft.DefaultConfig()
	config.LocalID = c.server(n).ID
	config.Logger = hclog.NewNullLogger()
	config.BatchApplyCh = true
	config.MaxAppendEntries = 1024

	if err := os.Mkdir(c.dir(n), 0o700); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(c.dir(n), 1, config.Logger)
	if err != nil {
		return err
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(c.dir(n), "raft.db"),
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return err
	}
	log, err := raft.NewLogCache(4096, store)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	transport, err := raft.NewTCPTransportWithLogger(c.address(n), nil, 3, 10*time.Second, config.Logger)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	started := &hashicorpNode{state: &mapMachine{values: map[string][]byte{}}, stopped: make(chan struct{})}
	if started.Raft, err = raft.NewRaft(config, started.state, log, store, snapshots, transport); err != nil {
		return errors.Join(err, transport.Close(), store.Close())
	}
	started.stop = sync.OnceValue(func() error {
		defer close(started.stopped)
		err := started.Shutdown().Error() // This closes the listener.
		transport.CloseStreams()
		return errors.Join(err, store.Close())
	})
	c.nodes[n] = started
	return nil
}

func (c *hashicorpCluster) leads(n node) bool { return c.nodes[n].State() == raft.Leader }

func (c *hashicorpCluster) put(_ context.Context, n node, key string, value []byte) error {
	return c.nodes[n].Apply(setCommand(key, value), 0).Error()
}

func (c *hashicorpCluster) holds(_ context.Context, n node, key string) (bool, error) {
	return c.nodes[n].state.holds(key), nil
}

func (*hashicorpCluster) settle(context.Context) error { return nil }

// change starts the newcomers before adding them, so that the leader never backs
// off, and adds them straight as voters, which saves a promotion.
func (c *hashicorpCluster) change(ctx context.Context, leader node, newcomers, leavers []node) error {
	if err := together(newcomers, c.start); err != nil {
		return err
	}
	var added [maxNodes]uint64
	for _, n := range newcomers {
		future := c.nodes[leader].AddVoter(c.server(n).ID, c.server(n).Address, 0, 0)
		if err := future.Error(); err != nil {
			return fmt.Errorf("adding %v: %w", n, err)
		}
		added[n] = future.Index()
	}
	for _, n := range newcomers {
		err := until(ctx, fmt.Sprintf("%v has caught up", n), func() (bool, error) {
			return c.nodes[n].AppliedIndex() >= added[n], nil
		})
		if err != nil {
			return err
		}
	}
	for _, n := range leavers {
		if err := c.nodes[leader].RemoveServer(c.server(n).ID, 0, 0).Error(); err != nil {
			return fmt.Errorf("removing %v: %w", n, err)
		}
	}
	return nil
}

func (c *hashicorpCluster) voters(_ context.Context, leader node) ([]string, error) {
	future := c.nodes[leader].GetConfiguration()
	if err := future.Error(); err != nil {
		return nil, err
	}
	var addresses []string
	for _, s := range future.Configuration().Servers {
		if s.Suffrage == raft.Voter {
			addresses = append(addresses, string(s.Address))
		}
	}
	return addresses, nil
}

func (c *hashicorpCluster) halt(_ context.Context, n node) error { return c.nodes[n].stop() }

func (c *hashicorpCluster) retire(_ context.Context, n node) error {
	if err := c.nodes[n].LeadershipTransfer().Error(); err != nil {
		return err
	}
	return c.nodes[n].stop()
}

// putDespite writes at whichever node leads, as followers do not forward.
func (c *hashicorpCluster) putDespite(ctx context.Context, _ node, key string, value []byte) error {
	leader, err := findLeader(ctx, c)
	if err != nil {
		return err
	}
	// A write that is queued when its node stops is never answered, and the wait
	// for it cannot be cancelled. Its goroutine is then left behind.
	answer := make(chan error, 1)
	go func() { answer <- c.put(ctx, leader, key, value) }()
	select {
	case err := <-answer:
		return err
	case <-c.nodes[leader].stopped:
		return raft.ErrRaftShutdown
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *hashicorpCluster) close() error {
	var errs []error
	for _, n := range c.nodes {
		if n != nil {
			errs = append(errs, n.stop())
		}
	}
	return errors.Join(errs...)
}

// mapMachine applies commands made of a key, a zero byte and a value.
type mapMachine struct {
	mu     sync.Mutex // Guards values.
	values map[string][]byte
}

func (m *mapMachine) holds(key string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, held := m.values[key]
	return held
}

func (m *mapMachine) Apply(entry *raft.Log) any {
	key, value, _ := bytes.Cut(entry.Data, []byte{0})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values[string(key)] = value
	return nil
}

func (m *mapMachine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return mapSnapshot(maps.Clone(m.values)), nil
}

func (m *mapMachine) Restore(from io.ReadCloser) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.values)
	return gob.NewDecoder(from).Decode(&m.values)
}

type mapSnapshot map[string][]byte

func (s mapSnapshot) Persist(sink raft.SnapshotSink) error {
	if err := gob.NewEncoder(sink).Encode(s); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (mapSnapshot) Release() {}
