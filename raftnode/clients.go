package raftnode

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/balance"
)

const (
	// beaconSpacing is the average time that a server with many clients aims for between
	// two beacons, counted over all its clients. Without it, beacons would cost far more
	// than lease renewals. A brief overload would then delay them enough that all the
	// clients would reconnect.
	beaconSpacing = 10 * time.Millisecond

	// A node that shuts down with more than fewClients sends its observers to other servers
	// gradually, one per drainSpacing, and serves the rest meanwhile. If they all moved at
	// once, they could keep the other servers too busy to renew their leases.
	fewClients   = 50
	drainSpacing = 3 * time.Millisecond
	maxDrainTime = 20 * time.Second
)

// clients sends beacons to each connected client. A beacon is a heartbeat that says whether
// this node can serve the client, and where the other servers are.
type clients struct {
	*reporter

	count atomic.Int64
	// drainTime is the period over which a node that is shutting down tells its observers to move
	// to other servers. It is nil until Shutdown sets it.
	drainTime atomic.Pointer[time.Duration]
	// answered is when a client's command last succeeded.
	answered atomic.Pointer[time.Time]

	mu       sync.Mutex // It guards balancer.
	balancer balance.Balancer[moveRequests]
}

// announceDeparture tells the cluster that this node is about to disconnect its observers, so that
// their leases are extended while they move. It does so even if the node has none, since its stop may
// interrupt the other servers. It gives up if the node cannot commit.
func (c *clients) announceDeparture(ctx context.Context) {
	a := c.active.Load()
	if a == nil || c.services.membership.ObserversUp() == 0 || c.condition().waitingFor(servedClient) != "" ||
		c.services.gate.Applied().GetProtocol() < membersvc.GraceProtocol {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, drainLimit(ctx))
	defer cancel()
	ctx, release := rsm.Within(ctx, a.replica.Connected())
	defer release()
	_, _ = a.replica.Propose(ctx, membersvc.DepartureCommand()) // The shutdown goes on in any case.
}

// drainLimit returns how long one stage of a shutdown may take.
func drainLimit(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return max(min(maxDrainTime, time.Until(deadline)/2), 0)
	}
	return maxDrainTime
}

// beginDraining starts telling the clients to move to other servers, over at most half the
// time that ctx has left. It returns the time by which the last will have been told.
func (c *clients) beginDraining(ctx context.Context) time.Time {
	d := min(time.Duration(max(c.count.Load()-fewClients, 0))*drainSpacing, drainLimit(ctx))
	c.drainTime.Store(&d)
	c.active.changed.Notify()
	return time.Now().Add(d)
}

// serve sends one client beacons until ctx ends or send fails.
func (c *clients) serve(ctx context.Context, request *wire.FollowRequest, send func(*wire.Beacon) error) error {
	c.count.Add(1)
	defer c.count.Add(-1)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var (
		last     *wire.Beacon
		told     []string  // The addresses in the last roster that was sent.
		leaveAt  time.Time // When to tell this observer to move to another server.
		observer = request.GetMaxInterval() > 0
		asked    = make(moveRequests, 1)
		move     bool
	)
	if observer && !request.GetMoved() {
		defer c.countObserver(asked, request.GetMovable())()
	}
	for due := true; ; {
		changed, drainTime := c.active.changed.Changed(), c.drainTime.Load()
		if drainTime != nil && observer && last != nil && leaveAt.IsZero() {
			leaveAt, due = time.Now().Add(rand.N(*drainTime+1)), true //nolint:gosec // It is only jitter.
		}
		beacon := c.beacon(last, drainTime != nil && !time.Now().Before(leaveAt))
		count := c.count.Load()
		interval := max(c.electionTimeout/2, min(time.Duration(count)*beaconSpacing, time.Duration(request.GetMaxInterval())))
		// One change of voters produces several rosters. A server with many clients sends a
		// roster immediately only if it has a new address, since that address may soon be
		// the only one that works.
		addresses, busy := addressesOf(beacon), interval > c.electionTimeout/2
		urgent := slices.ContainsFunc(addresses, func(a string) bool { return !busy || !slices.Contains(told, a) })
		if due || urgent || !proto.Equal(beacon.GetUnfit(), last.GetUnfit()) {
			if len(addresses) > 0 {
				told = addresses
			}
			beacon.Interval, beacon.Followers = int64(interval), uint32(count)
			beacon.Move, beacon.HasRoom = move, last == nil && request.GetMovable() && c.hasRoom()
			if at := c.answered.Load(); busy && at != nil {
				beacon.AnsweredAgo = max(int64(time.Since(*at)), 1)
			}
			if err := send(beacon); err != nil {
				return err
			}
			if last = beacon; !leaveAt.IsZero() && beacon.GetUnfit() == nil {
				interval = min(interval, time.Until(leaveAt))
			}
			timer.Reset(interval)
		}
		select {
		case <-changed:
			due, move = false, false
		case <-timer.C:
			due, move = true, false
		case <-asked:
			due, move = true, true
		case <-ctx.Done():
			return nil
		}
	}
}

func addressesOf(b *wire.Beacon) (addresses []string) {
	for _, server := range b.GetServers() {
		addresses = append(addresses, server.GetAddress())
	}
	return addresses
}
