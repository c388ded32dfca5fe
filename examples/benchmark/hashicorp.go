package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// hashicorpCluster runs hashicorp/raft on a BoltDB log, which syncs twice for each
// append. It has the documented settings that raise throughput without touching
// durability, each explained in start. Its state is a map in memory, and a run is
// over before its first snapshot, so it does less for a put than the systems that
// store theirs.
//
// Its default timeouts are the common ones. A follower looks for a silent leader
// only every one to two timeouts, so it may take three to notice.
type hashicorpCluster struct {
	site
	nodes [maxNodes]*hashicorpNode
	// unchecked is as in [hashicorpCluster.read].
	unchecked bool
}

type hashicorpNode struct {
	*raft.Raft
	state     *memoryMap
	transport *confirmingTransport
	stop      func() error
	stopped   chan struct{}
}

var _ interface {
	proposer
	reader
	reconfigurer
	stopper
} = (*hashicorpCluster)(nil)

func openHashicorp(s site) cluster          { return &hashicorpCluster{site: s} }
func openUncheckedHashicorp(s site) cluster { return &hashicorpCluster{site: s, unchecked: true} }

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
		return ignoring(raft.ErrCantBootstrap, c.nodes[n].BootstrapCluster(first).Error())
	})
}

func (c *hashicorpCluster) start(n node) error {
	config := raft.DefaultConfig()
	config.LocalID = c.server(n).ID
	config.Logger = hclog.NewNullLogger()
	config.BatchApplyCh = true     // Proposals queue up, and so share an append.
	config.MaxAppendEntries = 1024 // The most that it allows, in an append and in a message.

	if err := os.Mkdir(c.dir(n), 0o700); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(c.dir(n), 1, config.Logger)
	if err != nil {
		return err
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(c.dir(n), "raft.db"),
		// The free list is rebuilt at a start, and not written with each commit.
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return err
	}
	log, err := raft.NewLogCache(4096, store) // Replication reads no recent entry from BoltDB.
	if err != nil {
		return errors.Join(err, store.Close())
	}
	transport, err := c.newTransport(n, config.Logger)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	started := &hashicorpNode{state: newMemoryMap(), transport: &confirmingTransport{NetworkTransport: transport}, stopped: make(chan struct{})}
	if started.Raft, err = raft.NewRaft(config, hashicorpMachine{started.state}, log, store, snapshots, started.transport); err != nil {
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

// newTransport has two appends in flight to a follower, which its documentation finds best on a fast
// network. On a slow link it has 130, which was once the default.
func (c *hashicorpCluster) newTransport(n node, logger hclog.Logger) (*raft.NetworkTransport, error) {
	listen, err := c.listen(n)
	if err != nil {
		return nil, err
	}
	advertise, err := net.ResolveTCPAddr("tcp", c.address(n))
	if err != nil {
		return nil, err
	}
	config := &raft.NetworkTransportConfig{MaxPool: 3, Timeout: 10 * time.Second, Logger: logger}
	if c.link != nil && c.link.roundTrip > 0 {
		config.MaxRPCsInFlight = 130
	}
	return raft.NewTCPTransportWithConfig(listen, advertise, config)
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
	// AppliedIndex counts the entries that are queued for the machine, so the machine is asked too.
	applied := func(n node) bool {
		return c.nodes[n].AppliedIndex() >= added[n] && c.nodes[n].state.holds(lastPreloaded)
	}
	if err := awaitCaughtUp(ctx, newcomers, applied); err != nil {
		return err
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

// hashicorpMachine takes entries in batches.
type hashicorpMachine struct{ *memoryMap }

var _ raft.BatchingFSM = hashicorpMachine{}

func (m hashicorpMachine) Apply(entry *raft.Log) any {
	if entry.Type == raft.LogCommand {
		m.apply(entry.Data)
	}
	return nil
}

func (m hashicorpMachine) ApplyBatch(entries []*raft.Log) []any {
	for _, entry := range entries {
		m.Apply(entry)
	}
	return make([]any, len(entries))
}

func (m hashicorpMachine) Snapshot() (raft.FSMSnapshot, error) { return m.snapshot(), nil }
func (m hashicorpMachine) Restore(from io.ReadCloser) error    { return m.restore(from) }

func (s mapSnapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (mapSnapshot) Release() {}
