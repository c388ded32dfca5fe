package sim

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/quorate/quorate/internal/lockfsm"
	"github.com/quorate/quorate/internal/sessionfsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

const (
	oneHolder  = "one holder of a lock"
	lockPrefix = "quorate/lock/m/"
)

// session drives the state machine of package sessionfsm, as lease.Session does.
type session struct {
	c       *caller
	id      lease.ID
	machine *sessionfsm.Session
	wakeAt  time.Time
	// period counts the times that the session has stopped being live.
	period int
	lost   error
	// cutOff keeps its renewals from being sent.
	cutOff bool
}

func (s *session) step(event sessionfsm.Event) {
	c := s.c
	effects := s.machine.Step(c.now(), event)
	if s.lost = cmp.Or(s.lost, effects.Lost); effects.Expired || effects.Lost != nil {
		s.period++
	}
	if s.lost == nil {
		c.w.model.promised(s.id, c.clock.reaches(s.machine.Deadline()))
	}
	if effects.RenewWithin > 0 && !s.cutOff && !c.w.ending {
		c.fork(func(c *caller) {
			c.Do, c.For = "renew", effects.RenewWithin
			_, err := c.renew(s.id)
			s.step(sessionfsm.RenewalDone{Err: err})
		})
	}
	if at := effects.WakeAt; !at.IsZero() && !at.Equal(s.wakeAt) {
		s.wakeAt = at
		c.w.after(nil, c.clock.reaches(at)-c.w.now, func() { s.step(sessionfsm.Tick{}) })
	}
}

// liveSince reports whether the session has been live ever since it was in the given period, by its own clock.
func (s *session) liveSince(period int) bool {
	s.step(sessionfsm.Tick{})
	return s.machine.State() == sessionfsm.Live && s.period == period
}

// contender drives the state machine of package lockfsm, as package lock does.
type contender struct {
	*caller
	session *session
	machine *lockfsm.Contender
	fence   kv.Fence
	// period is the session's as of the last AwaitLive.
	period int
	// holding is set from the grant until the state machine or the caller ends the hold.
	holding bool
}

// lockChecker has everyone who has been granted the lock.
type lockChecker struct{ holders []*contender }

// granted checks that no earlier holder still believes, by its own clock, that it has the lock.
func (l *lockChecker) granted(c *contender) {
	if !c.session.liveSince(c.period) {
		c.w.violate(oneHolder, "%s is granted the lock, and its session has lapsed since it read the queue", c.name)
	}
	for _, earlier := range l.holders {
		if earlier.holding && earlier.session.liveSince(earlier.period) {
			c.w.violate(oneHolder, "%s is granted the lock, which %s holds on a live session", c.name, earlier.name)
		}
		if earlier.fence.Token >= c.fence.Token {
			c.w.violate(oneHolder, "%s is granted the lock with token %d, after token %d", c.name, c.fence.Token, earlier.fence.Token)
		}
		c.w.count(lockPassedOn)
	}
	l.holders = append(l.holders, c)
}

// contend starts two callers that each take one turn at the lock.
func (c *caller) contend() {
	c.fork((*caller).takeTurn)
	c.sleep(c.upTo(pick(c.dice, 5*ms, c.ttl())))
	if !c.w.ending {
		c.takeTurn()
	}
}

func (c *caller) takeTurn() {
	held, err := c.grant()
	if err != nil {
		return
	}
	s := &session{c: c, id: held.ID, machine: sessionfsm.New(held.TTL, held.Deadline)}
	s.step(sessionfsm.Tick{})
	defer func() { s.cutOff = true }()

	l := &contender{caller: c, session: s, fence: kv.Fence{Key: lockPrefix + strconv.Itoa(int(held.ID)) + "."}}
	c.watchUntil = c.w.now + c.upTo(3*timeout)
	var next lockfsm.Effects
	for l.machine, next = lockfsm.New(l.fence.Key, !c.oneIn(5)); next.Op != lockfsm.Exit && !c.w.ending; {
		switch next, err = l.call(next); {
		case err == nil:
		case s.lost != nil:
			next = l.step(lockfsm.SessionLost{Err: s.lost})
		case errors.Is(err, errWithdrawn):
			if s.cutOff { // It never unlocks, and holds the lock until its deadline.
				return
			}
			l.holding = false
			next = l.step(lockfsm.Withdrawn{})
		default:
			next = l.step(lockfsm.Failed{Err: err, SessionDeadline: s.machine.Deadline()})
		}
	}
}

var errWithdrawn = errors.New("the caller has unlocked, or has stopped waiting")

// call makes the call that the state machine asks for. The caller withdraws at watchUntil.
func (l *contender) call(e lockfsm.Effects) (next lockfsm.Effects, err error) {
	if !e.At.IsZero() {
		l.sleep(l.clock.reaches(e.At) - l.w.now)
	}
	var result lockfsm.Event = lockfsm.Succeeded{}
	switch e.Op {
	case lockfsm.AwaitLive:
		for l.watching() && l.session.lost == nil && !l.session.liveSince(l.session.period) {
			l.sleep(20 * ms)
		}
		l.period = l.session.period
	case lockfsm.Put:
		l.fence.Token, err = l.keys().Put(l.ctx, l.fence.Key, nil, kv.WithLease(l.session.id), kv.WithIdempotencyKey(l.fence.Key))
		result = lockfsm.Enqueued{Revision: l.fence.Token}
	case lockfsm.List:
		result, err = l.listQueue()
	case lockfsm.Watch:
		if next, err = l.watchKey(e); next.Op != lockfsm.Continue {
			return next, nil
		}
	case lockfsm.AwaitUnlock:
		l.sleep(l.watchUntil - l.w.now)
	case lockfsm.Delete:
		_, err = l.keys().Delete(l.ctx, l.fence.Key)
	default:
	}
	if e.Op.Cancelable() && !l.watching() {
		err = errWithdrawn
	}
	if err = cmp.Or(err, l.session.lost); err != nil {
		return next, err
	}
	return l.step(result), nil
}

func (l *contender) listQueue() (listed lockfsm.Listed, err error) {
	for page, err := range l.keys().Pages(l.ctx, lockPrefix) {
		if err != nil {
			return listed, err
		}
		listed.AsOf = page.Revision
		for _, e := range page.Entries {
			listed.Entries = append(listed.Entries, lockfsm.Entry{Key: e.Key, Revision: e.Revision})
		}
	}
	return listed, nil
}

// watchKey returns when the key changes, or the state machine asks for another call.
func (l *contender) watchKey(e lockfsm.Effects) (next lockfsm.Effects, err error) {
	for update, err := range l.keys().Watch(l.ctx, e.Key, kv.After(e.After)) {
		if err != nil || len(update.Events) > 0 {
			return next, err
		}
		if next = l.step(lockfsm.WatchConfirmed{StillLive: l.session.liveSince(l.period)}); next.Op != lockfsm.Continue {
			break
		}
	}
	return next, nil
}

func (l *contender) step(event lockfsm.Event) lockfsm.Effects {
	effects := l.machine.Step(l.now(), event)
	if effects.End != nil {
		l.report(effects.End, "the turn at the lock ends")
		l.holding = false
	}
	if effects.Grant {
		l.report(nil, "lock, with token %d", l.fence.Token)
		l.w.lock.granted(l)
		l.holding, l.session.cutOff, l.watchUntil = true, l.oneIn(3), l.w.now+l.upTo(l.ttl())
		// This write may come long after the lock has passed on.
		l.fork(func(c *caller) {
			if c.sleep(c.upTo(c.ttl())); !c.w.ending {
				_ = c.write("guarded", []byte(c.name), kv.WithFence(l.fence))
			}
		})
	}
	return effects
}
