package fsm

import "time"

// probeTimeout bounds a survey or a single probe. It includes DNS look-ups, so it has a
// minimum that does not depend on the election timeout.
func (e *Enrollment) probeTimeout() time.Duration { return max(e.config.ElectionTimeout, time.Second) }

// holdTime is how long a member waits for the roster to change before it gives a joining node the
// same answer as last time, as in a long poll. It is also the timeout of a read barrier.
func (e *Enrollment) holdTime() time.Duration { return 2 * e.config.ElectionTimeout }

// claimTimeout bounds a member's work on one node's request to join. That work is a read barrier, a
// wait for the roster to change, a probe of the node's address, and a probe of any member that
// already has its name.
func (e *Enrollment) claimTimeout() time.Duration { return 2*e.holdTime() + 2*e.probeTimeout() }

// joinTimeout and rosterTimeout bound a call to another node, including the time to connect.
func (e *Enrollment) joinTimeout() time.Duration   { return e.claimTimeout() + e.probeTimeout() }
func (e *Enrollment) rosterTimeout() time.Duration { return e.holdTime() + e.probeTimeout() }

// retryPause is the time between attempts when nothing has changed.
func (e *Enrollment) retryPause() time.Duration { return e.config.ElectionTimeout / 4 }

// epochPatience is the number of election timeouts for which an old epoch must have been out of
// action, with no leader or no member answering, before a newer epoch may replace it.
const epochPatience = 10

// electionPatience is the number of election timeouts that the members of an old epoch get to
// elect a leader, before a new epoch begins while they are running.
const electionPatience = 3

// listenLeft returns how much longer a node that has just started must wait for incoming
// connections, before it may assume that no running cluster has a member at its address. The whole
// wait is the longest that a running member goes without dialling a peer that is down: its pause
// between attempts, plus an attempt whose first packets are lost.
func (e *Enrollment) listenLeft() time.Duration {
	if !e.config.FixedAddress {
		return 0
	}
	total := e.config.ElectionTimeout/2 + min(3*e.config.ElectionTimeout, 1500*time.Millisecond)
	return max(0, total-e.now.Sub(e.started))
}
