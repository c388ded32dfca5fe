package raftnode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/enroll"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/rig"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/raftnode/internal/vitals"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// Node is one server of a cluster. Its methods are safe for concurrent use.
type Node struct {
	settings settings
	rig      rig.Rig
	log      *slog.Logger
	network  transport.Network
	store    *storage.Store
	claim    *wire.Claim
	enroller *enroll.Enroller

	// The services last as long as the node, through any number of seats.
	health     replica.HealthBoard
	membership wiring.Members
	leases     wiring.Leases[lease.ID]
	gate       *versions.Gate
	monitor    *machine.Monitor
	services   map[rsm.ServiceID]rsm.Service

	members      *membership.Manager
	leaseManager *lease.Manager
	keys         *kv.Manager
	tasks        *tasks
	instruments

	// occupancy is nil while the node is not running on a seat. Changed is notified
	// when it, the leader, the roster or the enroller's report changes.
	occupancy atomic.Pointer[occupancy]
	draining  atomic.Bool
	followers followers
	backups   atomic.Int32 // How many are being written.
	changed   rsm.Signal

	// open ends with Close, even after the node has stopped by itself.
	open  context.Context //nolint:containedctx // It is only ever waited on.
	close context.CancelCauseFunc
	// accompanied is closed once a node with a damaged directory knows of another member.
	accompanied chan struct{}
	// The errors are set before done is closed.
	done          chan struct{}
	err, closeErr error
}

var errNodeClosed = rsm.Errorf(ErrClosed, "the node has been closed")

// Start opens the data directory, starts listening and returns. Founding or
// joining the cluster goes on in the background: calls wait for it, as does
// [Node.Ready]. The context bounds only the start.
//
// A bad Config matches [ErrInvalid], and the error lists every fault. A
// directory that is refused keeps all its data.
//
// A member whose log or state is damaged starts, but does not vote. Once the other
// voters have a leader, it sets its data aside and joins afresh. If it finds no other
// member, for which it may listen for two seconds, Start fails with [ErrDamaged].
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

	// A busy port leaves no new directory behind. An old one is opened all the
	// same: if the node was started twice, its refusal says so more plainly.
	var busy error
	if listener == nil {
		if listener, busy = new(net.ListenConfig).Listen(ctx, "tcp", s.Listen); busy != nil && isBlank(s.Dir) {
			return nil, busy
		}
	}
	parts, leases := rig.From(ctx), lease.NewService()
	keys := kv.NewService(leases)
	store, err := storage.Open(s.Dir, storage.Options{
		FS: parts.FS, Logger: s.Logger, Memory: s.Memory, Accept: s.accept, KeepDamaged: true,
		Series: append(leases.Series(), keys.Series()...),
	})
	if err != nil {
		return nil, err
	}
	if busy != nil {
		return nil, errors.Join(busy, store.Close())
	}
	if err := s.checkHalted(store); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s.fixedAddress = s.Advertise != "" || !strings.HasSuffix(s.Listen, ":0")
	if s.Advertise == "" {
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		s.Advertise = withPort(s.Listen, port)
	}
	if node, err = newNode(s, store, leases, keys); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	node.rig = parts
	if err := node.addMachine(); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	if parts.Opened != nil {
		parts.Opened(store)
	}

	node.open, node.close = context.WithCancelCause(context.Background())
	damaged := store.Damage() != nil
	go node.run(listener)
	if damaged {
		if err := node.awaitCompany(ctx); err != nil {
			return nil, err
		}
	}
	return node, nil
}

func isBlank(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) == 0
}

// newNode wires a node's parts together, and starts none of them.
func newNode(s settings, store *storage.Store, leases wiring.Leases[lease.ID], keys wiring.Keys) (*Node, error) {
	claim, err := s.claim(store.Identity().Name, s.Advertise)
	if err != nil {
		return nil, err
	}
	n := &Node{
		settings: s, claim: claim, store: store, log: s.Logger.With("node", claim.GetName()), done: make(chan struct{}),
		network: transport.Network{Dial: s.Dial, LookupHost: s.LookupHost, TLS: s.TLS, Insecure: s.Insecure},
		leases:  leases, tasks: newTasks(), accompanied: make(chan struct{}),
	}
	n.tap = vitals.NewTap(n.readVitals)
	n.membership = membership.NewService(n.health.Latest, leases, n.log)
	n.services = map[rsm.ServiceID]rsm.Service{
		rsm.Membership: n.membership,
		rsm.Leases:     n.leases,
		rsm.KV:         keys,
	}
	n.members, n.leaseManager, n.keys = membership.NewManager(local{n}), lease.NewManager(local{n}), kv.NewManager(local{n})
	n.enroller = enroll.New(fsm.Config{
		Claim: claim, Seeds: s.Seeds, Founders: s.founderKeys, ClusterName: s.Cluster, ClusterID: s.clusterID, FixedAddress: s.fixedAddress,
		ElectionTimeout: s.ElectionTimeout, Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), //nolint:gosec // Its values must be unique, not secret.
	}, enroll.Parts{Store: store, Members: n.membership, Health: n.health.Latest, Network: n.network, Logger: n.log, Changed: &n.changed})
	return n, nil
}

// run owns every goroutine of the node, and releases all that it holds.
func (n *Node) run(listener net.Listener) {
	n.log.Info("started", "dir", n.settings.Dir, "address", n.settings.Advertise)
	server := transport.NewServer(listener, host{n}, transport.Access{TLS: n.settings.TLS, Authorize: n.settings.Authorize, Logger: n.log})
	group, ctx := errgroup.WithContext(n.open)
	group.Go(server.Serve)
	group.Go(func() error { n.settings.TLS.Watch(ctx, n.log, wiring.Pass{}); return nil })
	group.Go(func() error { return n.live(ctx) })
	group.Go(func() error { return n.sample(ctx) })
	group.Go(func() error { return n.watchDisk(ctx) })
	<-ctx.Done()
	n.tasks.close(asClosed(context.Cause(ctx)))
	n.changed.Notify()
	server.Close()
	_ = group.Wait() // The first error is the context's cause.
	n.tasks.running.Wait()

	n.err, n.closeErr = context.Cause(ctx), n.store.Close()
	if errors.Is(n.err, errNodeClosed) {
		n.log.Info("stopped")
	} else {
		n.log.Error("stopped", "reason", n.err.Error())
	}
	close(n.done)
}

// Members returns the manager of the cluster's membership.
func (n *Node) Members() *membership.Manager { return n.members }

// Leases returns the manager of the cluster's leases.
func (n *Node) Leases() *lease.Manager { return n.leaseManager }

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

// Shutdown stops the node without disturbing the cluster. It hands leadership to
// another voter, refuses new writes, lets those under way finish, and closes the
// node. The node stays a member. If ctx ends first, the node is closed all the
// same, and the error says so.
//
// A node with many observers first sends them to the others, a few hundred a
// second, in up to 20 seconds and up to half the time that ctx has.
func (n *Node) Shutdown(ctx context.Context) error {
	dismissed := n.followers.planDismissal(ctx)
	n.draining.Store(true)
	n.changed.Notify()
	var err error
	if o := n.occupancy.Load(); o != nil {
		o.replica.Resign(ctx)
		rsm.Sleep(ctx, time.Until(dismissed))
		if err = o.replica.Drain(ctx, errShuttingDown); err != nil {
			err = fmt.Errorf("the node was closed with writes under way: %w", err)
		}
	}
	return errors.Join(err, n.Close())
}

var errShuttingDown = rsm.Errorf(ErrClosed, "the node is shutting down")

// Close stops the node now, and returns once its goroutines have ended. Nothing
// that was acknowledged is lost; writes under way fail. It may be repeated.
//
// Close never hangs. If the disk or the [Machine] does, it gives up after ten
// seconds with an error that says which; the node finishes stopping, and closes
// Done, when that is over.
func (n *Node) Close() error {
	n.close(errNodeClosed)
	select {
	case <-n.done:
		return n.closeErr
	case <-time.After(closePatience):
		if part, ok := n.monitor.Running(); ok {
			return fmt.Errorf("close the node: the machine's %v has not returned after %v; %s stays locked until it does", part, closePatience, n.settings.Dir)
		}
		return fmt.Errorf("close the node: the disk has not answered for %v; %s stays locked until it does", closePatience, n.settings.Dir)
	}
}

const closePatience = 10 * time.Second

// PurgeSetAside deletes the old data that [Status] lists as set aside.
func (n *Node) PurgeSetAside() error {
	if err := n.stopped(); err != nil {
		return err
	}
	return n.store.PurgeAsides()
}

// stopped returns the error for a call on a node that has stopped or is
// stopping, or nil.
func (n *Node) stopped() error { return context.Cause(n.tasks.life) }

func asClosed(err error) error {
	if errors.Is(err, ErrClosed) {
		return err
	}
	return rsm.Errorf(ErrClosed, "the node has stopped: %w", err)
}
