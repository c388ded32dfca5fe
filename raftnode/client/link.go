package client

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

var (
	errSilent      = errors.New("it has stopped answering")
	errNotNeeded   = errors.New("another server was chosen")
	errMoved       = rsm.Errorf(rsm.ErrInterrupted, "the observer has moved to a server with fewer observers")
	errNotReferred = errors.New("it is not in the cluster of the seed that lists it")
	errNoIdentity  = errors.New("it does not say which cluster it belongs to")
)

// link is one connection to one server, and the latest beacon from it. A beacon is the server's
// periodic report of whether it can serve, and of where the other servers are.
type link struct {
	address string
	// referrer is set if the client has the address only from a seed that cannot serve. It is that seed's
	// cluster and epoch, which this server must be in.
	referrer *wire.Cluster
	// life ends with the connection, and its cause says why.
	life context.Context //nolint:containedctx // It is the link's lifetime, not a call's.
	end  context.CancelCauseFunc
	// current ends with life, or earlier if the observer moves to a server with fewer observers.
	current   context.Context //nolint:containedctx // It is a part of the link's lifetime.
	markMoved context.CancelCauseFunc
	keys      keySource

	// The tracker's mutex protects the fields below.

	conn   *transport.Conn
	beacon *wire.Beacon // Both beacon and conn are nil until the first beacon arrives.
	// servers lists the cluster's servers, as of the roster version in the latest beacon. It is
	// kept here because a beacon carries the list only when the list has changed.
	servers []*wire.Server
	// answered is when the server last completed any client's command, if it has reported that.
	answered time.Time
	// clients is the highest number of clients that the server has reported. It estimates how many
	// will reconnect elsewhere. The latest number would be too low during a shutdown, since it
	// omits the clients that have already moved to the other servers.
	clients uint32
	// unanswered holds the timing of the last urgent command, such as a lease renewal, if its
	// timeout was extended and it then failed. A retry on this link continues with that timing.
	// Otherwise each retry would give a hung server a whole new timeout.
	unanswered wait
	// drainTimer ends the link when it fires. It is set once the server is shutting down, to give
	// the calls in flight time to finish.
	drainTimer *time.Timer
	// users counts the calls and watches in progress on the link.
	users int
	// retired is set once the observer has moved to a server with fewer observers. It is the route of
	// the link's remaining users, and the link ends with the last of them.
	retired *activeConn
}

func newLink(ctx context.Context, address string, referrer *wire.Cluster) *link {
	l := &link{address: address, referrer: referrer}
	_, _ = rand.Read(l.keys.prefix[:]) // It cannot fail.
	l.life, l.end = context.WithCancelCause(ctx)
	l.current, l.markMoved = context.WithCancelCause(l.life)
	return l
}

// listen dials, and passes each beacon to onBeacon. It returns when the connection fails, the
// beacons stop, onBeacon returns an error or the link is ended.
func (l *link) listen(network transport.Network, config *Config, p reconnectPolicy, onBeacon func(*transport.Conn, *wire.Beacon) error) {
	watchdog := time.AfterFunc(answerTimeout, func() { l.end(errNoAnswer) })
	stop := func() { watchdog.Stop() }
	defer func() { stop() }()

	if err := descriptors.CheckDial(); err != nil {
		l.end(err)
		return
	}
	conn, err := network.Connect(l.life, l.address)
	if err != nil {
		l.end(err)
		return
	}
	defer conn.Close()
	watchdog.Reset(p.firstBeaconTimeout())
	follow := func(ctx context.Context, request *wire.FollowRequest) error {
		request.MaxInterval, request.Caller, request.Observer = int64(p.maxInterval()), config.Caller, strings.TrimSpace(config.Name)
		for beacon, err := range conn.Follow(ctx, request) {
			if err == nil {
				err = onBeacon(conn, beacon)
			}
			if err != nil {
				return err
			}
			stop()
			stop = l.expectBeacon(conn, 3*p.interval(beacon))
		}
		return nil
	}
	err = follow(l.current, &wire.FollowRequest{Movable: p.movable})
	if errors.Is(err, errMoved) && l.life.Err() == nil {
		// The link's remaining users still depend on beacons to notice that the server has failed.
		err = follow(l.life, &wire.FollowRequest{Moved: true})
	}
	l.end(err)
}

// expectBeacon ends the link unless stop is called within timeout. It waits for longer while answers
// keep arriving, since the beacon may be queued behind them.
func (l *link) expectBeacon(conn *transport.Conn, timeout time.Duration) (stop func()) {
	var (
		mu       sync.Mutex
		timer    *time.Timer
		stopped  bool
		received = conn.Received()
	)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(timeout, func() {
		mu.Lock()
		defer mu.Unlock()
		switch now := conn.Received(); {
		case stopped:
		case now-received < transport.MinFlow:
			l.end(errSilent)
		default:
			received = now
			timer.Reset(timeout)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		timer.Stop()
	}
}

// electionTimeout returns the server's election timeout. It is clamped, so that a wrong value
// cannot make the client reconnect constantly or miss a dead server.
func electionTimeout(beacon *wire.Beacon) time.Duration {
	return min(max(time.Duration(beacon.GetElectionTimeout()), 100*time.Millisecond), time.Minute)
}

// route is the server connection that was chosen for one call, with the timeouts and contexts that
// apply to the call.
type route struct {
	link *link
	conn *transport.Conn
	// now is the cluster clock's time, as the server last reported it.
	now rsm.Time
	// commandTimeout is how long the server may take to answer an urgent command, such as a lease
	// renewal, before the client moves to another server.
	commandTimeout time.Duration
	// open ends when the link accepts no new calls, and usable ends when the calls in flight must
	// be given up too. The two differ while a server shuts down gracefully.
	open, usable context.Context //nolint:containedctx // They are lifetimes that many calls share.
}
