package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lni/dragonboat/v4"
	dbclient "github.com/lni/dragonboat/v4/client"
	dbconfig "github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/logger"
	"github.com/lni/dragonboat/v4/plugin/tan"
	"github.com/lni/dragonboat/v4/statemachine"
)

// dragonboatCluster runs one shard of dragonboat, with a NodeHost for each node.
// Both of its logs sync every append. Its state is a map in memory, and it takes
// no snapshot and never cuts its log, so it does less for a put than the systems
// that store theirs.
//
// The original keeps its log in pebble. The variant uses tan, which dragonboat's
// changelog calls experimental and faster.
type dragonboatCluster struct {
	site
	tan bool
	// tick is dragonboat's RTTMillisecond, the unit of all its timers.
	tick  time.Duration
	nodes [maxNodes]*dragonboatNode
	// writing is read-locked by putDespite. HandOver locks it to hold writes back during a
	// leadership transfer.
	writing sync.RWMutex
}

type dragonboatNode struct {
	*dragonboat.NodeHost
	state *memoryMap
	// session is of the NoOP kind, the fastest. With it a write that is tried
	// again may be applied twice.
	session *dbclient.Session

	// A call that overlaps NodeHost.Close may panic. Those that can are made
	// through ifRunning.
	mu      sync.RWMutex // Guards stopped.
	stopped bool
}

var _ interface {
	proposer
	reader
	forwarder
	ticker
	reconfigurer
	stopper
} = (*dragonboatCluster)(nil)

const shard = 1

// Its documentation asks for a tick of 1 ms where a round trip takes less.
func openDragonboat(s site) cluster { return &dragonboatCluster{site: s, tick: time.Millisecond} }

func openTanDragonboat(s site) cluster {
	return &dragonboatCluster{site: s, tick: time.Millisecond, tan: true}
}

// tickCoarsely has it wake no more often than the others do.
func (c *dragonboatCluster) tickCoarsely() { c.tick = heartbeatInterval }

func replicaID(n node) uint64 { return uint64(n) + 1 }

func (c *dragonboatCluster) found(context.Context) error {
	first := map[uint64]dragonboat.Target{}
	for _, n := range founders {
		first[replicaID(n)] = c.address(n)
	}
	return together(founders, func(n node) error { return c.start(n, first) })
}

func (c *dragonboatCluster) hostConfig(n node) dbconfig.NodeHostConfig {
	// The defaults suit thousands of shards: 16 databases, and over a hundred
	// workers. One shard uses one of each, and would pay for the rest at every
	// start and while idle.
	expert := dbconfig.ExpertConfig{
		Engine: dbconfig.EngineConfig{ExecShards: 1, CommitShards: 1, ApplyShards: 1, SnapshotShards: 1, CloseShards: 1},
		LogDB:  dbconfig.GetLargeMemLogDBConfig(), // The fastest of its presets.
	}
	expert.LogDB.Shards = 1
	if c.tan {
		// Tan allocates 16 buffers of this size, each for a single append.
		expert.LogDBFactory, expert.LogDB.KVWriteBufferSize = tan.Factory, 1<<20
	}
	return dbconfig.NodeHostConfig{
		NodeHostDir: c.dir(n), RaftAddress: c.address(n), RTTMillisecond: uint64(c.tick.Milliseconds()), Expert: expert,
	}
}

// start founds with the first members, or joins if there are none.
func (c *dragonboatCluster) start(n node, first map[uint64]dragonboat.Target) error {
	silenceDragonboat()
	config := c.hostConfig(n)
	var err error
	if config.ListenAddress, err = c.listen(n); err != nil {
		return err
	}
	host, err := dragonboat.NewNodeHost(config)
	if err != nil {
		return err
	}
	started := &dragonboatNode{NodeHost: host, state: newMemoryMap(), session: host.GetNoOPSession(shard)}
	c.nodes[n] = started
	machine := func(uint64, uint64) statemachine.IStateMachine { return dragonboatMachine{started.state} }
	return host.StartReplica(first, first == nil, machine, dbconfig.Config{
		ShardID: shard, ReplicaID: replicaID(n),
		// It has no default timeouts. These, and the two checks, are as the others have them.
		ElectionRTT: uint64(electionTimeout / c.tick), HeartbeatRTT: uint64(heartbeatInterval / c.tick),
		CheckQuorum: true, PreVote: true,
	})
}

func (n *dragonboatNode) ifRunning(call func() error) error {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if n.stopped {
		return dragonboat.ErrClosed
	}
	return call()
}

func (n *dragonboatNode) stop() {
	n.mu.Lock()
	already := n.stopped
	n.stopped = true
	n.mu.Unlock()
	if !already {
		n.Close()
	}
}

func (c *dragonboatCluster) leads(n node) bool {
	var leader uint64
	err := c.nodes[n].ifRunning(func() (err error) {
		leader, _, _, err = c.nodes[n].GetLeaderID(shard)
		return err
	})
	return err == nil && leader == replicaID(n)
}

// put needs a context with a deadline, as all of dragonboat's calls do.
func (c *dragonboatCluster) put(ctx context.Context, n node, key string, value []byte) error {
	_, err := c.nodes[n].SyncPropose(ctx, c.nodes[n].session, setCommand(key, value))
	return err
}

func (c *dragonboatCluster) holds(_ context.Context, n node, key string) (bool, error) {
	return c.nodes[n].state.holds(key), nil
}

func (c *dragonboatCluster) read(ctx context.Context, n node, key string) ([]byte, error) {
	answer, err := c.nodes[n].SyncRead(ctx, shard, key)
	value, _ := answer.([]byte)
	return value, err
}

func (*dragonboatCluster) forwards() {}

func (*dragonboatCluster) settle(context.Context) error { return nil }

// change starts the newcomers before adding them, since a refused connection is
// not tried again for half a second. It adds them straight as voters, which saves
// a promotion, and one at a time, as dragonboat requires.
func (c *dragonboatCluster) change(ctx context.Context, leader node, newcomers, leavers []node) error {
	if err := together(newcomers, func(n node) error { return c.start(n, nil) }); err != nil {
		return err
	}
	for _, n := range newcomers {
		if err := c.nodes[leader].SyncRequestAddReplica(ctx, shard, replicaID(n), c.address(n), 0); err != nil {
			return fmt.Errorf("adding %v: %w", n, err)
		}
	}
	err := awaitCaughtUp(ctx, newcomers, func(n node) bool {
		shards := c.nodes[n].GetNodeHostInfo(dragonboat.NodeHostInfoOption{SkipLogInfo: true}).ShardInfoList
		return len(shards) == 1 && shards[0].Nodes[replicaID(n)] != ""
	})
	if err != nil {
		return err
	}
	for _, n := range leavers {
		if err := c.nodes[leader].SyncRequestDeleteReplica(ctx, shard, replicaID(n), 0); err != nil {
			return fmt.Errorf("removing %v: %w", n, err)
		}
	}
	return nil
}

func (c *dragonboatCluster) voters(ctx context.Context, leader node) ([]string, error) {
	members, err := c.nodes[leader].SyncGetShardMembership(ctx, shard)
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(members.Nodes)), nil
}

func (c *dragonboatCluster) halt(_ context.Context, n node) error {
	c.nodes[n].stop()
	return nil
}

// retire does what a program would have to do for itself. A follower that has an entry left
// to apply ignores a leadership transfer, and the leader then refuses writes for an election
// timeout. So writes are held back during the transfer. That delay counts in the write gap,
// and no write fails.
func (c *dragonboatCluster) retire(ctx context.Context, n node) error {
	if err := c.handOver(ctx, n, n.nextFounder()); err != nil {
		return err
	}
	return c.halt(ctx, n)
}

func (c *dragonboatCluster) handOver(ctx context.Context, from, to node) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if _, err := c.read(ctx, to, ""); err != nil { // After this it has applied everything.
		return err
	}
	return until(ctx, fmt.Sprintf("%v leads", to), func() (bool, error) {
		if !c.leads(from) {
			return c.leads(to), nil
		}
		// A request may have no effect, and is ignored while another is under way.
		return false, ignoring(dragonboat.ErrSystemBusy, c.nodes[from].RequestLeaderTransfer(shard, replicaID(to)))
	})
}

// putDespite writes at whichever node leads. Through a follower, a write that
// was forwarded to the old leader would wait out its timeout.
func (c *dragonboatCluster) putDespite(ctx context.Context, _ node, key string, value []byte) error {
	c.writing.RLock()
	defer c.writing.RUnlock()
	leader, err := findLeader(ctx, c)
	if err != nil {
		return err
	}
	var request *dragonboat.RequestState
	err = c.nodes[leader].ifRunning(func() (err error) {
		request, err = c.nodes[leader].Propose(c.nodes[leader].session, setCommand(key, value), electionTimeout)
		return err
	})
	if err != nil {
		return err
	}
	select {
	case result := <-request.AppliedC():
		if !result.Completed() {
			return errors.New("the proposal was dropped, timed out, or ended with its node")
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *dragonboatCluster) close() error {
	var wg sync.WaitGroup
	for _, n := range c.nodes {
		if n != nil {
			wg.Go(n.stop)
		}
	}
	wg.Wait()
	return nil
}

// dragonboatMachine is of the plain kind, which dragonboat recommends for state
// that fits in memory.
type dragonboatMachine struct{ *memoryMap }

func (m dragonboatMachine) Update(entry statemachine.Entry) (statemachine.Result, error) {
	m.apply(entry.Cmd)
	return statemachine.Result{}, nil
}

func (m dragonboatMachine) Lookup(query any) (any, error) {
	key, _ := query.(string)
	return m.get(key), nil
}

func (m dragonboatMachine) SaveSnapshot(to io.Writer, _ statemachine.ISnapshotFileCollection, _ <-chan struct{}) error {
	return m.snapshot().save(to)
}

func (m dragonboatMachine) RecoverFromSnapshot(from io.Reader, _ []statemachine.SnapshotFile, _ <-chan struct{}) error {
	return m.restore(from)
}

func (dragonboatMachine) Close() error { return nil }

// silenceDragonboat sets its logger, which is global and can be set only once.
var silenceDragonboat = sync.OnceFunc(func() {
	logger.SetLoggerFactory(func(string) logger.ILogger { return silentLogger{} })
})

type silentLogger struct{}

func (silentLogger) SetLevel(logger.LogLevel)          {}
func (silentLogger) Debugf(string, ...any)             {}
func (silentLogger) Infof(string, ...any)              {}
func (silentLogger) Warningf(string, ...any)           {}
func (silentLogger) Errorf(string, ...any)             {}
func (silentLogger) Panicf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
