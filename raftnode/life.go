package raftnode

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/transport"
)

// droppedError ends a node's time on a seat that has a tombstone.
type droppedError struct{ tombstone *wire.Tombstone }

func (e droppedError) Error() string { return e.Unwrap().Error() }
func (e droppedError) Unwrap() error { return wiring.RemovalError(e.tombstone) }

// occupancy is a node's time on one seat.
type occupancy struct {
	seat    rsm.Seat
	replica *replica.Replica
	mesh    *transport.Mesh
}

// live takes the node from seat to seat, until ctx ends or it cannot go on.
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
		n.tasks.enter(n.store.Identity().Epoch)
		err := n.occupy(ctx)
		if dropped, ok := errors.AsType[droppedError](err); ok {
			err = n.enroller.Run(ctx, fsm.Removed{Tombstone: dropped.tombstone, AskOnce: n.settings.StopWhenRemoved}).Err
		} else if errors.Is(err, replica.ErrRolledBack) {
			err = n.enroller.Run(ctx, fsm.SetAside{Reason: err.Error()}).Err
		} else if outvoted, ok := errors.AsType[replica.OutvotedError](err); ok {
			err = n.halt(outvoted)
		} else if errors.Is(err, ErrSecondCluster) {
			err = n.halt(err)
		} else if newer, ok := errors.AsType[fsm.SupersededError](err); ok {
			err = n.enroller.Run(ctx, fsm.Follow{Newer: newer}).Err
			n.tasks.enter(n.store.Identity().Epoch)
		}
		if err != nil {
			return err
		}
	}
}

// watchDisk returns the directory's first fault. One can come at any time, with or
// without a seat, since pebble works in the background; and pebble tries a failed job
// again without a pause until it is closed.
func (n *Node) watchDisk(ctx context.Context) error {
	select {
	case <-n.store.Failed():
		return n.store.Err()
	case <-ctx.Done():
		return nil
	}
}

// occupy runs the replica on the directory's seat, and returns why it ended.
func (n *Node) occupy(ctx context.Context) error {
	seat := rsm.Seat(n.store.Identity().Seat)
	r, err := n.loadReplica(seat)
	if err != nil {
		return err
	}
	seating, _ := n.membership.Seating()
	n.enroller.Remember(seating.Servers())
	if tombstone, err := fsm.Tombstone(n.store.Identity()); err != nil {
		return err
	} else if tombstone != nil {
		return droppedError{tombstone}
	}
	if peers := n.enroller.Run(ctx, fsm.CheckOnlyVoter{}); peers.Err != nil {
		return peers.Err
	} else if err := r.CheckAlone(peers.Applied); err != nil {
		return err
	}

	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	mesh := transport.NewMesh(transport.MeshConfig{
		Network: n.network, Self: n.enroller.Hello(), ElectionTimeout: n.settings.ElectionTimeout, Logger: n.log, Receiver: r,
		Tombstone: func(seat rsm.Seat) *wire.Tombstone {
			seating, _ := n.membership.Seating()
			return seating.Tombstone(seat)
		},
		Evicted: func(tombstone *wire.Tombstone, err error) {
			if tombstone != nil {
				err = droppedError{tombstone}
			}
			leave(err)
		},
	})
	mesh.SetRoster(seating.Servers())
	o := &occupancy{seat, r, mesh}
	n.occupancy.Store(o)
	n.changed.Notify()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.Run(ctx, mesh) })
	group.Go(func() error { return n.enroller.Serve(ctx, r, mesh) })
	group.Go(func() error { return n.follow(ctx, o) })
	err = group.Wait()

	// Whoever finds no occupancy must find the members' addresses remembered.
	n.enroller.Remember(mesh.Known())
	n.occupancy.Store(nil)
	n.changed.Notify()
	mesh.Close()
	return err
}

// loadReplica loads the services from the directory, after writing the first
// state if this is a founder's first start.
func (n *Node) loadReplica(seat rsm.Seat) (*replica.Replica, error) {
	record, err := fsm.Founding(n.store.Identity())
	if err == nil && record != nil {
		err = replica.Found(n.store, rsm.Membership, func(tx *rsm.Tx) error {
			return errors.Join(versions.Found(tx, record), n.membership.Found(tx, record))
		})
	}
	if err != nil {
		return nil, fmt.Errorf("found the cluster: %w", err)
	}
	return replica.New(replica.Config{
		Seat: seat, Name: n.claim.GetName(), Store: n.store, Services: n.services, Vet: n.vet,
		ElectionTimeout: n.settings.ElectionTimeout, Health: &n.health, Meters: &n.meters, Logger: n.log,
		Retention: n.rig.Retention, WriteDelay: n.rig.WriteDelay, Trace: n.rig.Trace,
		NameOf: func(seat rsm.Seat) string {
			seating, _ := n.membership.Seating()
			return seating.Claim(seat).GetName()
		},
	})
}

// follow passes each change of the roster or the leader on to those who need it.
func (n *Node) follow(ctx context.Context, o *occupancy) error {
	var announced uint64 // The last term whose leader was logged.
	for {
		leaderChanged := o.replica.LeaderChanged()
		seating, seatingChanged := n.membership.Seating()
		o.mesh.SetRoster(seating.Servers())
		if tombstone := seating.Tombstone(o.seat); tombstone != nil {
			return droppedError{tombstone}
		}
		status := o.replica.Status()
		if leader := seating.Claim(status.Leader); leader != nil && status.Term != announced {
			announced = status.Term
			n.log.Info("new leader", "leader", leader.GetName(), "term", status.Term)
		}
		n.changed.Notify()

		select {
		case <-leaderChanged:
		case <-seatingChanged:
		case <-ctx.Done():
			return nil
		}
	}
}
