package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"
)

// calls has what each kind of caller does. To add one, list it here and in mix_test.go. It may block
// only by way of sleep, wait or ask, and must start nothing new once finishing is true. It checks
// what it reads against the model as of readAt. A new kind of write also needs its rule in [model].
var calls map[action]func(*caller)

func init() {
	calls = map[action]func(*caller){
		"put": (*caller).put, "put large": (*caller).putLarge, "get": (*caller).get, "swap": (*caller).swap, "delete": (*caller).delete,
		"list": (*caller).list, "watch": (*caller).watch, "watch the ledger": (*caller).watchLedger,
		"transact": (*caller).transact, "read the past": (*caller).readPast, "list in pages": (*caller).listInPages, "trim": (*caller).trim,
		"propose": (*caller).addToLedger, "propose once": (*caller).addOnce, "propose bulk": (*caller).addBulk, "propose as leader": (*caller).addAsLeader, "query": (*caller).readLedger,
		"renew": (*caller).renewAny, "hold a lease": (*caller).holdLease, "grant many": (*caller).grantMany, "lock": (*caller).contend, "break the lock": (*caller).breakLock,
		"transfer": (*caller).transfer, "set the policy": (*caller).setPolicy, "prefer a leader": (*caller).preferLeader, "cancel": (*caller).cancel,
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
