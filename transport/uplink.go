package transport

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// MinFlow is more than a connection receives between two beacons unless it carries answers.
const MinFlow = 16 << 10

// uplink notices that a server's beacons arrive, and the client's bytes do not.
type uplink struct {
	// received is the server's count of bytes in its last beacon.
	received uint64
	// written is the client's count when the server was last known to have had all of them.
	written uint64
	// suspect is when a beacon first showed that bytes were sent and none arrived, or zero.
	suspect time.Time
}

// stalled takes in the two counts, and reports whether none of the bytes sent has arrived for the
// given time. A server of protocol 1 counts nothing, and is never suspected.
func (u *uplink) stalled(now time.Time, received, written uint64, limit time.Duration) bool {
	switch {
	case received != u.received || received == 0 || written == received || written == u.written:
		u.received, u.suspect = received, time.Time{}
	case u.suspect.IsZero():
		u.suspect = now
	}
	return !u.suspect.IsZero() && now.Sub(u.suspect) >= limit
}

// checkUplink returns an error if the client's bytes do not reach the server that sent a beacon. It
// makes sure with a call, because a proxy may change the counts, and a beacon that waited behind data
// is out of date.
func (c *Conn) checkUplink(ctx context.Context, u *uplink, beacon *wire.Beacon) error {
	limit := max(time.Duration(beacon.GetElectionTimeout()), 100*time.Millisecond)
	if !u.stalled(time.Now(), beacon.GetReceived(), c.meter.written.Load(), limit) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	read := c.meter.read.Load()
	if _, err := c.Status(ctx, ""); err != nil && pastDeadline(ctx) && c.meter.read.Load()-read < MinFlow {
		return rsm.Errorf(rsm.ErrInterrupted, "connection to %s: its beacons arrive, but it gets nothing that is sent to it", c.address)
	}
	u.written, u.suspect = c.meter.written.Load(), time.Time{}
	return nil
}
