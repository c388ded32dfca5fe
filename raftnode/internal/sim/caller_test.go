package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// calls has what each kind of caller does.
var calls map[action]func(*caller)

func init() {
	calls = map[action]func(*caller){
		"put": (*caller).put, "put large": (*caller).putLarge, "get": (*caller).get, "swap": (*caller).swap, "delete": (*caller).delete,
		"list": (*caller).list, "watch": (*caller).watch,
		"propose": (*caller).addToLedger, "propose once": (*caller).addOnce, "propose bulk": (*caller).addBulk, "propose as leader": (*caller).addAsLeader, "query": (*caller).readLedger,
		"renew": (*caller).renewAny, "hold a lease": (*caller).holdLease, "grant many": (*caller).grantMany, "lock": (*caller).contend, "break the lock": (*caller).breakLock,
		"transfer": (*caller).transfer, "set the policy": (*caller).setPolicy, "cancel": (*caller).cancel,
	}
	for _, request := range []action{"add", "add a learner", "remove", "promote", "demote", "replace", "set"} {
		calls[request] = (*caller).request
	}
}

// caller is a program that uses the cluster through the real managers. It is their [rsm.Conn].
//
// It runs as a coroutine, so its code can block as a program's does, and yet it only ever runs
// while the world waits for it. It can reach every host, whatever the network does.
type caller struct {
	step
	dice
	w     *world
	name  string
	clock clock
	// ctx never ends. A call ends when the step's patience does.
	ctx context.Context //nolint:containedctx // It only fills the managers' parameter.

	// server is the host for the next call, or nil for any. If sticky is set, it stays the same.
	server *host
	sticky bool
	// retries is how often a write of unknown outcome is sent again, as a remote client does.
	retries int
	// final marks the callers that check liveness, which go on after the story has ended.
	final bool
	// readAt is the position at which the last query was answered.
	readAt uint64
	// watchUntil is when a watch gives up.
	watchUntil instant

	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
}

// runEnded is the value of the panic that unwinds a caller that is still waiting when its run ends.
type runEnded struct{}

// spawn starts a caller.
func (w *world) spawn(s step, program func(*caller)) *caller {
	d := newDice(w.story.Seed, 100_000+uint64(s.Seed))
	c := &caller{step: s, dice: d, w: w, clock: w.newClock(d), ctx: context.Background(), sticky: d.oneIn(2), retries: pick(d, 0, 0, 3)}
	c.name = "call " + strconv.Itoa(len(w.callers)+1)
	c.resume, c.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if p := recover(); p != nil && p != (runEnded{}) {
				panic(w.asViolation(p))
			}
		}()
		c.yield = yield
		program(c)
	})
	w.callers = append(w.callers, c)
	w.after(nil, 0, c.wake)
	return c
}

// fork starts another caller in the same program, and so with the same clock.
func (c *caller) fork(program func(*caller)) {
	s := c.step
	s.Seed = uint16(c.Uint32())
	other := c.w.spawn(s, program)
	if other.clock, other.final = c.clock, c.final; c.sticky {
		other.server, other.sticky = c.server, true
	}
}

// finishing reports whether the caller should start nothing more.
func (c *caller) finishing() bool { return c.w.ending && !c.final }

func (c *caller) wake() { c.resume() }

func (c *caller) block() {
	if !c.yield(struct{}{}) {
		panic(runEnded{})
	}
}

func (c *caller) sleep(d time.Duration) {
	c.w.after(nil, d, c.wake)
	c.block()
}

// wait blocks until the function that start is given has been called. Only its first call counts.
func (c *caller) wait(start func(done func())) {
	woken := false
	start(func() {
		if !woken {
			woken = true
			c.w.after(nil, 0, c.wake)
		}
	})
	c.block()
}

func (c *caller) now() time.Time { return c.clock.read(c.w.now) }

// travel takes the time of a message between the caller and a host.
func (c *caller) travel() { c.sleep(c.w.delay(c.dice, c.w.settings.Network)) }

// report adds the end of a call to the trace.
func (c *caller) report(err error, what string, args ...any) {
	if c.w.narrator.out != nil {
		c.w.note(c.name, "%s: %v", fmt.Sprintf(what, args...), cmp.Or(err, errors.New("done")))
	}
}

var errGaveUp = errors.New("the caller gave up")

// choose returns the replica for the next call, or nil if the chosen host runs none.
func (c *caller) choose() *replica {
	h := c.server
	if h == nil || h.replica() == nil {
		h = c.w.anyHost(c.dice, func(h *host) bool { return h.replica() != nil && (h.sound || !c.w.ending) })
	}
	if c.server = nil; h == nil {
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
	// The membership manager draws its idempotency keys from crypto/rand.
	if command.Service == rsm.Membership && command.Key != "" || command.Key == "" && !command.Repeatable && (c.retries > 0 || c.oneIn(4)) {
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
		if uncertain = uncertain || errors.Is(err, rsm.ErrOutcomeUnknown); attempt < c.retries && !c.w.ending {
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

// Watch implements [rsm.Conn], for keys only. It ends at c.watchUntil.
func (c *caller) Watch(_ context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		feed, r, err := c.openFeed(watch.Body)
		if err == nil {
			defer feed.Close()
		}
		for err == nil {
			var message []byte
			if message, err = c.nextMessage(r, feed); err == nil && !yield(message, nil) {
				return
			}
		}
		if !errors.Is(err, kv.ErrHistoryGone) {
			c.sleep(timeout / 20)
			if err = rsm.Errorf(rsm.ErrInterrupted, "%s", err.Error()); !c.watching() {
				err = errGaveUp
			}
		}
		yield(nil, err)
	}
}

func (c *caller) watching() bool { return c.w.now < c.watchUntil }

func (c *caller) openFeed(request []byte) (feed *kvsvc.Feed, r *replica, err error) {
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
		feed, err = r.process.keys.OpenFeed(request)
	} else if err == nil {
		err = errGone
	}
	return feed, r, err
}

// nextMessage waits for a feed's next message. It looks again only when the feed says so, as the
// real driver does.
func (c *caller) nextMessage(r *replica, feed *kvsvc.Feed) ([]byte, error) {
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
