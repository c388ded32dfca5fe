package core

import (
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// Core is one replica's state machine. It is not safe for concurrent use.
type Core struct {
	*node
	outbox     *outbox
	forwarder  forwarder
	writer     *logWriter
	applies    *applyQueue
	reads      reads
	elections  elections
	transfers  transfers
	divergence divergence
	pings      pings
	history    logHistory
	report     leaderReport
	// lastSeats is the last view of the seats that this node has had from any leader.
	lastSeats map[rsm.Seat]rsm.Progress
	// ledTerm is the last term in which this node was elected.
	ledTerm uint64
	// leader is nil unless this node leads.
	leader *leader
	// periods counts how many times this node has started the services' leader tasks. It is the
	// source of [Status.Period].
	periods  uint64
	nextTick time.Time
}

// New returns the core of a replica. Its timers start at the first step.
func New(config Config) (*Core, error) {
	n, err := newNode(config)
	if err != nil {
		return nil, err
	}
	c := &Core{
		node: n, outbox: newOutbox(n), forwarder: forwarder{origin: n.Origin, term: n.term}, writer: newLogWriter(n),
		reads: reads{node: n}, transfers: transfers{node: n}, divergence: newDivergence(n),
		pings: pings{node: n, answered: map[rsm.Seat]answers{}},
	}
	c.applies = &applyQueue{node: n, writer: c.writer}
	c.elections = elections{node: n, writer: c.writer}
	c.elections.restartTimer()
	n.Trace.Emit(trace.Configured{Seat: n.Seat, Index: n.applied.Index, Configuration: n.config})
	return c, nil
}

// Step handles the events and any timers that have expired by now, which must not be before
// the last step. Events that are given together share one round of messages and one write.
// After an error the replica cannot go on, and only [Stop] has any effect.
func (c *Core) Step(now time.Time, events ...Event) (*Effects, error) {
	clear(c.out.Send)
	clear(c.out.Jobs)
	clear(c.out.Replies)
	c.now, c.out = now, Effects{
		Send: c.out.Send[:0], Jobs: c.out.Jobs[:0], Replies: c.out.Replies[:0],
		RoundTrips: c.out.RoundTrips[:0], Replications: c.out.Replications[:0], Queued: c.out.Queued[:0],
	}
	if c.nextTick.IsZero() {
		c.nextTick = now.Add(c.heartbeat())
		// After a founding or a restart of the whole cluster, there is no leader to wait for.
		c.elections.beginFast(0)
	}
	for _, event := range events {
		if stop, ok := event.(Stop); ok {
			c.fail(stop.Cause)
			c.outbox.failAll(stop.Cause)
		} else if c.err == nil {
			c.handle(event)
		}
	}
	if c.err == nil {
		c.expireTimers()
		c.advance()
		c.finishStep()
	}
	return &c.out, c.err
}

func (c *Core) handle(event Event) {
	switch e := event.(type) {
	case *Propose:
		c.outbox.add(&proposal{Propose: *e})
	case Read:
		c.reads.add(e.ID)
	case Transfer:
		c.transfers.add(transferCall{id: e.ID, to: e.To})
	case Resign:
		c.transfers.resigned = true
		c.transfers.add(transferCall{id: e.ID, resign: true, deadline: c.now.Add(c.ElectionTimeout)})
	case InstallSnapshot:
		c.applies.offer(&e)
	case Abandon:
		c.outbox.abandon(e.ID, e.Cause)
		c.transfers.abandon(e.ID, e.Cause)

	case Received:
		c.receive(e)
	case Dropped:
		c.raft.ReportUnreachable(uint64(e.Seat))
	case Disconnected:
		c.disconnected(e)
	case SnapshotSent:
		if c.leads(e.Message.GetTerm()) {
			c.leader.snapshotSent(rsm.Seat(e.Message.GetTo()), e.Err)
		}

	case Written:
		c.writer.written()
	case Applied:
		c.handleApplied(e)
	case Described:
		c.divergence.conclude(e.Command)
		c.followSuspension()
	case TaskStepped:
		if c.leader != nil && c.leader.tasks.period == e.Period {
			c.leader.tasks.stepped(e)
		}
	}
}

// leads reports whether this node leads in the given term.
func (c *Core) leads(term uint64) bool { return c.leader != nil && c.term == term }

func (c *Core) expireTimers() {
	if c.due(c.nextTick) {
		// Ticks that were missed during a pause are not made up for.
		if c.nextTick = c.nextTick.Add(c.heartbeat()); c.due(c.nextTick) {
			c.nextTick = c.now.Add(c.heartbeat())
		}
		c.tick()
	}
	if c.due(c.elections.leaderSilentAt()) {
		c.elections.restartTimer()
		c.leaderGone()
	}
	c.elections.expireTimer()
	if c.leader != nil {
		c.leader.tasks.expireTimers(c.outbox)
	}
}

// tick does the work of each heartbeat.
func (c *Core) tick() {
	c.tickRaft()
	c.handleReady()
	c.history.record(logMark{c.commit, c.lastIndex, c.writer.requested()})
	c.lag.tick(c.applied.Index, c.commit)
	c.writer.tick()
	c.forwarder.tick()
	c.pings.tick(c.health())
	c.reads.tick()
	c.transfers.tick()
	c.divergence.tick()
	c.out.Truncate = c.truncationPoint(c.leader)
	switch {
	case c.leader != nil && c.leader.mustStepDown():
		c.Logger.Warn("stepping down: writes are not getting through this node", "stored", c.leader.health.Seats[c.Seat].Match, "applied", c.applied.Index, "commit", c.commit)
		c.stepDown()
		c.handleReady()
		c.elections.abstain()
	case c.leader != nil:
		c.leader.tick()
	case c.leaderSeat != 0:
		c.send(c.leaderSeat, c.progressReport())
		if inquiry := c.forwarder.inquiry(); inquiry != nil {
			c.sendData(c.leaderSeat, inquiry)
		}
	default:
		c.broadcast(c.progressReport())
	}
}

// advance passes on queued snapshots, proposals, reads and transfers, and handles Raft's output,
// until nothing more can be done. It starts the write to the log last, so that one write has all
// the entries of this step.
func (c *Core) advance() {
	c.handleReady()
	for c.err == nil {
		c.stepOfferedSnapshot()
		c.routeProposals()
		c.reads.request()
		c.transfers.pursue(c.leader)
		if c.leader != nil {
			c.leader.advance(&c.periods)
		}
		if c.handleReady() {
			continue
		}
		// A request that needs no write is finished at once, which can give Raft more to do.
		if !c.writer.next() || !c.handleReady() {
			return
		}
	}
}

// routeProposals passes this node's queued proposals to the leader. A follower that has just
// started first waits until it has caught up. Otherwise it might catch up by snapshot, and never
// see the outcome of the commands that it had sent.
func (c *Core) routeProposals() {
	if c.leaderSeat == 0 || c.leader == nil && !c.lag.caughtUpOnce(c.applied.Index) {
		return
	}
	for _, b := range c.outbox.take() {
		if c.leader != nil {
			c.leader.queue.add(b, c.now)
		} else {
			c.sendData(c.leaderSeat, c.forwarder.wrap(b.bundle))
		}
	}
}

// finishStep ends a step. It releases the apply jobs and reads that are ready, and sets the
// effects' Status and WakeAt.
func (c *Core) finishStep() {
	c.applies.release()
	if !c.inDoubt() {
		c.reads.release()
	}
	diskStalled := c.writer.stalledFor(stalledTicks)
	c.out.Status = Status{
		Leader: c.leaderSeat, Term: c.term, Commit: c.commit,
		Trouble: Trouble{
			CutOff: c.elections.cutOff(), Unheard: c.unheard(),
			Stalled: c.lag.stalled(diskStalled), DiskStalled: diskStalled, CommitStalled: c.commitStalled(),
		},
		Suspended: c.suspended,
	}
	c.out.WakeAt = c.nextTick
	c.wakeAt(c.elections.fastAt)
	c.wakeAt(c.elections.leaderSilentAt())
	c.reads.setTimer()
	if l := c.leader; l != nil {
		if l.reportDue {
			l.reportDue = false
			c.broadcast(c.progressReport())
		}
		c.out.Status.Period, c.out.Status.Clock = l.tasks.period, l.clock
		c.out.QueuedSince = l.queuedSince()
		l.releaseNotices()
		l.releaseHeartbeats()
		l.setTimers()
	}
}

// handleApplied takes in a report of the applier.
func (c *Core) handleApplied(a Applied) {
	c.outbox.settle(a.Outcomes...)
	if a.Snapshot != nil {
		c.outbox.skipped(a.Last.Term)
		c.writer.installed()
		c.divergence.restart(a.Snapshot)
	} else if a.Last.Term > c.applied.Term {
		c.outbox.passed(a.Last.Term)
	}
	c.applied, c.appliedTime = a.Last, a.Time
	if a.Change != nil && c.leader != nil {
		c.leader.expectBlank(*a.Configuration)
	}
	if a.Configuration != nil {
		c.config, c.configIndex = *a.Configuration, a.Last.Index
	}
	if a.Change != nil {
		c.applyConfChange(a.Change)
	}
	c.applies.finished(a.Jobs)
	c.divergence.applied(a.Digests, a.Configuration != nil)

	if a.Configuration != nil {
		c.handleReady() // A leader may just have stepped down.
		if c.leader != nil {
			c.leader.healthStale = true
		} else if c.leaderSeat != 0 {
			c.send(c.leaderSeat, c.progressReport())
		}
	}
}

// followSuspension stops the leader's tasks and fails every pending proposal, if the replica has
// been suspended because it may have diverged.
func (c *Core) followSuspension() {
	if c.suspended == nil {
		return
	}
	if c.leader != nil {
		c.leader.tasks.stop()
	}
	c.outbox.failAll(c.suspended)
}
