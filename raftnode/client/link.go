package client

import (
	"context"
	"errors"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

var (
	errSilent     = errors.New("it has stopped answering")
	errNotNeeded  = errors.New("another server was chosen")
	errNoIdentity = errors.New("it does not say which cluster it belongs to")
)

// link is one connection to one server, and the server's latest word on it.
type link struct {
	address string
	// life ends with the connection, and its cause says why.
	life context.Context //nolint:containedctx // It is the link's lifetime, not a call's.
	end  context.CancelCauseFunc

	// The tracker's mutex guards what follows.

	conn   *transport.Conn
	beacon *wire.Beacon // Nil until the first, as conn is.
	// servers is the roster of the beacon's version, which an earlier beacon
	// may have carried.
	servers []*wire.Server
	// answered is when the server last saw a command through, if it has said.
	answered time.Time
	// crowd is the most followers that the server has told of. Its latest count
	// says too little: those that it sends away crowd the other servers.
	crowd uint32
	// unanswered is the wait for a command that was given longer and then failed. Its
	// retry carries that on, or a server that had hung would get its patience afresh.
	unanswered wait
	// parting is set once the link only waits for its last calls, and ends it.
	parting *time.Timer
}

// listen dials, and passes on each beacon until the server fails, falls silent
// or is refused by heard, or the link is ended. It returns the cause.
func (l *link) listen(network transport.Network, m manners, heard func(*transport.Conn, *wire.Beacon) error) error {
	watchdog := time.AfterFunc(answerTimeout, func() { l.end(errNoAnswer) })
	defer func() { watchdog.Stop() }()

	conn, err := network.Connect(l.life, l.address)
	if err != nil {
		l.end(err)
		return context.Cause(l.life)
	}
	defer conn.Close()
	watchdog.Reset(m.firstWordTimeout())
	for beacon, err := range conn.Follow(l.life, &wire.FollowRequest{MaxInterval: int64(m.maxInterval())}) {
		if err == nil {
			err = heard(conn, beacon)
		}
		if err != nil {
			l.end(err)
			break
		}
		watchdog.Stop()
		watchdog = time.AfterFunc(3*m.interval(beacon), func() { l.end(errSilent) })
	}
	return context.Cause(l.life)
}

// electionTimeout returns the server's, within bounds that keep a wrong figure
// from making the client restless or deaf.
func electionTimeout(beacon *wire.Beacon) time.Duration {
	return min(max(time.Duration(beacon.GetElectionTimeout()), 100*time.Millisecond), time.Minute)
}

// route is a link as one call may use it.
type route struct {
	link *link
	conn *transport.Conn
	// now is the cluster time of the link's latest beacon.
	now rsm.Time
	// patience is how long the server may sit on a command that should be quick.
	patience time.Duration
	// open ends when the link takes no new calls, and usable when those under
	// way must be given up as well. They differ for a server that is draining.
	open, usable context.Context //nolint:containedctx // They are lifetimes that many calls share.
}
