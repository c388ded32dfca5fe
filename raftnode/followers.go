package raftnode

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

const (
	// beaconSpacing is the time between one beacon and the next, to any client,
	// that a crowded server aims for. Beacons would otherwise cost it far more
	// than renewals, and a moment's overload would look like silence and bring on
	// a rush of reconnects.
	beaconSpacing = 10 * time.Millisecond

	// A node that shuts down with more than fewFollowers sends its observers away
	// one in each dismissalSpacing, and serves the rest meanwhile. All at once,
	// they could keep the other servers too busy to renew their leases.
	fewFollowers     = 50
	dismissalSpacing = 3 * time.Millisecond
	maxDismissal     = 20 * time.Second
)

// followers is the clients that are being sent beacons.
type followers struct {
	count atomic.Int64
	// dismissal is the time over which they are sent away, once the node drains.
	dismissal atomic.Int64
	// answered is when a client's command last succeeded.
	answered atomic.Pointer[time.Time]
}

// planDismissal sets the dismissal, within half the time that ctx has, and returns
// when it will be over.
func (f *followers) planDismissal(ctx context.Context) time.Time {
	d := min(time.Duration(max(f.count.Load()-fewFollowers, 0))*dismissalSpacing, maxDismissal)
	if deadline, ok := ctx.Deadline(); ok {
		d = max(min(d, time.Until(deadline)/2), 0)
	}
	f.dismissal.Store(int64(d))
	return time.Now().Add(d)
}

// turn returns when a follower that learns of the dismissal now is to leave.
func (f *followers) turn() time.Time {
	return time.Now().Add(rand.N(time.Duration(f.dismissal.Load()) + 1)) //nolint:gosec // Jitter is no secret.
}

func (h host) Follow(ctx context.Context, request *wire.FollowRequest, send func(*wire.Beacon) error) error {
	n := h.n
	n.followers.count.Add(1)
	defer n.followers.count.Add(-1)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var (
		last     *wire.Beacon
		told     []string // The addresses in the last roster that was sent.
		turn     time.Time
		observer = request.GetMaxInterval() > 0
	)
	for due := true; ; {
		changed, draining := n.changed.Changed(), n.draining.Load()
		if draining && observer && last != nil && turn.IsZero() {
			turn, due = n.followers.turn(), true
		}
		beacon := h.beacon(last, draining && !time.Now().Before(turn))
		count := n.followers.count.Load()
		interval := max(n.settings.ElectionTimeout/2, min(time.Duration(count)*beaconSpacing, time.Duration(request.GetMaxInterval())))
		// One change of voters makes several rosters. A crowd is told at once only
		// of a new address, which may soon be the only one.
		addresses, crowded := addressesOf(beacon), interval > n.settings.ElectionTimeout/2
		urgent := slices.ContainsFunc(addresses, func(a string) bool { return !crowded || !slices.Contains(told, a) })
		if due || urgent || !proto.Equal(beacon.GetUnfit(), last.GetUnfit()) {
			if len(addresses) > 0 {
				told = addresses
			}
			beacon.Interval, beacon.Followers = int64(interval), uint32(count)
			if at := n.followers.answered.Load(); crowded && at != nil {
				beacon.AnsweredAgo = max(int64(time.Since(*at)), 1)
			}
			if err := send(beacon); err != nil {
				return err
			}
			if last = beacon; !turn.IsZero() && beacon.GetUnfit() == nil {
				interval = min(interval, time.Until(turn))
			}
			timer.Reset(interval)
		}
		select {
		case <-changed:
			due = false
		case <-timer.C:
			due = true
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
