package replica

import (
	"context"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// maxBurst is the most events that the loop takes from its inbox for one step.
const maxBurst = 256

// loop is the goroutine that steps the core, and the state that only it uses.
type loop struct {
	*Replica
	peers Peers
	spawn func(name string, run func() error)

	// events gathers the input of the next step.
	events []core.Event
	// pending has the calls that the core has been given, and has not finished with.
	pending map[core.CallID]*call
	// proposals has the proposals in the order of their arrival, from the oldest unanswered one on.
	proposals []*call

	// These pass work to the log writer, the applier, the truncator and runLeaders, in that order.
	writes      chan *core.Write
	jobs        *queue[core.Job]
	truncations chan uint64
	terms       chan *term

	// term is the current period of leadership, in which the Lead method of the user's machine
	// runs. It is nil if there is none.
	term *term
	// snapshots has, for each seat, the function that cancels the last snapshot sent to it. All of
	// those sends began in the Raft term snapshotTerm.
	snapshots    map[rsm.Seat]context.CancelFunc
	snapshotTerm uint64
}

func newLoop(r *Replica, peers Peers, spawn func(string, func() error)) *loop {
	return &loop{
		Replica: r, peers: peers, spawn: spawn, pending: map[core.CallID]*call{}, snapshots: map[rsm.Seat]context.CancelFunc{},
		writes: make(chan *core.Write, 1), jobs: newQueue[core.Job](), truncations: make(chan uint64), terms: make(chan *term, 1),
	}
}

func (l *loop) run() error {
	var wakeAt time.Time
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		if len(l.events) == 0 {
			select {
			case <-l.life.Done():
				return nil
			case <-timer.C:
				wakeAt = time.Time{}
			case event := <-l.inbox:
				l.events = append(l.events, event)
			case <-l.calls.arrived:
				l.calls.awaitAnswered()
			}
		}
		l.config.Env.Trace.Emit(trace.Stepping{Stopping: l.life.Done()})
		// Whatever else is waiting shares this step, and so one round of messages.
		for range min(len(l.inbox), maxBurst) {
			l.events = append(l.events, <-l.inbox)
		}
		l.takeCalls()

		effects, err := l.step()
		if err != nil {
			return err
		}
		if !effects.WakeAt.Equal(wakeAt) {
			wakeAt = effects.WakeAt
			timer.Reset(time.Until(wakeAt))
		}
		l.dispatch(effects)
		l.takeRead()
	}
}

// step gives the core the gathered events, publishes its status and answers its callers.
func (l *loop) step() (*core.Effects, error) {
	events := l.events
	l.events = l.events[:0]
	effects, err := l.core.Step(time.Now(), events...)
	clear(events)
	if err == nil {
		l.followLeadership(effects.Status)
		l.config.Meters.stepped(effects)
		l.status.publish(effects.Status)
	}
	for _, reply := range effects.Replies {
		l.calls.answer(l.pending[reply.ID], reply)
		if !reply.InFlight {
			delete(l.pending, reply.ID)
		}
	}
	l.timeOldestProposal()
	return effects, err
}

// timeOldestProposal tells the meters since when the oldest unanswered proposal has waited.
func (l *loop) timeOldestProposal() {
	oldest, since := slices.IndexFunc(l.proposals, func(c *call) bool { return !c.answered }), time.Time{}
	if oldest < 0 {
		oldest = len(l.proposals)
	} else {
		since = l.proposals[oldest].taken
	}
	l.proposals = slices.Delete(l.proposals, 0, oldest)
	l.config.Meters.proposing.set(since)
}

// dispatch carries out the effects that step has not: it sends frames and snapshots, publishes
// health, and passes writes, jobs and truncations to their goroutines.
func (l *loop) dispatch(effects *core.Effects) {
	for _, e := range effects.Send {
		send := Peers.Send
		if e.Data {
			send = Peers.SendData
		}
		if !send(l.peers, e.To, e.Frame) && e.Frame.GetRaft() != nil {
			l.events = append(l.events, core.Dropped{Seat: e.To})
		}
	}
	for _, m := range effects.SendSnapshots {
		l.startSnapshot(m)
	}
	if effects.Health != nil {
		l.config.Health.publish(*effects.Health)
	}
	l.jobs.push(effects.Jobs...)
	if effects.Write != nil {
		l.writes <- effects.Write // There is room, since only one write is under way.
	}
	if effects.Truncate != 0 {
		select {
		case l.truncations <- effects.Truncate:
		default: // The last truncation is still under way.
		}
	}
}

// takeCalls adds the calls that have arrived to the next step.
func (l *loop) takeCalls() {
	now := time.Now()
	for _, c := range l.calls.take() {
		if c.weight > 0 {
			c.taken, l.proposals = now, append(l.proposals, c)
		}
		if _, abandons := c.event.(core.Abandon); !abandons {
			l.pending[c.id] = c
		}
		l.events = append(l.events, c.event)
	}
	l.takeRead()
}

// takeRead adds the waiting linearizable reads to the next step, as one call, if the core can start
// a ReadIndex request now.
func (l *loop) takeRead() {
	if !l.core.WantsRead() {
		return
	}
	if c := l.calls.takeRead(); c != nil {
		l.pending[c.id], l.events = c, append(l.events, c.event)
	}
}

// stop fails the proposals that are left, once run has returned.
func (l *loop) stop(cause error) {
	l.events = []core.Event{core.Stop{Cause: cause}}
	_, _ = l.step() // The error is cause, or an earlier one that run has returned.
	// Any call that is still pending was in a step that failed, so the core may have lost its
	// reply.
	for _, c := range l.pending {
		l.calls.fail(c, rsm.OutcomeUnknown(cause))
	}
	for _, c := range l.calls.take() {
		l.calls.fail(c, rsm.NotApplied(cause))
	}
	l.timeOldestProposal()
	l.config.Meters.queueing.set(time.Time{})
}
