package fsm

import "time"

// probeTimeout bounds a survey or a single probe. It includes DNS look-ups, so it has a
// minimum that does not depend on the election timeout.
func (e *Enrollment) probeTimeout() time.Duration { return max(e.config.ElectionTimeout, time.Second) }

// holdTime is how long a member delays its answer to a claim, if the answer would be the same
// as last time. It also bounds a barrier.
func (e *Enrollment) holdTime() time.Duration { return 2 * e.config.ElectionTimeout }

// claimTimeout bounds a member's work on one claim: the barrier, the hold, dialling the
// claimant back, and probing the current holder of its name.
func (e *Enrollment) claimTimeout() time.Duration { return 2*e.holdTime() + 2*e.probeTimeout() }

// joinTimeout and rosterTimeout bound a call to another node, including the time to connect.
func (e *Enrollment) joinTimeout() time.Duration   { return e.claimTimeout() + e.probeTimeout() }
func (e *Enrollment) rosterTimeout() time.Duration { return e.holdTime() + e.probeTimeout() }

// retryPause is the time between attempts when nothing has changed.
func (e *Enrollment) retryPause() time.Duration { return e.config.ElectionTimeout / 4 }

// epochPatience is the number of election timeouts for which an epoch must be seen not to work
// before a newer one may replace it.
const epochPatience = 10

// electionPatience is the number of election timeouts that the members of an old epoch get to
// elect a leader, before a new epoch begins while they are running.
const electionPatience = 3

// listenLeft returns how much longer the node must wait for former peers to dial it, before it
// may assume that it has none. The total is the longest that a running member goes without
// dialling a peer that is down: its pause between attempts, plus an attempt whose first packets are lost.
func (e *Enrollment) listenLeft() time.Duration {
	if !e.config.FixedAddress {
		return 0
	}
	total := e.config.ElectionTimeout/2 + min(3*e.config.ElectionTimeout, 1500*time.Millisecond)
	return max(0, total-e.now.Sub(e.started))
}
