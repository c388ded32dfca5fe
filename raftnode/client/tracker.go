package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

const (
	// A search that takes slowSearch is logged as a warning, since a failover takes less.
	slowSearch = 3 * time.Second
	maxFailed  = 16
	// After one server has served for forgetFailuresAfter, the servers that failed earlier are no
	// longer avoided. Otherwise, after a rolling restart, all clients would prefer the same
	// server.
	forgetFailuresAfter = 10 * time.Second
)

// tracker keeps the client connected to a server that can serve it.
//
// At any moment it either has an active connection or is searching. A search opens a link to each
// candidate in turn, and keeps every link that answers, even if its server cannot serve yet. So
// the client learns at once when one of them finds a leader. The first link whose beacon says that
// it can serve becomes the active connection, and the others are closed. When the active
// connection ends, a new search starts. An observer also changes its active connection without a
// search, when its server asks it to: see [tracker.rebalance].
//
// Every link and every search has a goroutine, which the work field tracks. Those goroutines, and
// those of the client's callers, change the tracker's state under mu, and never block while they
// hold it.
type tracker struct {
	config   Config
	policy   reconnectPolicy
	network  transport.Network
	life     context.Context //nolint:containedctx // It is the client's lifetime, not a call's.
	stop     context.CancelCauseFunc
	work     sync.WaitGroup
	changed  rsm.Signal
	problems problems
	// unsaved is signalled when there may be something new to save in Config.Dir.
	unsaved chan struct{}
	// askedToMove is signalled when the active server asks an observer to move.
	askedToMove chan struct{}
	// memberID is an observer's UUID, to be saved.
	memberID atomic.Pointer[[]byte]
	// renewal is an observer's latest renewal, which sets how soon it reconnects.
	renewal atomic.Pointer[renewal]
	// clusterChanges counts the times that the client has moved to a different cluster.
	clusterChanges atomic.Int64

	mu        sync.Mutex
	view      clusterView
	links     map[string]*link
	active    *activeConn
	endSearch context.CancelFunc
	// triedAll means that the current search has tried every candidate once.
	triedAll bool
	// failed lists the servers that failed while they were active, oldest first. A search skips
	// them in its first round, and then tries them in this order. So a server whose beacons
	// wrongly say that it can serve does not keep the client from the others.
	failed []string
	// prevClients is how many clients the previous server had. They are probably all reconnecting
	// at once, so the waits for the next server are scaled to their number.
	prevClients uint32
	// unservedSince is when the latest search for a server began.
	unservedSince time.Time
	// epoch is the context of the client's sessions. It ends when the client moves to another
	// epoch or cluster.
	epoch    context.Context //nolint:containedctx // It is a lifetime that many sessions share.
	endEpoch context.CancelCauseFunc
	// served means that the client has had an active connection.
	served bool
}

// activeConn is the connection that currently serves the client's calls. stopNewCalls ends the
// route's open context, and abortCalls ends its usable context.
type activeConn struct {
	route
	began                    time.Time
	stopNewCalls, abortCalls context.CancelCauseFunc
}

// stop ends the connection's watches. Its calls are aborted too, unless its server is shutting down
// gracefully and will finish them. The caller holds the tracker's mutex.
func (a *activeConn) stop(cause error) {
	if a.open.Err() != nil {
		return
	}
	a.stopNewCalls(cause)
	if l := a.link; errors.Is(cause, rsm.ErrClosed) {
		// Give the calls in flight two election timeouts to finish, since the server may need one
		// just to transfer its leadership.
		l.drainTimer = time.AfterFunc(2*electionTimeout(l.beacon), func() { l.end(cause) })
	} else {
		a.abortCalls(cause)
	}
}

func startTracker(ctx context.Context, config Config, memory *wire.ClientMemory) *tracker {
	t := &tracker{
		config:  config,
		policy:  config.policy(),
		network: transport.Network{Dial: config.Dial, LookupHost: config.LookupHost, TLS: config.TLS, Insecure: config.Insecure},
		view: clusterView{
			name: config.Cluster, id: config.pinnedID(), followNew: config.FollowNewCluster, cluster: memory.GetCluster(),
			electionTimeout: time.Duration(memory.GetElectionTimeout()), servers: memory.GetServers(), version: memory.GetVersion(),
		},
		unsaved: make(chan struct{}, 1), askedToMove: make(chan struct{}, 1),
		links: map[string]*link{},
	}
	t.memberID.Store(new(memory.GetId()))
	t.life, t.stop = context.WithCancelCause(ctx)
	t.work.Go(func() { transport.WatchTLS(t.life, config.TLS, config.Logger) })
	t.epoch, t.endEpoch = context.WithCancelCause(t.life)
	if config.Dir != "" {
		t.work.Go(func() { t.keepSaved(memory) })
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.startSearch(nil, nil)
	return t
}

func (t *tracker) close() {
	t.halt(errClosed)
	t.work.Wait()
}

// halt stops the client. The first cause is the one that is kept.
func (t *tracker) halt(cause error) {
	// The mutex keeps a caller from adding a goroutine to work while close waits for it.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop(cause)
}

// candidates returns where to look for a server: the seeds, and then the others.
func (t *tracker) candidates() (seeds, servers []string) {
	if seeds = t.policy.order(t.config.Seeds); t.config.SeedsOnly {
		return seeds, nil
	}
	d := t.known()
	return seeds, slices.Concat(shuffled(d.servers), d.former)
}

// known returns a copy of the client's view of its cluster.
func (t *tracker) known() clusterView {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.view
}

// startSearch starts to look for a server. Last is the previous server's last beacon, and cause is
// why the client left it. The caller holds the mutex.
func (t *tracker) startSearch(last *wire.Beacon, cause error) {
	delay := t.policy.delay(last, cause, t.renewal.Load().slack(time.Now()))
	headStart := t.policy.headStart(t.prevClients, delay)
	ctx, cancel := context.WithCancel(t.life)
	t.endSearch, t.triedAll, t.unservedSince = cancel, false, time.Now()
	t.work.Go(func() {
		if delay == 0 || rsm.Sleep(ctx, delay) {
			t.search(ctx, headStart)
		}
	})
	t.work.Go(func() {
		if rsm.Sleep(ctx, delay+slowSearch) {
			t.config.Logger.Warn("still looking for a server", "tried", t.problems.String())
		}
	})
}

func (t *tracker) search(ctx context.Context, headStart time.Duration) {
	dialer := staggeredDialer{network: t.network, work: &t.work, headStart: headStart, problems: &t.problems, try: func(address string, startNext func()) {
		t.follow(address, nil, startNext)
	}}
	for pace := (backoff{}); ; {
		seeds, servers := t.candidates()
		dialer.round(ctx, seeds, servers)
		cluster, referred := t.referrals()
		dialer.stagger(ctx, referred, func(address string, startNext func()) { t.follow(address, cluster, startNext) })
		t.mu.Lock()
		failed := slices.Clone(t.failed)
		if ctx.Err() == nil {
			t.triedAll = true
			t.changed.Notify()
		}
		t.mu.Unlock()
		if !pace.pause(ctx) {
			return
		}
		dialer.stagger(ctx, failed, func(address string, startNext func()) {
			t.mu.Lock()
			t.failed = slices.DeleteFunc(t.failed, func(other string) bool { return other == address && ctx.Err() == nil })
			t.mu.Unlock()
			dialer.try(address, startNext)
		})
	}
}

// referrals returns the servers that a seed lists, and that seed's cluster, if the client has never
// been served. So a seed that cannot serve still leads the client to those that can.
func (t *tracker) referrals() (cluster *wire.Cluster, addresses []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.view.cluster != nil || t.config.SeedsOnly {
		return nil, nil
	}
	for _, l := range t.links {
		if l.referrer == nil && len(l.servers) > 0 {
			return l.beacon.GetCluster(), shuffled(validAddresses(l.servers))
		}
	}
	return nil, nil
}

// follow connects to address and handles that server's beacons until the connection ends. It does
// nothing if the client already has an active server or a connection to address, or address is in
// t.failed. Referrer is as in [link].
func (t *tracker) follow(address string, referrer *wire.Cluster, startNext func()) {
	l := t.open(address, referrer)
	if l == nil {
		return
	}
	l.listen(t.network, &t.config, t.policy, func(conn *transport.Conn, beacon *wire.Beacon) error {
		defer startNext()
		return t.onBeacon(l, conn, beacon)
	})
	t.forget(l)
}

// forget cleans up after a link whose connection has ended.
func (t *tracker) forget(l *link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.drainTimer != nil {
		l.drainTimer.Stop()
	}
	cause := context.Cause(l.life)
	t.deactivate(l, cause)
	if t.links[l.address] != l {
		return
	}
	delete(t.links, l.address)
	if !errors.Is(cause, errNotNeeded) {
		t.problems.note(l.address, cause)
	}
}

func (t *tracker) open(address string, referrer *wire.Cluster) *link {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.links[address]; t.active != nil || slices.Contains(t.failed, address) || old != nil && old.life.Err() == nil {
		return nil
	}
	l := newLink(t.life, address, referrer)
	t.links[address] = l
	t.problems.notePending(address)
	return l
}

// onBeacon handles a beacon, the periodic status message of l's server, and starts or stops using
// that server accordingly. If it returns an error, the connection is closed.
func (t *tracker) onBeacon(l *link, conn *transport.Conn, beacon *wire.Beacon) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	cluster, unfit := beacon.GetCluster(), rsm.DecodeError(beacon.GetUnfit())
	if l.referrer != nil && !l.referrer.Same(cluster) {
		return errNotReferred
	}
	eligible := unfit == nil && t.active == nil && l.drainTimer == nil && l.current.Err() == nil
	if err := t.view.check(cluster); err != nil {
		if !eligible || !t.triedAll || !t.view.shouldMoveTo(cluster, time.Since(t.unservedSince)) {
			return err
		}
		t.leaveEpoch(cluster)
	}
	if unfit == nil && !cluster.Known() {
		return errNoIdentity
	}
	if l.beacon.GetVersion() != beacon.GetVersion() || len(beacon.GetServers()) > 0 {
		l.servers = beacon.GetServers()
	}
	l.conn, l.beacon, l.clients = conn, beacon, max(l.clients, beacon.GetFollowers())
	if ago := time.Duration(beacon.GetAnsweredAgo()); ago > 0 {
		l.answered = time.Now().Add(-ago)
	}

	switch {
	case unfit != nil && l.retired != nil:
		l.retired.stop(unfit)
	case unfit != nil:
		t.deactivate(l, unfit)
		t.problems.note(l.address, unfit)
	case eligible:
		t.activate(l)
	case beacon.GetMove() && l.retired == nil:
		rsm.Poke(t.askedToMove)
	}
	if t.view.learn(cluster, beacon.GetVersion(), l.servers) {
		rsm.Poke(t.unsaved)
	}
	t.changed.Notify()
	return nil
}

// leaveEpoch ends the client's sessions, because their leases are not valid in the epoch that the
// client is about to move to.
func (t *tracker) leaveEpoch(next *wire.Cluster) {
	t.config.Logger.Warn("following another epoch", "cluster", next.GetName(), "cluster_id", clusterID(next), "epoch", next.GetEpoch().GetNumber())
	if !t.served {
		return // The old epoch was only loaded from Config.Dir, so it has no sessions.
	}
	if t.view.foreign(next) {
		t.clusterChanges.Add(1)
	}
	t.endEpoch(ErrNewEpoch)
	t.epoch, t.endEpoch = context.WithCancelCause(t.life)
}

// clusterChangedSince returns an error if the client has moved to a different cluster since
// t.clusterChanges had the given value. A call must not continue there, because lease IDs and revisions
// would mean something else.
func (t *tracker) clusterChangedSince(changes int64) error {
	if t.clusterChanges.Load() != changes {
		return rsm.Errorf(ErrNewEpoch, "the client has moved to a new cluster since the call began")
	}
	return nil
}

func (t *tracker) activate(l *link) {
	next := &activeConn{route: route{link: l, conn: l.conn}, began: time.Now()}
	next.usable, next.abortCalls = context.WithCancelCause(l.life)
	next.open, next.stopNewCalls = context.WithCancelCause(next.usable)
	t.active, t.served = next, true
	t.view.adopt(l.beacon)
	rsm.Poke(t.unsaved)
	t.endSearch()
	t.problems.clearPending(l.address)
	for _, other := range t.links {
		if other != l && other.drainTimer == nil {
			other.end(errNotNeeded)
		}
	}
	t.config.Logger.Debug("following a server", "address", l.address)
}

// deactivate stops using l and starts a search, if l is the active connection.
func (t *tracker) deactivate(l *link, cause error) {
	old := t.active
	if old == nil || old.link != l || t.life.Err() != nil {
		return
	}
	t.active, t.prevClients = nil, l.clients
	old.stop(cause)
	if time.Since(old.began) >= forgetFailuresAfter {
		t.failed = nil
	}
	t.failed = append(t.failed[max(0, len(t.failed)-maxFailed+1):], l.address)
	t.problems.Clear()
	t.problems.note(l.address, cause)
	t.config.Logger.Info("leaving a server", "address", l.address, "reason", cause.Error())
	t.startSearch(l.beacon, cause)
}

// abandon stops using a server that failed a call, even if that server still reports that it can
// serve.
func (t *tracker) abandon(r route, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.open.Err() != nil {
		return
	}
	t.deactivate(r.link, cause)
	if r.link.drainTimer == nil {
		r.link.end(cause)
	}
}

// route waits for a server that can serve. A stale query also accepts any server that has a copy
// of the state, once the search has tried every candidate.
func (t *tracker) route(ctx context.Context, stale bool) (route, error) {
	for {
		changed := t.changed.Changed()
		if err := t.callErr(ctx); err != nil {
			return route{}, err
		}
		if r, ok := t.pick(stale); ok {
			return r, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-t.life.Done():
		}
	}
}

func (t *tracker) pick(stale bool) (route, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active != nil {
		r := t.active.route
		r.now, r.commandTimeout = rsm.Time(r.link.beacon.GetTime()), t.policy.commandTimeout(r.link.beacon)
		return r, r.open.Err() == nil
	}
	if !stale || !t.triedAll {
		return route{}, false
	}
	var best *link
	for _, l := range t.links {
		if l.beacon.GetHasState() && l.life.Err() == nil && l.drainTimer == nil && (best == nil || fresher(l.beacon, best.beacon)) {
			best = l
		}
	}
	if best == nil {
		return route{}, false
	}
	return route{link: best, conn: best.conn, open: best.life, usable: best.life}, true
}

// fresher reports whether the server that sent a seems to have applied more than the one that sent
// b.
func fresher(a, b *wire.Beacon) bool {
	return cmp.Or(cmp.Compare(a.GetVersion(), b.GetVersion()), cmp.Compare(a.GetTime(), b.GetTime())) > 0
}

// callErr returns the error for a call if the client has stopped or ctx has ended, and otherwise
// nil.
func (t *tracker) callErr(ctx context.Context) error {
	if t.life.Err() != nil {
		return context.Cause(t.life)
	}
	if ctx.Err() == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.active == nil:
		return t.problems.mark(fmt.Errorf("%w, and no server can serve: %v", ended(ctx), &t.problems))
	case len(t.problems.list()) == 0:
		return fmt.Errorf("%w while waiting on %s", ended(ctx), t.active.link.address)
	}
	return fmt.Errorf("%w while waiting on %s, after passing over %v", ended(ctx), t.active.link.address, &t.problems)
}

// ended returns the cause of ctx's end, as an error that also matches ctx.Err under [errors.Is].
func ended(ctx context.Context) error { return rsm.Mark(context.Cause(ctx), ctx.Err()) }
