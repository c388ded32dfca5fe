package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/transport"
)

// removedError is the error with which the replica stops when its seat has been removed from the
// cluster.
type removedError struct{ tombstone *wire.Tombstone }

func (e removedError) Error() string { return e.Unwrap().Error() }
func (e removedError) Unwrap() error { return membersvc.RemovalError(e.tombstone) }

// activeReplica is the replica that a node is running, and its connections to the other seats.
type activeReplica struct {
	seat    rsm.Seat
	replica *replica.Replica
	mesh    *transport.Mesh
}

// activeSlot holds the active replica, or nil while the node runs none.
type activeSlot struct {
	atomic.Pointer[activeReplica]
	// changed is notified when the active replica, the leader, the roster or the enroller's report
	// changes.
	changed rsm.Signal
}

// live is the node's main loop. It obtains a seat (a Raft node ID) for the data directory and runs
// a replica with it, and starts again whenever the seat is lost. It returns when ctx ends or the
// node cannot go on.
func (n *Node) live(ctx context.Context) error {
	if err := n.replaceDamaged(ctx); err != nil {
		return err
	}
	if err := n.beginEpoch(ctx); err != nil {
		return err
	}
	for {
		if n.store.Identity().Seat == 0 {
			if err := n.enroller.Run(ctx, fsm.Seek{}).Err; err != nil {
				return err
			}
		}
		n.local.tasks.enter(n.store.Identity().Epoch)
		err := n.runReplica(ctx)
		n.settings.env.Trace.Emit(trace.ReplicaEnded{Cause: err})
		if removed, ok := errors.AsType[removedError](err); ok {
			err = n.enroller.Run(ctx, fsm.Removed{Tombstone: removed.tombstone, AskOnce: n.settings.StopWhenRemoved}).Err
		} else if errors.Is(err, core.ErrRolledBack) {
			err = n.enroller.Run(ctx, fsm.SetAside{Reason: err.Error()}).Err
		} else if outvoted, ok := errors.AsType[core.OutvotedError](err); ok {
			err = n.halt(outvoted)
		} else if errors.Is(err, ErrSecondCluster) {
			err = n.halt(err)
		} else if newer, ok := errors.AsType[fsm.SupersededError](err); ok {
			err = n.enroller.Run(ctx, fsm.Follow{Newer: newer}).Err
			n.local.tasks.enter(n.store.Identity().Epoch)
		}
		if err != nil {
			return err
		}
	}
}

// watchDisk returns the directory's first I/O error. Pebble works in the background, so one can
// come at any time, and pebble retries a failed job without a pause until it is closed. It also
// has the directory checked for lost files, which cause no I/O error while they are open.
func (n *Node) watchDisk(ctx context.Context) error {
	for tick := time.Tick(fileCheckInterval); ; {
		select {
		case <-n.store.Failed():
			return n.store.Err()
		case <-tick:
			_ = n.store.CheckFiles() // A failure closes Failed.
		case <-ctx.Done():
			return nil
		}
	}
}

const fileCheckInterval = time.Second

// runReplica runs a replica on the directory's seat, and returns why it ended.
func (n *Node) runReplica(ctx context.Context) error {
	r, err := n.loadReplica(ctx)
	if err != nil {
		return err
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	mesh := transport.NewMesh(transport.MeshConfig{
		Network: n.network, Self: n.enroller.Hello(), ElectionTimeout: n.settings.ElectionTimeout, Logger: n.log, Receiver: r,
		Plaintext: n.reporter.plaintext,
		Tombstone: func(seat rsm.Seat) *wire.Tombstone { return n.services.roster().Tombstone(seat) },
		Evicted: func(tombstone *wire.Tombstone, err error) {
			if tombstone != nil {
				err = removedError{tombstone}
			}
			leave(err)
		},
	})
	mesh.SetRoster(n.services.roster().Servers())
	a := &activeReplica{rsm.Seat(n.store.Identity().Seat), r, mesh}
	n.active.Store(a)
	n.active.changed.Notify()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.Run(ctx, mesh) })
	group.Go(func() error { return n.enroller.Serve(ctx, r, mesh) })
	group.Go(func() error { return n.watchRoster(ctx, a) })
	err = group.Wait()

	// Save the other members' addresses before clearing the active replica. A caller that finds no
	// active replica forwards its request to them.
	n.enroller.Remember(mesh.Known())
	n.active.Store(nil)
	n.active.changed.Notify()
	mesh.Close()
	return err
}

// loadReplica loads the services from the directory, after writing the first state if this is a
// founder's first start. It fails if the seat has been removed, or the directory is an old copy.
func (n *Node) loadReplica(ctx context.Context) (*replica.Replica, error) {
	record, err := fsm.Founding(n.store.Identity())
	if err == nil && record != nil && n.store.State().Applied().Index == 0 {
		err = n.enroller.Run(ctx, fsm.AwaitRecord{}).Err
	}
	if err == nil && record != nil {
		err = replica.Found(n.store, rsm.Membership, func(tx *rsm.Tx) error {
			return errors.Join(versions.Found(tx, record), n.services.membership.Found(tx, record))
		})
	}
	if err != nil {
		return nil, fmt.Errorf("found the cluster: %w", err)
	}
	r, err := replica.New(ctx, n.replicaConfig())
	if err != nil {
		return nil, err
	}
	n.enroller.Remember(n.services.roster().Servers())
	if tombstone, err := fsm.Tombstone(n.store.Identity()); err != nil {
		return nil, err
	} else if tombstone != nil {
		return nil, removedError{tombstone}
	}
	peers := n.enroller.Run(ctx, fsm.CheckOnlyVoter{})
	if peers.Err != nil {
		return nil, peers.Err
	}
	return r, r.CheckSoleVoter(peers.Applied)
}

func (n *Node) replicaConfig() replica.Config {
	return replica.Config{
		Seat: rsm.Seat(n.store.Identity().Seat), Name: n.claim.GetName(), Store: n.store, Services: n.services.all, Outside: n.services.keeper,
		ElectionTimeout: n.settings.ElectionTimeout, Health: &n.services.health, Meters: &n.reporter.meters, Logger: n.log, Env: n.settings.env,
		NameOf:     func(seat rsm.Seat) string { return n.services.roster().Claim(seat).GetName() },
		Priorities: func() rsm.Priorities { return n.services.roster().Priorities() },
	}
}

// beginEpoch starts the new epoch, if the directory has just been restored or recovered. That needs
// the user's machine, which Restore and Recover do not have, so it is left to the next start. The
// node does not run Raft before this.
func (n *Node) beginEpoch(ctx context.Context) error {
	if !n.store.Identity().EpochPending {
		return nil
	}
	err := replica.BeginEpoch(ctx, n.replicaConfig(), func() (apply.Epoch, error) {
		err := n.enroller.Run(ctx, fsm.AwaitEpoch{}).Err
		now := time.Now()
		return apply.Epoch{
			MinPosition: uint64(max(now.UnixMicro(), 0)), Proposer: n.claim.GetName(), Service: rsm.Membership,
			StartOver: func(tx *rsm.Tx) error { return n.services.membership.StartOver(tx, n.enroller.Claim(), now.Unix()) },
		}, err
	})
	if err != nil {
		return err
	}
	return n.enroller.Run(ctx, fsm.CompleteEpoch{}).Err
}

// watchRoster gives the mesh each new roster, and tells waiting callers of each change of the
// roster or the leader. It ends the replica once the roster shows that its seat was removed.
func (n *Node) watchRoster(ctx context.Context, a *activeReplica) error {
	var logged uint64 // The last term whose leader was logged.
	for {
		leaderChanged := a.replica.LeaderChanged()
		roster, rosterChanged := n.services.membership.Roster()
		a.mesh.SetRoster(roster.Servers())
		if tombstone := roster.Tombstone(a.seat); tombstone != nil {
			return removedError{tombstone}
		}
		status := a.replica.Status()
		if leader := roster.Claim(status.Leader); leader != nil && status.Term != logged {
			logged = status.Term
			n.log.Info("new leader", "leader", leader.GetName(), "term", status.Term)
		}
		n.active.changed.Notify()

		select {
		case <-leaderChanged:
		case <-rosterChanged:
		case <-ctx.Done():
			return nil
		}
	}
}
