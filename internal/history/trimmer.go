package history

import (
	"cmp"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The trimmer rests between two steps for as long as the last took, within these bounds.
const (
	minRest = time.Millisecond
	maxRest = 20 * time.Millisecond
)

// Trimmer is the leader's task that proposes the steps of trimming, one at a time.
type Trimmer struct {
	state   func() (*wire.KVTrimming, *wire.KVHead)
	command func(now int64) []byte
	busy    bool
	// sendAt is when the step in flight is proposed, or else when the next may be.
	sendAt time.Time
	// inherited is the latest revision when the term began, which is marked at once. So history ages
	// however short the terms are.
	inherited uint64
	// unmarkedAt is when the trimmer first saw a revision that is later than every mark, or zero.
	unmarkedAt int64
}

// NewTrimmer returns the trimmer for one term. State returns the service's records as of the last commit,
// and command the service's command that passes now to [Log.Trim].
func NewTrimmer(state func() (*wire.KVTrimming, *wire.KVHead), command func(now int64) []byte) *Trimmer {
	_, head := state()
	return &Trimmer{state: state, command: command, inherited: head.GetRevision()}
}

// Step implements [rsm.Task]. It runs after every commit, and takes constant time.
func (r *Trimmer) Step(now rsm.Moment, event rsm.TaskEvent) (effects rsm.TaskEffects, _ error) {
	if done, ok := event.(rsm.RequestDone); ok {
		rest := min(max(now.Time.Sub(r.sendAt), minRest), maxRest)
		if done.Err != nil { // The term is most likely ending.
			rest = maxRest
		}
		r.busy, r.sendAt = false, now.Time.Add(rest)
	}
	t, head := r.state()
	millis := now.Time.UnixMilli()
	if r.busy || !head.GetHasHistory() {
		return effects, nil
	}
	switch due := r.due(t, head, millis); {
	case due == 0: // Nothing is needed until the next write.
	case due > millis:
		effects.WakeAt = time.UnixMilli(due)
	default:
		r.busy = true
		outpaced := head.GetBytes() > maxBytes(t)+maxBytes(t)/16 // If so, there is no rest.
		if r.sendAt.Before(now.Time) || outpaced {
			r.sendAt = now.Time
		}
		effects.Request = &rsm.TaskRequest{Command: r.command(millis), NotBefore: r.sendAt}
	}
	return effects, nil
}

// due returns when a step is next needed, or zero. Times are in Unix milliseconds.
func (r *Trimmer) due(t *wire.KVTrimming, head *wire.KVHead, now int64) (due int64) {
	interval, last := ageMillis(t)/marksPerAge, lastMark(t)
	unerased := t.GetErasedThrough() < head.GetFloor() && head.GetBytes()+t.GetUnerasedBytes() > 0
	clockWentBack := last.GetTime() > now+interval
	if unerased || head.GetBytes() > maxBytes(t) || clockWentBack {
		return now
	}
	// Otherwise a step is needed to add the next mark, or when the oldest mark reaches the age.
	switch {
	case !hasUnmarked(t, head):
		r.unmarkedAt = 0
	case last != nil:
		due = last.GetTime() + interval
	case r.inherited > head.GetFloor()+spared(head):
		due = now
	default:
		r.unmarkedAt = cmp.Or(r.unmarkedAt, now)
		due = r.unmarkedAt + interval
	}
	if last != nil {
		aged := t.GetMarks()[0].GetTime() + ageMillis(t)
		due = min(cmp.Or(due, aged), aged)
	}
	return due
}
