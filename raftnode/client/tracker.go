package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

const (
	// slowSearch is longer than a failover takes, and so is worth a warning.
	slowSearch = 3 * time.Second
	maxShunned = 16
	// A tenure of forgiveAfter clears the servers that failed before it. Otherwise,
	// after a rolling restart, a whole crowd would prefer the same one.
	forgiveAfter = 10 * time.Second
)

// tracker keeps the client on a server that can serve.
//
// At any moment it has either a tenure, on one link, or a search. A search opens
// links to all the candidates in turn and keeps those that answer, fit or not,
// so that the first server to find a leader is heard at once. The first fit
// beacon starts a tenure and closes the other links; the end of a tenure starts
// a search.
//
// Every link and every search has a goroutine in work. They, and the callers'
// goroutines, change the state under mu, and never wait while they hold it.
type tracker struct {
	config  Config
	network transport.Network
	life    context.Context //nolint:containedctx // It is the client's lifetime, not a call's.
	stop    context.CancelCauseFunc
	work    sync.WaitGroup
	changed rsm.Signal
	faults  faults
	// learnt gets a token when there is something new to remember.
	learnt chan struct{}

	mu        sync.Mutex
	directory directory
	links     map[string]*link
	tenure    *tenure
	endSearch context.CancelFunc
	// surveyed says that the search has given every candidate a chance.
	surveyed bool
	// shunned holds the servers that failed a tenure, the latest last. They sit
	// out the first round of a search, and then get their turns in that order,
	// so that one which only claims to be fit cannot keep the client from the
	// others.
	shunned []string
	// crowd is that of the link that was last left, which will have come along.
	crowd uint32
	// unservedSince is when the search began.
	unservedSince time.Time
	// epoch is what the client's sessions run in. It ends when the client leaves
	// one epoch for another, and moves counts the times that it left its cluster.
	epoch    context.Context //nolint:containedctx // It is a lifetime that many sessions share.
	endEpoch context.CancelCauseFunc
	moves    int
	// served says that the client has had a tenure.
	served bool
	// memberID is an observer's UUID, to be remembered.
	memberID []byte
	renewal  renewal
}

// tenure is one spell of being served on a link. See [route] for its contexts.
type tenure struct {
	link         *link
	began        time.Time
	open, usable context.Context //nolint:containedctx // They are lifetimes that many calls share.
	seal, abort  context.CancelCauseFunc
}

func startTracker(ctx context.Context, config Config, memory *wire.ClientMemory) *tracker {
	t := &tracker{
		config:  config,
		network: transport.Network{Dial: config.Dial, LookupHost: config.LookupHost, TLS: config.TLS, Insecure: config.Insecure},
		directory: directory{
			name: config.Cluster, id: config.pinnedID(), followNew: config.FollowNewCluster, cluster: memory.GetCluster(),
			electionTimeout: time.Duration(memory.GetElectionTimeout()), servers: memory.GetServers(), version: memory.GetVersion(),
		},
		memberID: memory.GetId(),
		learnt:   make(chan struct{}, 1),
		links:    map[string]*link{},
	}
	t.life, t.stop = context.WithCancelCause(ctx)
	t.work.Go(func() { transport.WatchTLS(t.life, config.TLS, config.Logger) })
	t.epoch, t.endEpoch = context.WithCancelCause(t.life)
	if config.Dir != "" {
		t.work.Go(func() { t.remember(memory) })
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
	// Under the mutex, so that no caller starts a search behind Wait's back.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop(cause)
}

// candidates returns where to look for a server: the seeds, and then the others.
func (t *tracker) candidates() (seeds, servers []string) {
	if seeds = t.config.manners().order(t.config.Seeds); t.config.SeedsOnly {
		return seeds, nil
	}
	d := t.known()
	return seeds, slices.Concat(shuffled(d.servers), d.spares)
}

// known returns the directory as it is now.
func (t *tracker) known() directory {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.directory
}

// renewed notes an observer's renewal, which sets its turn to leave a crowded server.
func (t *tracker) renewed(r renewal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewal = r
}

// startSearch takes the last beacon of the server that was left, and why it was.
func (t *tracker) startSearch(last *wire.Beacon, cause error) {
	delay := t.config.manners().delay(last, cause, t.renewal.slack(time.Now()))
	headStart := t.config.manners().headStart(t.crowd, delay)
	ctx, cancel := context.WithCancel(t.life)
	t.endSearch, t.surveyed, t.unservedSince = cancel, false, time.Now()
	t.work.Go(func() {
		if delay == 0 || rsm.Sleep(ctx, delay) {
			t.search(ctx, headStart)
		}
	})
	t.work.Go(func() {
		select {
		case <-time.After(delay + slowSearch):
			t.config.Logger.Warn("still looking for a server", "tried", t.faults.String())
		case <-ctx.Done():
		}
	})
}

func (t *tracker) search(ctx context.Context, headStart time.Duration) {
	r := race{network: t.network, work: &t.work, headStart: headStart, faults: &t.faults, try: t.follow}
	for pace := (backoff{}); ; {
		seeds, servers := t.candidates()
		r.round(ctx, seeds, servers)
		t.mu.Lock()
		shunned := slices.Clone(t.shunned)
		if ctx.Err() == nil {
			t.surveyed = true
			t.changed.Notify()
		}
		t.mu.Unlock()
		if !pace.pause(ctx) {
			return
		}
		r.stagger(ctx, shunned, func(address string, giveWay func()) {
			t.mu.Lock()
			t.shunned = slices.DeleteFunc(t.shunned, func(other string) bool { return other == address && ctx.Err() == nil })
			t.mu.Unlock()
			t.follow(address, giveWay)
		})
	}
}

// follow holds a link to address for as long as it lasts, if one is wanted.
func (t *tracker) follow(address string, giveWay func()) {
	l := t.open(address)
	if l == nil {
		return
	}
	cause := l.listen(t.network, t.config.manners(), func(conn *transport.Conn, beacon *wire.Beacon) error {
		defer giveWay()
		return t.hear(l, conn, beacon)
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	if l.parting != nil {
		l.parting.Stop()
	}
	t.endTenure(l, cause)
	if t.links[address] != l {
		return
	}
	delete(t.links, address)
	if !errors.Is(cause, errNotNeeded) {
		t.faults.note(address, cause)
	}
}

func (t *tracker) open(address string) *link {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.links[address]; t.tenure != nil || slices.Contains(t.shunned, address) || old != nil && old.life.Err() == nil {
		return nil
	}
	l := &link{address: address}
	l.life, l.end = context.WithCancelCause(t.life)
	t.links[address] = l
	t.faults.presume(address)
	return l
}

// hear acts on a beacon. An error ends the link.
func (t *tracker) hear(l *link, conn *transport.Conn, beacon *wire.Beacon) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	cluster, unfit := beacon.GetCluster(), rsm.DecodeError(beacon.GetUnfit())
	eligible := unfit == nil && t.tenure == nil && l.parting == nil && l.life.Err() == nil
	if err := t.directory.vet(cluster); err != nil {
		if !eligible || !t.surveyed || !t.directory.givesWayTo(cluster, time.Since(t.unservedSince)) {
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
	l.conn, l.beacon, l.crowd = conn, beacon, max(l.crowd, beacon.GetFollowers())
	if ago := time.Duration(beacon.GetAnsweredAgo()); ago > 0 {
		l.answered = time.Now().Add(-ago)
	}

	switch {
	case unfit != nil:
		t.endTenure(l, unfit)
		t.faults.note(l.address, unfit)
	case eligible:
		t.startTenure(l)
	}
	if t.directory.learn(cluster, beacon.GetVersion(), l.servers) {
		rsm.Poke(t.learnt)
	}
	t.changed.Notify()
	return nil
}

// leaveEpoch ends the client's sessions, since it is about to follow next, where
// their leases mean nothing.
func (t *tracker) leaveEpoch(next *wire.Cluster) {
	t.config.Logger.Warn("following another epoch", "cluster", next.GetName(), "cluster_id", clusterID(next), "epoch", next.GetEpoch().GetNumber())
	if !t.served {
		return // The old one was only remembered.
	}
	if t.directory.foreign(next) {
		t.moves++
	}
	t.endEpoch(ErrNewEpoch)
	t.epoch, t.endEpoch = context.WithCancelCause(t.life)
}

// stayed returns a check that fails once the client has left its present cluster,
// since a lease's ID or a revision means something else in another.
func (t *tracker) stayed() func() error {
	moves := func() int {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.moves
	}
	before := moves()
	return func() error {
		if moves() != before {
			return rsm.Errorf(ErrNewEpoch, "the client has moved to a new cluster since the call began")
		}
		return nil
	}
}

func (t *tracker) startTenure(l *link) {
	next := &tenure{link: l, began: time.Now()}
	next.usable, next.abort = context.WithCancelCause(l.life)
	next.open, next.seal = context.WithCancelCause(next.usable)
	t.tenure, t.served = next, true
	t.directory.settle(l.beacon)
	rsm.Poke(t.learnt)
	t.endSearch()
	t.faults.acquit(l.address)
	for _, other := range t.links {
		if other != l && other.parting == nil {
			other.end(errNotNeeded)
		}
	}
	t.config.Logger.Debug("following a server", "address", l.address)
}

// endTenure starts a search if l is the link that serves. The calls on it end at
// once, unless the server is shutting down and so will finish them.
func (t *tracker) endTenure(l *link, cause error) {
	old := t.tenure
	if old == nil || old.link != l || t.life.Err() != nil {
		return
	}
	t.tenure, t.crowd = nil, l.crowd
	old.seal(cause)
	if errors.Is(cause, rsm.ErrClosed) && l.life.Err() == nil {
		// Handing over the leadership may itself take an election timeout.
		l.parting = time.AfterFunc(2*electionTimeout(l.beacon), func() { l.end(cause) })
	} else {
		old.abort(cause)
	}
	if time.Since(old.began) >= forgiveAfter {
		t.shunned = nil
	}
	t.shunned = append(t.shunned[max(0, len(t.shunned)-maxShunned+1):], l.address)
	t.faults.clear()
	t.faults.note(l.address, cause)
	t.config.Logger.Info("leaving a server", "address", l.address, "reason", cause.Error())
	t.startSearch(l.beacon, cause)
}

// abandon leaves a server that failed a call, whatever its beacons say.
func (t *tracker) abandon(r route, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.open.Err() != nil {
		return
	}
	t.endTenure(r.link, cause)
	if r.link.parting == nil {
		r.link.end(cause)
	}
}

// route waits for a server that is fit. For a stale query it settles for one
// that has state, once every candidate has had its chance to be fit.
func (t *tracker) route(ctx context.Context, stale bool) (route, error) {
	for {
		changed := t.changed.Changed()
		if err := t.over(ctx); err != nil {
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
	if s := t.tenure; s != nil {
		beacon := s.link.beacon
		return route{s.link, s.link.conn, rsm.Time(beacon.GetTime()), t.config.manners().patience(beacon), s.open, s.usable}, s.open.Err() == nil
	}
	if !stale || !t.surveyed {
		return route{}, false
	}
	var best *link
	for _, l := range t.links {
		if l.beacon.GetHasState() && l.life.Err() == nil && l.parting == nil && (best == nil || fresher(l.beacon, best.beacon)) {
			best = l
		}
	}
	if best == nil {
		return route{}, false
	}
	return route{link: best, conn: best.conn, open: best.life, usable: best.life}, true
}

// fresher reports whether the server that sent a seems to have applied more than
// the one that sent b.
func fresher(a, b *wire.Beacon) bool {
	if a.GetVersion() != b.GetVersion() {
		return a.GetVersion() > b.GetVersion()
	}
	return a.GetTime() > b.GetTime()
}

// over returns why a call must end, if the client or its context has.
func (t *tracker) over(ctx context.Context) error {
	if t.life.Err() != nil {
		return context.Cause(t.life)
	}
	if ctx.Err() == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.tenure == nil:
		return fmt.Errorf("%w, and no server can serve: %v", ended(ctx), &t.faults)
	case t.faults.empty():
		return fmt.Errorf("%w while waiting on %s", ended(ctx), t.tenure.link.address)
	}
	return fmt.Errorf("%w while waiting on %s, after passing over %v", ended(ctx), t.tenure.link.address, &t.faults)
}

// ended returns the cause of ctx's end, matching ctx.Err as well.
func ended(ctx context.Context) error { return rsm.Mark(context.Cause(ctx), ctx.Err()) }
