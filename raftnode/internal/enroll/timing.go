package enroll

import "time"

// probeTimeout bounds a survey or a probe. A name must resolve within it too, so
// it does not shrink with a very short election timeout.
func (e *Enroller) probeTimeout() time.Duration { return max(e.ElectionTimeout, time.Second) }

// holdTime is how long a member holds a claim on which it has nothing new to say.
func (e *Enroller) holdTime() time.Duration { return 2 * e.ElectionTimeout }

// judgeTimeout bounds a member's work on one claim: catching up, holding it,
// dialling back, and probing the holder of the name.
func (e *Enroller) judgeTimeout() time.Duration { return 2*e.holdTime() + 2*e.probeTimeout() }

// retryPause is the time between tries that nothing has prompted.
func (e *Enroller) retryPause() time.Duration { return e.ElectionTimeout / 4 }

// listenTime is the longest that a running member goes without dialling a peer that is
// down: its pause between attempts, and an attempt whose first packets are lost.
func (e *Enroller) listenTime() time.Duration {
	return e.ElectionTimeout/2 + min(3*e.ElectionTimeout, 1500*time.Millisecond)
}
