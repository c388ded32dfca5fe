package client

import (
	"cmp"
	"context"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

// renewer renews an observer's lease through one connection.
type renewer func(context.Context, *transport.Conn) error

// rebalance looks for a server with room whenever the active server says that it has too many
// observers. It returns when ctx ends.
//
// The observer stays with its server until the new one has renewed its lease promptly, so a server
// that it cannot reach, or only slowly, costs it nothing but the attempt. The calls and watches in
// progress stay on the old connection, because the new server may lack the history to resume them.
func (t *tracker) rebalance(ctx context.Context, renew renewer) {
	for {
		select {
		case <-t.askedToMove:
		case <-ctx.Done():
			return
		}
		from, served := t.pick(false)
		for _, address := range shuffled(t.known().servers) {
			if served && from.open.Err() == nil && address != from.link.address && t.tryMove(ctx, from.link, address, renew) {
				break
			}
		}
		select {
		case <-t.askedToMove: // A request that came meanwhile has been dealt with.
		default:
		}
	}
}

// tryMove makes the server at address the active one in place of from's, if it has room and works.
// It reports whether it did.
func (t *tracker) tryMove(ctx context.Context, from *link, address string, renew renewer) bool {
	l, moved := newLink(t.life, address, nil), make(chan struct{})
	t.work.Go(func() {
		first := true
		l.listen(t.network, &t.config, t.policy, func(conn *transport.Conn, beacon *wire.Beacon) error {
			if first {
				first = false
				if !t.suits(ctx, conn, beacon, renew) || !t.switchLinks(from, l, conn, beacon) {
					return errNotNeeded
				}
				close(moved)
			}
			return t.onBeacon(l, conn, beacon)
		})
		t.forget(l)
	})
	select {
	case <-moved:
		return true
	case <-l.life.Done():
		return false
	}
}

// suits reports whether the server that sent its first beacon is one to move to.
func (t *tracker) suits(ctx context.Context, conn *transport.Conn, beacon *wire.Beacon, renew renewer) bool {
	if !beacon.GetHasRoom() || beacon.GetUnfit() != nil || !t.known().cluster.Same(beacon.GetCluster()) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, t.policy.trialTimeout(t.renewal.Load()))
	defer cancel()
	return renew(ctx, conn) == nil
}

// switchLinks makes to the active link and retires from, unless from is no longer the active one.
func (t *tracker) switchLinks(from, to *link, conn *transport.Conn, beacon *wire.Beacon) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active == nil || t.active.link != from || to.life.Err() != nil {
		return false
	}
	// A search must be able to dial the old server again, so its link is no longer listed.
	delete(t.links, from.address)
	from.retired = t.active
	from.endIfUnused()
	from.markMoved(errMoved)
	to.conn, to.beacon, t.links[to.address] = conn, beacon, to
	t.activate(to)
	t.problems.Delete(to.address)
	return true
}

// endIfUnused ends a retired link that has no calls or watches left. The caller holds the tracker's
// mutex.
func (l *link) endIfUnused() {
	if l.retired != nil && l.users == 0 {
		l.end(errMoved)
	}
}

// use is like [tracker.route], and keeps the route's link open through a move to another server
// until done is called. Changes is as in [tracker.clusterChangedSince].
func (t *tracker) use(ctx context.Context, stale bool, changes int64) (r route, done func(), err error) {
	for retired := true; retired; {
		r, err = t.route(ctx, stale)
		if err = cmp.Or(err, t.clusterChangedSince(changes)); err != nil {
			return route{}, nil, err
		}
		t.mu.Lock()
		if retired = r.link.retired != nil; !retired {
			r.link.users++
		}
		t.mu.Unlock()
	}
	l := r.link
	return r, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.users--
		l.endIfUnused()
	}, nil
}
