package sim

import "time"

// instant is true time, since the start of a run. No node can read it.
type instant = time.Duration

// maxDrift is how much faster than true time a clock may run, in millionths.
const maxDrift, million = 10_000, 1_000_000

// clock is a host's or a caller's own clock. It uses only integers, because floating point can
// round differently from one processor to another.
type clock struct {
	origin time.Time
	drift  int64
}

func (w *world) newClock(d dice) clock {
	c := clock{origin: time.Unix(1_800_000_000, 0).UTC().Add(d.upTo(time.Hour))}
	if drift := pick(d, 0, maxDrift, d.Int64N(maxDrift)); w.settings.Drift {
		c.drift = drift
	}
	return c
}

func (c clock) read(at instant) time.Time { return c.origin.Add(fasterBy(at, c.drift)) }

// reaches returns the first instant at which the clock shows t or later.
func (c clock) reaches(t time.Time) instant {
	return instant((int64(t.Sub(c.origin))*million + million + c.drift - 1) / (million + c.drift))
}

// fasterBy returns what a clock with the given drift measures for d.
func fasterBy(d time.Duration, drift int64) time.Duration {
	return d + time.Duration(int64(d)*drift/million)
}
