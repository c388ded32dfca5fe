package faulttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// process is a node or a client.
type process interface {
	KV() *kv.Manager
	Leases() *lease.Manager
	Members() *membership.Manager
	Propose(context.Context, []byte, ...raftnode.ProposeOption) ([]byte, error)
	Query(context.Context, []byte, ...raftnode.ReadOption) ([]byte, error)
}

// world is one run of a schedule. Only the test's goroutine takes steps and touches the hosts;
// callers run concurrently.
type world struct {
	*witness
	cluster  *raftnodetest.Cluster
	schedule schedule
	random   *rand.Rand

	hosts     map[string]*host
	clusterID string // Empty until the founding.
	client    atomic.Pointer[client.Client]

	// Callers start no call once busy has ended. Watchers continue until open has ended.
	busy, open        context.Context //nolint:containedctx // They are the phases of a schedule.
	rest, stop        context.CancelFunc
	callers, watchers sync.WaitGroup

	registers *registers
	ledger    *ledger
	changes   *changes
	leases    *leases
	lock      *referee
	operator  *operator
}

func newWorld(t *testing.T, c *raftnodetest.Cluster, s schedule) *world {
	w := &world{witness: newWitness(t), cluster: c, schedule: s, random: rand.New(rand.NewPCG(s.seed, 1)), hosts: map[string]*host{}}
	w.open, w.stop = context.WithCancel(context.Background())
	w.busy, w.rest = context.WithCancel(w.open)
	w.changes, w.leases, w.lock, w.operator = newChanges(w), newLeases(w), &referee{w: w}, newOperator(w)
	w.registers, w.ledger = newRegisters(w), newLedger(w)
	c.UseMachine(w.ledger.newMachine)
	c.KeepLog(s.keep)
	for _, name := range servers {
		c.Address(name) // A host that does not exist cannot be cut off.
		w.hosts[name] = &host{name: name, latency: upTo(w.random, s.latency)}
	}
	return w
}

func (w *world) close() {
	w.stop()
	w.callers.Wait()
	w.watchers.Wait()
	for _, name := range w.cluster.Running() {
		w.cluster.Kill(name) // It is cheaper than a close, which flushes.
	}
}

// fork returns a source of randomness for another goroutine.
func (w *world) fork() *rand.Rand { return rand.New(rand.NewPCG(w.random.Uint64(), 0)) }

// anyProcess returns the client or a node that is running.
func (w *world) anyProcess(random *rand.Rand) (string, process) {
	name := pick(random, append(w.cluster.Running(), clientHost)...)
	if name == clientHost {
		return name, w.client.Load()
	}
	return name, w.cluster.Node(name)
}

// call makes one call concurrently with the schedule, with a short or a long timeout.
func (w *world) call(f func(context.Context, *rand.Rand)) {
	random := w.fork()
	w.callers.Go(func() {
		ctx, cancel := context.WithTimeout(w.open, pick(random, 3*ms, 300*ms, 3*time.Second, 3*time.Second))
		defer cancel()
		f(ctx, random)
	})
}

// repeat runs f again and again, with a pause, until ctx ends.
func (w *world) repeat(ctx context.Context, group *sync.WaitGroup, pause time.Duration, f func(context.Context, *rand.Rand)) {
	random := w.fork()
	group.Go(func() {
		for sleep(ctx, upTo(random, pause)) {
			f(ctx, random)
		}
	})
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// mayHaveApplied checks that a failed write's error states its outcome.
func (w *world) mayHaveApplied(err error) bool {
	notApplied := errors.Is(err, raftnode.ErrNotApplied)
	if err != nil && notApplied == errors.Is(err, raftnode.ErrOutcomeUnknown) {
		w.violation("a failed write must be either not applied or of unknown outcome: %v", err)
	}
	return !notApplied
}

// found founds the cluster, sometimes with a power loss during the founding.
func (w *world) found() {
	founders := w.schedule.founders
	for _, name := range founders {
		w.start(w.hosts[name])
	}
	if w.random.IntN(4) == 0 {
		time.Sleep(upTo(w.random, 15*ms))
		h := w.hosts[pick(w.random, founders...)]
		w.end(h, true)
		w.start(h)
	}
	w.cluster.Ready(founders...)
	w.clusterID = w.cluster.Node(founders[0]).Status().ClusterID.String()
	w.connect()
	if w.schedule.policy {
		w.operator.setPolicy(membership.Policy{Voters: 3, DeadAfter: time.Second})
	}
}

// play takes the schedule's steps while callers of every kind are running.
func (w *world) play() {
	w.repeat(w.open, &w.watchers, 100*ms, w.changes.watch)
	w.repeat(w.open, &w.watchers, 100*ms, w.operator.watch)
	w.repeat(w.busy, &w.callers, 200*ms, w.leases.hold)
	w.repeat(w.busy, &w.callers, 500*ms, w.lock.contend)
	w.repeat(w.busy, &w.callers, 500*ms, w.lock.contend)

	for _, st := range w.schedule.steps {
		const gap = 300 * ms
		for ; st.after > gap; st.after -= gap {
			w.call(pick(w.random, w.registers.use, w.ledger.use))
			time.Sleep(gap)
		}
		time.Sleep(st.after)
		if st.ambush {
			select {
			case <-w.joint.Changed():
			case <-time.After(gap):
			}
		}
		w.call(w.registers.use)
		w.call(pick(w.random, w.registers.use, w.ledger.use))
		time.Sleep(upTo(w.random, pick(w.random, 0, 2*ms, 2*ms+2*w.schedule.latency)))
		if st.host == theLeader {
			st.host = w.leader()
		}
		w.note("%v", st)
		w.take(st)
		if w.t.Failed() {
			w.t.FailNow()
		}
	}
}

// conclude removes every fault, and checks the cluster's final state.
func (w *world) conclude() {
	w.note("mend everything")
	w.heal()
	for _, name := range servers {
		if h := w.hosts[name]; h.started {
			w.repair(h)
		}
	}
	w.rest()
	if w.converge() {
		w.registers.readAll()
		if w.inspectClient(); w.schedule.observerTTL > 0 {
			w.awaitObserver()
		}
		w.leases.awaitExpiry()
	}
	w.inspectAll()
	if err := w.cluster.CompareStates(); err != nil {
		w.violation("%v", err)
	}
	w.stop()
	w.callers.Wait()
	w.watchers.Wait()

	w.registers.check()
	w.ledger.check()
	w.changes.check()
	w.leases.check()
	w.lock.check()
}

// converge waits until the roster is what was last asked for, and every member
// works. It reports false if lost disks have made that impossible.
func (w *world) converge() bool {
	time.Sleep(maxDelay) // What was on its way arrives.
	w.callers.Wait()
	if !w.await("a leader that takes writes", func(ctx context.Context) bool {
		return w.client.Load().Members().SetPolicy(ctx, membership.Policy{}) == nil
	}) {
		return false
	}
	// A request whose caller gave up may still be on its way from a node. A write
	// through that node comes after it.
	for _, name := range w.cluster.Running() {
		if !w.await(name+" to take a write, or say that it is no member", func(ctx context.Context) bool {
			_, err := w.cluster.Node(name).KV().Put(ctx, "mended", nil)
			return err == nil || errors.Is(err, raftnode.ErrNotMember) || errors.Is(err, raftnode.ErrRemoved)
		}) {
			return false
		}
	}
	if !w.await("the roster to match the goal, and every operation to end", w.operator.settled) {
		return false
	}
	if last := w.schedule.last; last != nil {
		w.note("set %v", last)
		w.operator.finishWith(last)
	}
	w.cluster.Ready(w.operator.members...)
	return true
}

// await waits until holds is true, and reports false if it never can be.
func (w *world) await(what string, holds func(context.Context) bool) bool {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * ms) {
		ctx, cancel := context.WithTimeout(w.open, 2*time.Second)
		held := holds(ctx)
		cancel()
		w.inspectAll()
		switch {
		case held:
			return true
		case w.stranded():
			w.reach(quorumWiped)
			return false
		case w.t.Failed() || time.Now().After(deadline):
			for _, name := range w.cluster.Running() {
				s := w.cluster.Node(name).Status()
				w.t.Logf("%s: %s, term %d, leader %q, applied %d of %d, waiting for %q", name, s.State, s.Term, s.Leader, s.Applied, s.Commit, s.WaitingFor)
			}
			w.t.Fatalf("waited in vain for %s", what)
		}
	}
}

// hostOf returns the host of the member with the given name.
func hostOf(name string) string { return strings.ToLower(name) }

func sorted(names []string) []string { return slices.Sorted(slices.Values(names)) }
