package sim

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/machinewatch"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// This file makes a [caller] an [rsm.Conn].

var errGaveUp = errors.New("the caller gave up")

// choose returns the replica for the next call, or nil if the chosen host runs none.
func (c *caller) choose() *replica {
	h := c.server
	if h == nil || h.replica() == nil {
		h = c.w.anyHost(c.dice, func(h *host) bool { return h.replica() != nil && (h.repaired || !c.w.ending) })
	}
	c.server = nil
	if h == nil {
		return nil
	}
	if c.sticky {
		c.server = h
	}
	return h.replica()
}

// ask runs serve on a replica, and waits until that calls answer. If the caller's patience ends
// first, the function that serve returned, if any, runs there too.
func (c *caller) ask(r *replica, serve func(answer func(error)) (abandon func())) (err error) {
	w, answered := c.w, false
	c.travel()
	c.wait(func(done func()) {
		answer := func(e error) {
			if !answered {
				err, answered = e, true
				done()
			}
		}
		var abandon func()
		if r.ended {
			answer(rsm.NotApplied(errNoReplica))
			return
		}
		r.watchers = append(r.watchers, func() bool {
			if r.ended {
				answer(rsm.OutcomeUnknown(errGone))
			}
			return answered
		})
		w.after(&r.owner, 0, func() { abandon = serve(answer) })
		if c.For > 0 {
			w.after(nil, c.For, func() {
				if !answered && abandon != nil {
					w.after(&r.owner, 0, abandon)
				}
				w.after(nil, timeout/core.TicksPerTimeout, func() { answer(rsm.OutcomeUnknown(errGaveUp)) })
			})
		}
	})
	c.travel()
	return err
}

// Propose implements [rsm.Conn].
func (c *caller) Propose(_ context.Context, command rsm.Command) ([]byte, error) {
	fromCryptoRand := command.Service == rsm.Membership && command.Key != "" // The manager's key must be replaced.
	unsafeToRepeat := command.Key == "" && !command.Repeatable
	if fromCryptoRand || unsafeToRepeat && (c.retries > 0 || c.oneIn(4)) {
		command.Key = c.w.commands.newKey()
	}
	if command.Key != "" && c.retries > 0 { // It may be sent more than once.
		command.KeyTime = max(c.w.commands.time, 1)
	}
	call, uncertain := c.w.commands.newCall(command), false
	for attempt := 0; ; attempt++ {
		result, err := c.attempt(c.choose(), call, 0)
		if err == nil || rsm.IsRejection(err) && (command.Key != "" || !uncertain) {
			return result, err
		}
		uncertain = uncertain || errors.Is(err, rsm.ErrOutcomeUnknown)
		if attempt < c.retries && !c.w.ending {
			c.server = nil
			continue
		}
		if uncertain {
			err = rsm.OutcomeUnknown(err)
		}
		return nil, err
	}
}

func (c *caller) attempt(r *replica, call *call, term uint64) (result []byte, err error) {
	if r == nil {
		c.sleep(timeout / 10)
		return nil, rsm.NotApplied(errNoReplica)
	}
	_, err = r.process.services[call.command.Service].Inspect(call.command.Body)
	c.w.must(err)
	if c.w.narrator.out != nil {
		c.w.note(c.name, "%s, through %v", c.Do, r.host)
	}
	var reply core.Reply
	err = c.ask(r, func(answer func(error)) func() {
		id := r.propose(call, term, func(got core.Reply) {
			reply = got
			answer(got.Err)
		})
		return func() { r.post(core.Abandon{ID: id, Cause: errGaveUp}) }
	})
	return reply.Result, err
}

// Query implements [rsm.Conn].
func (c *caller) Query(_ context.Context, query rsm.Query) ([]byte, error) {
	r := c.choose()
	if r == nil {
		c.sleep(timeout / 10)
		return nil, errNoReplica
	}
	var result []byte
	var position uint64
	err := c.ask(r, func(answer func(error)) func() {
		read := func() {
			var err error
			result, err = r.query(query)
			position = r.position()
			answer(err)
		}
		if query.Stale {
			read()
			return nil
		}
		if c.w.narrator.out != nil {
			c.w.note(c.name, "%s, through %v", c.Do, r.host)
		}
		r.barrier(func(err error) {
			if err == nil {
				r.host.soon(&r.owner, read)
			}
		})
		return nil
	})
	c.readAt = position
	return result, err
}

// Transfer implements [rsm.Conn].
func (c *caller) Transfer(_ context.Context, to rsm.Seat) error {
	r := c.choose()
	if r == nil {
		return errNoReplica
	}
	return c.ask(r, func(answer func(error)) func() {
		id := r.call(func(id core.CallID) core.Event { return core.Transfer{ID: id, To: to} }, func(reply core.Reply) { answer(reply.Err) })
		// A transfer may never succeed, so it is given up even if its caller has left already.
		abandon := func() { r.post(core.Abandon{ID: id, Cause: errGaveUp}) }
		c.w.after(&r.owner, 2*timeout, abandon)
		return abandon
	})
}

// Watch implements [rsm.Conn], for keys and the machine's keys. It ends at c.watchUntil.
func (c *caller) Watch(_ context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		feed, r, err := c.openFeed(watch)
		if err == nil {
			defer feed.Close()
		}
		for err == nil {
			var message []byte
			if message, err = c.nextMessage(r, feed); err == nil && !yield(message, nil) {
				return
			}
		}
		if !errors.Is(err, kv.ErrHistoryGone) && !errors.Is(err, machinewatch.ErrNotBegun) {
			c.sleep(timeout / 20)
			if err = rsm.Errorf(rsm.ErrInterrupted, "%s", err.Error()); !c.watching() {
				err = errGaveUp
			}
		}
		yield(nil, err)
	}
}

func (c *caller) watching() bool { return c.w.now < c.watchUntil }

func (c *caller) openFeed(watch rsm.Watch) (feed *history.Feed, r *replica, err error) {
	if r = c.choose(); r == nil || !c.watching() {
		return nil, nil, errNoReplica
	}
	defer func(patience time.Duration) { c.For = patience }(c.For)
	c.For = c.watchUntil - c.w.now
	err = c.ask(r, func(answer func(error)) func() {
		r.barrier(answer)
		return nil
	})
	if err == nil && !r.ended {
		open := r.process.keys.OpenFeed
		if watch.Service == rsm.MachineHistory {
			open = r.process.recorder.OpenFeed
		}
		feed, err = open(watch.Body, func(read func(*rsm.View) error) error { return r.readState(watch.Service, read) })
	} else if err == nil {
		err = errGone
	}
	return feed, r, err
}

// nextMessage waits for a feed's next message. It looks again only when the feed says so, as the
// real driver does.
func (c *caller) nextMessage(r *replica, feed *history.Feed) ([]byte, error) {
	interrupted := func() bool { return r.ended || r.status.CutOff || !c.watching() }
	for !interrupted() {
		if message, err := feed.Next(); message != nil || err != nil {
			c.travel()
			return message, err
		}
		c.wait(func(done func()) {
			c.w.after(nil, c.watchUntil-c.w.now, done)
			r.watchers = append(r.watchers, func() bool {
				select {
				case <-feed.Woken():
				default:
					if !interrupted() {
						return false
					}
				}
				done()
				return true
			})
		})
	}
	return nil, errGone
}
