package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/enroll"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/recorder"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/raftnode/internal/vitals"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// Node is one server of a cluster. Its methods are safe for concurrent use.
type Node struct {
	settings settings
	claim    *wire.Claim
	log      *slog.Logger
	network  transport.Network
	store    *storage.Store

	services *services
	enroller *enroll.Enroller
	active   *activeSlot
	reporter *reporter
	clients  *clients
	local    *local
	tap
	frontTap

	members *membership.Manager
	leases  *lease.Manager
	keys    *kv.Manager

	// close stops the node. It also cancels the calls that this node has forwarded to other
	// members, which otherwise continue even if the node has stopped by itself.
	close context.CancelCauseFunc
	// peerFound is closed once a node with a damaged directory knows of another member.
	peerFound chan struct{}
	// released is closed once the node holds nothing and the errors are set, and done once its last
	// lines have been logged too.
	released, done chan struct{}
	err, closeErr  error
}

// tap gives package admin access to the node's vitals, under a name that is not exported.
type tap = vitals.Tap

var errNodeClosed = rsm.Errorf(ErrClosed, "the node has been closed")

// Start opens the data directory, starts listening and returns. The node founds or joins
// its cluster in the background; [Node.Ready] and other calls wait for that. The context
// applies only to Start itself.
//
// If the Config is not valid, the error matches [ErrInvalid] and lists every problem. If
// Start refuses the directory, all its data is kept.
//
// A member whose Raft log or state is damaged starts, but does not vote. Once the other
// voters have a leader, it moves its data aside and rejoins with an empty log. If it finds
// no other member, Start fails with [ErrDamaged]; it may first wait two seconds for one to
// connect.
func Start(ctx context.Context, config Config) (node *Node, err error) {
	listener := config.Listener
	defer func() {
		if err != nil && listener != nil {
			_ = listener.Close()
		}
	}()
	s, err := config.check()
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	defer func() {
		if err != nil {
			s.logQueue.Flush()
		}
	}()

	// A first start is refused before it makes a directory. Any other is checked by newNode.
	if s.env.FS == nil && isEmptyDir(s.Dir) {
		if err := s.checkFoundersAsTyped(""); err != nil {
			return nil, err
		}
	}

	// If the port is busy, no new directory is made. An existing one is still opened, because
	// if the node was started twice, "the directory is in use" is the clearer error.
	var busy error
	if listener == nil {
		if listener, busy = new(net.ListenConfig).Listen(ctx, "tcp", s.Listen); busy != nil && isEmptyDir(s.Dir) {
			return nil, busy
		}
	}
	store, err := storage.Open(s.Dir, storage.Options{
		FS: s.env.FS, Logger: s.Logger, Memory: s.Memory, Accept: s.accept, KeepDamaged: true,
		Series: slices.Concat(apply.Series(), leasesvc.Series(), kvsvc.Series(), recorder.Series(), outside.Series()), // Prefixes whose keys are added and deleted in order.
	})
	if err != nil {
		return nil, err
	}
	if err = busy; err == nil {
		node, err = newNode(s.listeningOn(listener.Addr()), store)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s.env.Trace.Emit(trace.StoreOpened{Store: store})

	damaged := store.Damage() != nil
	go node.run(listener)
	if damaged {
		if err := node.awaitPeer(ctx); err != nil {
			return nil, err
		}
	}
	return node, nil
}

func isEmptyDir(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) == 0
}

// newNode builds a node's parts, and starts none of them.
func newNode(s settings, store *storage.Store) (*Node, error) {
	if err := s.checkHalted(store); err != nil {
		return nil, err
	}
	claim, err := s.claim(store.Identity().Name)
	if err == nil && store.Identity().ClusterID == uuid.Nil {
		err = s.checkFoundersAsTyped(store.Identity().Name)
	}
	if err != nil {
		return nil, err
	}
	n := &Node{
		settings: s, claim: claim, log: s.Logger.With("node", claim.GetName()), store: store, active: &activeSlot{},
		peerFound: make(chan struct{}), released: make(chan struct{}), done: make(chan struct{}),
	}
	n.services = newServices(&adapter{machine: s.Machine, build: claim, log: n.log, node: n}, s.env)
	n.services.runner.Logger = n.log
	n.settings.monitorHooks(&n.services.runner.Monitor)
	n.network = transport.Network{Dial: n.settings.Dial, LookupHost: n.settings.LookupHost, TLS: s.TLS, MixedTLS: s.MixedTLS, Insecure: s.Insecure, Spares: new(transport.Spares)}
	// This refuses a directory that needs a later protocol or machine than this build has.
	if err := cmp.Or(n.services.gate.Load(rsm.NewView(store.State(), rsm.Core, 0)), n.services.keeper.Check(store.State())); err != nil {
		return nil, fmt.Errorf("start on %s: %w", s.Dir, err)
	}
	n.enroller = enroll.New(fsm.Config{
		Claim: claim, Seeds: s.Seeds, Founders: s.founderKeys, ClusterName: s.Cluster, ClusterID: s.clusterID, FixedAddress: s.fixedAddress,
		ElectionTimeout: s.ElectionTimeout, Rand: s.env.NewRand(), Supervised: s.env.Supervisor != nil,
	}, enroll.Parts{Store: store, Members: n.services.membership, Health: n.services.health.Latest, Network: n.network, Logger: n.log, Changed: &n.active.changed})

	n.reporter = &reporter{claim: claim, tls: s.TLS, electionTimeout: s.ElectionTimeout, store: store, services: n.services, enroller: n.enroller, active: n.active, stopped: n.Err, logQueue: s.logQueue, authorizes: s.Authorize != nil}
	if s.MixedTLS {
		n.reporter.plaintext = transport.NewPlaintextCallers()
	}
	n.reporter.supervisor = s.env.Supervisor
	n.tap, n.frontTap = n.reporter.vitals, n.front
	n.clients = &clients{reporter: n.reporter}
	tasks := newTasks()
	n.local = &local{conn: conn{reporter: n.reporter, backups: new(atomic.Int32), closing: tasks.stopped}, tasks: tasks, network: n.network}
	n.local.accounts = quota.NewPools(rsm.MaxResultBytes).NewAccounts()
	n.local.open, n.close = context.WithCancelCause(context.Background())
	n.members, n.leases, n.keys = membersvc.NewManager(n.local), leasesvc.NewManager(n.local), kvsvc.NewManager(n.local)
	return n, nil
}

// run owns every goroutine of the node, and releases all that the node holds.
func (n *Node) run(listener net.Listener) {
	n.log.Info("started", "dir", n.settings.Dir, "address", n.settings.Advertise)
	if n.settings.MixedTLS {
		n.log.Warn(mixedTLSWarning)
	}
	unreserve := descriptors.Reserve()
	server := transport.NewServer(listener, n.host(), n.access())
	ctx, stop := context.WithCancelCause(n.local.open)
	defer stop(nil)
	n.services.runner.Exited = stop
	stopWatching := n.services.runner.Watch() // It outlasts the rest, since a call may block the stop.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(server.Serve)
	group.Go(func() error { transport.WatchTLS(ctx, n.settings.TLS, n.log); return nil })
	group.Go(func() error { return n.live(ctx) })
	group.Go(func() error { return n.reporter.sample(ctx) })
	group.Go(func() error { return n.reporter.watchSetAside(ctx) })
	group.Go(func() error { return n.watchDisk(ctx) })
	group.Go(func() error { n.clients.rebalance(ctx); return nil })
	if s := n.settings.env.Supervisor; s != nil {
		group.Go(func() error { return s.Run(ctx, n.supervised()) })
	}
	<-ctx.Done()
	n.local.tasks.close(asClosed(context.Cause(ctx)))
	n.active.changed.Notify()
	server.Close()
	_ = group.Wait() // The first error is the context's cause.
	n.local.tasks.running.Wait()
	n.network.Spares.Close()
	stopWatching()

	n.err, n.closeErr = context.Cause(ctx), errors.Join(n.store.CheckFiles(), n.store.Close())
	unreserve()
	if errors.Is(n.err, errNodeClosed) {
		n.log.Info("stopped")
	} else {
		n.log.Error("stopped", "reason", n.err.Error())
	}
	close(n.released)
	n.settings.logQueue.Flush()
	close(n.done)
}

// Members returns the manager of the cluster's membership.
func (n *Node) Members() *membership.Manager { return n.members }

// Leases returns the manager of the cluster's leases.
func (n *Node) Leases() *lease.Manager { return n.leases }

// KV returns the cluster's key-value store.
func (n *Node) KV() *kv.Manager { return n.keys }

// Done returns a channel that is closed once the node has stopped and released
// its port and directory, because it was closed or could not go on.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns nil until Done is closed, and then the reason. After Close or
// Shutdown, that matches [ErrClosed].
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// Shutdown stops the node gracefully. It transfers leadership to another voter, refuses new
// writes, waits for those in progress, and closes the node. The node stays a member. If ctx
// ends first, the node is still closed, and the error says so.
//
// A node that serves many observers first moves them to other servers, a few hundred per
// second. That takes at most 20 seconds, and at most half the time that ctx has left. The
// cluster extends the leases of those that need longer, so that none is marked down.
//
// A node that package statefulset started first waits until its cluster can do without it.
func (n *Node) Shutdown(ctx context.Context) error {
	s := n.settings.env.Supervisor
	if s == nil {
		return n.shutdown(ctx)
	}
	deadline, err := s.AwaitStop(ctx, n.supervised())
	if latest := time.Now().Add(supervisedShutdownTimeout); deadline.IsZero() || deadline.After(latest) {
		deadline = latest
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return errors.Join(err, n.shutdown(ctx))
}

// supervisedShutdownTimeout limits a shutdown once the supervisor has allowed it. The caller's context
// does not, since it has to allow for a wait of minutes.
const supervisedShutdownTimeout = 20 * time.Second

func (n *Node) shutdown(ctx context.Context) error {
	n.clients.announceDeparture(ctx)
	moved := n.clients.beginDraining(ctx)
	var err error
	if a := n.active.Load(); a != nil {
		a.replica.Resign(ctx)
		rsm.Sleep(ctx, time.Until(moved))
		if err = a.replica.Drain(ctx, errShuttingDown); err != nil {
			err = fmt.Errorf("the node was closed with writes under way: %w", err)
		}
	}
	return errors.Join(err, n.Close())
}

var errShuttingDown = rsm.Errorf(ErrClosed, "the node is shutting down")

// Close stops the node immediately, and returns once its goroutines have ended. No
// acknowledged write is lost; writes in progress fail. It is safe to call more than once.
//
// Close never hangs. If the disk, the [Machine] or a hook hangs, Close returns after ten seconds
// with an error that says which. The node finishes stopping, and closes Done, once the hung
// call returns. It waits at most five seconds for Config.Logger to take the last lines.
func (n *Node) Close() error {
	n.close(errNodeClosed)
	select {
	case <-n.released:
		<-n.done
		return n.closeErr
	case <-time.After(closeTimeout):
		if calls := n.services.runner.Running(0); len(calls) > 0 {
			return fmt.Errorf("close the node: %v; %s stays locked until it does", calls[0], n.settings.Dir)
		}
		return fmt.Errorf("close the node: the disk has not answered for %v; %s stays locked until it does", closeTimeout, n.settings.Dir)
	}
}

const closeTimeout = 10 * time.Second

// PurgeSetAside deletes the old data that [Status] lists as set aside.
func (n *Node) PurgeSetAside() error {
	if err := n.local.tasks.stopped(); err != nil {
		return err
	}
	return n.store.PurgeAsides()
}

func asClosed(err error) error {
	if errors.Is(err, ErrClosed) {
		return err
	}
	return rsm.Errorf(ErrClosed, "the node has stopped: %w", err)
}
