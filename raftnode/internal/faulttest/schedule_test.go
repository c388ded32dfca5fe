package faulttest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

var servers = []string{"a", "b", "c", "d", "e"}

const (
	// clientHost is where the client runs.
	clientHost = "x"
	// theLeader stands for whichever host was last elected when a step is taken.
	theLeader = "leader"
)

// schedule is all that a seed decides.
type schedule struct {
	seed     uint64
	founders []string
	keep     int           // How many entries a node keeps.
	latency  time.Duration // Of a healthy disk, at most.
	policy   bool          // Whether the cluster replaces dead voters by itself.
	// observerTTL, if not zero, makes the client an observer.
	observerTTL time.Duration
	steps       []step
	// last is the voters that are requested once every fault has been removed, if any.
	last []string
}

// step is one thing done to the cluster. Calls are under way when it is taken.
type step struct {
	after time.Duration
	// ambush delays the step, briefly, until a joint configuration is entered.
	ambush      bool
	action      action
	host, other string
	amount      time.Duration
	count       int
	voters      []string
	learners    []string
}

type action string

const (
	crash      action = "crash"
	kill       action = "kill"
	shutDown   action = "shut down"
	powerCycle action = "power-cycle"
	blackout   action = "black out"
	wipe       action = "wipe"
	move       action = "move"
	failDisk   action = "fail the disk of"
	failStart  action = "fail the start of"
	slowDisk   action = "slow the disk of"
	slowApply  action = "slow the machine of"
	swap       action = "swap the addresses of"
	flood      action = "flood"
	pause      action = "pause"
	isolate    action = "isolate"
	split      action = "split off"
	cut        action = "cut the link from"
	deafen     action = "deafen"
	delay      action = "delay"
	disconnect action = "disconnect"
	killClient action = "restart the client"
	cutClient  action = "isolate the client"
	heal       action = "heal"
	revive     action = "revive"

	add        action = "add"
	addLearner action = "add as a learner"
	remove     action = "remove"
	promote    action = "promote"
	demote     action = "demote"
	replace    action = "replace"
	set        action = "set"
	cancel     action = "cancel"
	transfer   action = "transfer to"
)

var (
	faults = []action{
		crash, crash, kill, shutDown, powerCycle, powerCycle, blackout, wipe, wipe, move, failDisk, failDisk, failStart,
		slowDisk, slowApply, swap, flood, pause, isolate, isolate, split, cut, deafen, delay, disconnect, killClient, cutClient,
	}
	requests = []action{add, addLearner, remove, promote, demote, replace, replace, set, set, set, cancel, transfer}
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d) + 1)).Round(10 * time.Microsecond)
}

func shuffled[T any](random *rand.Rand, all []T) []T {
	all = slices.Clone(all)
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// rounds is how many times a schedule injects faults and then removes some of them.
const rounds = 5

func newSchedule(seed uint64) schedule {
	random := rand.New(rand.NewPCG(seed, 0))
	s := schedule{
		seed: seed, founders: servers[:pick(random, 1, 1, 2, 3, 3, 3, 3, 3, 5)],
		keep: pick(random, 4, 10, 10, 100), latency: pick(random, 0, ms, 4*ms), policy: random.IntN(8) == 0,
		observerTTL: pick(random, 0, 0, time.Second, 3*time.Second),
	}
	// Leaving some kinds of step out makes the others coincide more often.
	faults, requests := shuffled(random, faults)[:8+random.IntN(len(faults)-7)], shuffled(random, requests)[:4+random.IntN(len(requests)-3)]
	hosts := slices.Concat(s.founders, s.founders, servers)
	next := func(after time.Duration, a action) step {
		order, voters := shuffled(random, servers), 1+random.IntN(4)
		return step{
			after: upTo(random, after), action: a,
			host: pick(random, theLeader, pick(random, hosts...)), other: pick(random, servers...),
			amount: 20*ms + upTo(random, pick(random, 100*ms, 1500*ms)), count: random.IntN(1000),
			voters: order[:voters], learners: order[voters:][:random.IntN(2)],
		}
	}
	for range rounds {
		asked := pick(random, 0, 1, 1, 2)
		for range asked {
			s.steps = append(s.steps, next(pick(random, 5*ms, 50*ms), pick(random, requests...)))
		}
		for i := range pick(random, 1, 1, 2, 3) {
			fault := next(pick(random, 0, 10*ms, 40*ms, 400*ms), pick(random, faults...))
			if asked > 0 && i == 0 && random.IntN(3) > 0 {
				fault.after, fault.ambush = 0, true
			}
			s.steps = append(s.steps, fault)
		}
		// Some faults end at once, and some outlast an election.
		for i, mend := range shuffled(random, []action{heal, revive}) {
			if st := next(pick(random, 20*ms, 300*ms), mend); random.IntN(6) > 0 {
				if i == 0 && random.IntN(2) == 0 {
					st.after += 1000*ms + upTo(random, 1200*ms)
				}
				s.steps = append(s.steps, st)
			}
		}
	}
	if random.IntN(3) == 0 {
		s.last = shuffled(random, servers)[:1+random.IntN(3)]
	}
	return s
}

func (s schedule) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "schedule %d: founders %v, logs of %d entries, disks of up to %v, policy %t, an observer's TTL of %v",
		s.seed, s.founders, s.keep, s.latency, s.policy, s.observerTTL)
	for _, st := range s.steps {
		fmt.Fprintf(&b, "\n  after %v, %v", st.after, st)
	}
	if s.last != nil {
		fmt.Fprintf(&b, "\n  and last, set %v", s.last)
	}
	return b.String()
}

func (st step) String() string {
	text := fmt.Sprintf("%s %s", st.action, st.host)
	switch st.action {
	case heal, revive, blackout, cancel, flood, killClient, cutClient:
		text = string(st.action)
	case set:
		text = fmt.Sprintf("set %v, with learners %v", st.voters, st.learners)
	case add, addLearner:
		text = fmt.Sprintf("%s %s", st.action, st.other)
	case split, replace, cut, swap:
		text += ", " + st.other
	case slowDisk, slowApply, delay, pause:
		text += fmt.Sprint(", ", st.amount)
	}
	if st.ambush {
		text += ", once joint"
	}
	return text
}

func TestSeedDecidesTheSchedule(t *testing.T) {
	if one, again, other := newSchedule(1), newSchedule(1), newSchedule(2); one.String() != again.String() ||
		fmt.Sprint(one.steps) == fmt.Sprint(other.steps) {
		t.Fatalf("%v\n%v\n%v", one, again, other)
	}
}
