package sim

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/lockfsm"
	"github.com/quorate/quorate/internal/sessionfsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

const lockPrefix = "quorate/lock/m/"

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
	// renewing says that the state machine is waiting for the outcome of a renewal.
	renewing bool
}

func (s *session) step(event sessionfsm.Event) {
	c := s.c
	effects := s.machine.Step(c.now(), event)
	if s.lost = cmp.Or(s.lost, effects.Lost); effects.Expired || effects.Lost != nil {
		s.period++
	}
	if s.machine.State() == sessionfsm.Live && (effects.WakeAt.IsZero() || effects.WakeAt.After(s.machine.Deadline())) {
		c.w.violate(leaseHolds, "the session of %s sets no timer for its deadline", c.name)
	}
	_, answered := event.(sessionfsm.RenewalDone)
	if s.renewing = s.renewing && !answered || effects.RenewWithin > 0; s.lost == nil && !s.renewing && effects.WakeAt.IsZero() {
		c.w.violate("a session keeps renewing", "the session of %s is not lost, and has no renewal under way and no timer", c.name)
	}
	if s.lost == nil {
		c.w.model.promised(s.id, c.clock.reaches(s.machine.Deadline()))
	}
	if effects.RenewWithin > 0 && !s.cutOff && !c.finishing() {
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
	// listedAt is the position at which it last read the queue.
	listedAt uint64
	// holding is set from the grant until the state machine or the caller ends the hold.
	holding bool
}

// breakLock deletes a key of the queue, or revokes its lease, as an operator might.
func (c *caller) breakLock() {
	queue := c.w.model.keysAt(lockPrefix, math.MaxUint64)
	if len(queue) == 0 {
		return
	}
	victim := pick(c.dice, queue...)
	c.w.lock.broken = append(c.w.lock.broken, victim.Lease)
	if c.oneIn(2) {
		c.report(c.leases().Revoke(c.ctx, victim.Lease), "revoke lease %v", victim.Lease)
	} else {
		_, err := c.keys().Delete(c.ctx, victim.Key)
		c.report(err, "delete %s", victim.Key)
	}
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
	if c.final {
		c.watchUntil = c.w.now + writeBound
	}
	var next lockfsm.Effects
	for l.machine, next = lockfsm.New(l.fence.Key, c.final || !c.oneIn(5)); next.Op != lockfsm.Exit; {
		if c.finishing() {
			return
		}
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
	if next.Err == nil {
		c.w.lock.left = append(c.w.lock.left, l.fence.Key)
		c.w.lock.checkQueue(c.w)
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
	case lockfsm.Place:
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

func (l *contender) listQueue() (lockfsm.Placed, error) {
	page, err := kvproto.NewClient(l.caller).Place(l.ctx, l.fence.Key)
	if err == nil {
		l.listedAt = l.readAt
	}
	return lockfsm.PlacedFrom(page, err)
}

// watchKey returns when the key changes, or the state machine asks for another call.
func (l *contender) watchKey(e lockfsm.Effects) (next lockfsm.Effects, err error) {
	for update, err := range (*kv.Manager)(kvproto.NewClient(l.caller).Queued()).Watch(l.ctx, e.Key, kv.After(e.After)) {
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
	if _, listed := event.(lockfsm.Placed); listed && l.holding {
		l.w.lock.stillHolds(l)
	}
	if effects.Grant {
		l.report(nil, "lock, with token %d", l.fence.Token)
		l.w.lock.granted(l)
		l.holding, l.session.cutOff, l.watchUntil = true, l.oneIn(3), l.w.now+l.upTo(l.ttl())
		if l.final {
			l.session.cutOff, l.watchUntil = false, l.w.now+l.upTo(100*ms)
			return effects
		}
		// This write may come long after the lock has passed on.
		l.fork(func(c *caller) {
			if c.sleep(c.upTo(c.ttl())); !c.w.ending {
				_ = c.write("guarded", []byte(c.name), kv.WithFence(l.fence))
				c.addFenced(l.fence)
			}
		})
	}
	return effects
}
