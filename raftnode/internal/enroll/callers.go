package enroll

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// A founder that has lost its disk may have no seed that leads to its cluster. But the
// other members keep dialling its address, and this file finds the cluster through them.
// Any cluster may dial an address that one of its members once had, so a caller counts
// only if its roster has this node's name at this node's address.

// ErrSecondCluster ends a founder that has found itself to be a member of another cluster.
var ErrSecondCluster = rsm.NewError("second-cluster", "this node has founded a second cluster")

// maxCallers bounds the addresses that wait to be asked for their roster.
const maxCallers = 16

// noteCaller takes note of a member of any cluster that has dialled this node, and that
// the node has no stream with.
func (e *Enroller) noteCaller(caller *wire.Standing, seated bool) {
	address, err := hostport.Parse(caller.GetClaim().GetAddress())
	if err != nil || caller.GetSeat() == 0 {
		return
	}
	if bytes.Equal(caller.GetCluster().GetId(), e.Cluster().GetId()) {
		if !seated {
			e.hear(address, lead{seat: rsm.Seat(caller.GetSeat())})
		}
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.callers) < maxCallers {
		e.callers[address] = true
		rsm.Poke(e.called)
	}
}

// findFormerCluster asks the callers since it last ran, and returns one whose cluster has
// this node as a member, or nil.
func (e *Enroller) findFormerCluster(ctx context.Context) *finding {
	e.mu.Lock()
	addresses := slices.Sorted(maps.Keys(e.callers))
	clear(e.callers)
	e.mu.Unlock()

	for _, address := range addresses {
		if f := e.probeCaller(ctx, address); f != nil {
			return f
		}
	}
	return nil
}

func (e *Enroller) probeCaller(ctx context.Context, address string) *finding {
	ctx, cancel := context.WithTimeout(ctx, e.probeTimeout())
	defer cancel()
	standing, err := e.Network.Probe(ctx, address, nil)
	if cluster := standing.GetCluster(); err != nil || !e.nameFits(cluster) || bytes.Equal(cluster.GetId(), e.Cluster().GetId()) {
		return nil
	}
	roster, _ := e.rosterAt(ctx, address, membership.Stale())
	if !slices.ContainsFunc(roster.Members, func(m membership.Member) bool {
		return hasKey(m.Name, e.Claim.GetNameKey()) && m.Address == e.Claim.GetAddress()
	}) {
		return nil
	}
	return &finding{address: address, standing: standing}
}

// rosterAt asks the node at an address for the servers of its cluster.
func (e *Enroller) rosterAt(ctx context.Context, address string, options ...membership.ReadOption) (membership.Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, e.holdTime()+e.probeTimeout())
	defer cancel()
	conn, err := e.Network.Connect(ctx, address)
	if err != nil {
		return membership.Roster{}, err
	}
	defer conn.Close()
	return membership.NewManager(conn).List(ctx, append(options, membership.ServersOnly())...)
}

func hasKey(name, key string) bool {
	parsed, err := membership.ParseName(name)
	return err == nil && parsed.Key() == key
}

// listenLeft returns how much longer the node should wait for former peers to dial it,
// before it acts as if it had none.
func (e *Enroller) listenLeft() time.Duration {
	if !e.FixedAddress {
		return 0
	}
	return max(0, e.listenTime()-time.Since(e.started))
}

// rejoinFormerCluster is for a blank node that may found. If a cluster that has it as a
// member has dialled it, the node will join that one, and never found.
func (e *Enroller) rejoinFormerCluster(ctx context.Context) (found bool) {
	f := e.findFormerCluster(ctx)
	if f == nil {
		return false
	}
	e.Logger.Info("a cluster that has this node as a member has dialled it", "cluster", describe(f.standing.GetCluster()), "from", f.address)
	f.seed = true
	e.meet(*f)
	return true
}

// WatchCallers returns an [ErrSecondCluster] if this disk founded its cluster, and
// another cluster turns out to have the node as a member. Otherwise it returns nil, at
// the latest when ctx ends. A configured cluster ID settles which cluster is meant.
func (e *Enroller) WatchCallers(ctx context.Context) error {
	if e.Store.Identity().Founding == nil || e.ClusterID != uuid.Nil {
		return nil
	}
	for {
		select {
		case <-e.called:
		case <-ctx.Done():
			return nil
		}
		if f := e.findFormerCluster(ctx); f != nil {
			return secondCluster(e.Claim, e.Store.Identity().ClusterID, *f)
		}
		rsm.Sleep(ctx, e.retryPause())
	}
}

func secondCluster(self *wire.Claim, own uuid.UUID, former finding) error {
	return fmt.Errorf("%w: it began on an empty directory, and cluster %s, whose member %q at %s has since reached it, has a member %q at %s; "+
		"to return to that cluster, move this directory away and start the node again; to keep the new one, set ClusterID (--cluster-id) to %s",
		ErrSecondCluster, describe(former.standing.GetCluster()), former.standing.GetClaim().GetName(), former.address,
		self.GetName(), self.GetAddress(), own)
}
