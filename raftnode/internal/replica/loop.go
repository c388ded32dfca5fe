package replica

import (
	"context"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

const (
	maxMessageBytes  = 1 << 20
	maxInflight      = 256
	maxInflightBytes = 16 << 20
	// maxApplyingBytes bounds the entries that wait for the applier.
	maxApplyingBytes = 16 << 20
	// maxBurst is how many events the loop takes before it lets Raft speak.
	maxBurst = 256
)

// position is a place in the log.
type position struct{ index, term uint64 }

// loop is the goroutine that owns Raft, and all that only it may touch.
type loop struct {
	r     *Replica
	raft  *raft.RawNode
	spawn func(name string, run func(context.Context) error)
	err   error // Ends the loop.

	// What Raft last said of itself. The guard holds the term.
	guard  guard
	role   raft.StateType
	leader rsm.Seat
	commit uint64

	// What the applier last reported.
	applied     position
	appliedTime rsm.Time
	config      rsm.Configuration
	configIndex uint64 // At or after the last change of configuration.
	applying    int    // Jobs that it has not finished.

	forwarder  forwarder
	reader     reader
	contact    contact
	lag        lag
	rush       rush
	commits    commitHistory
	divergence divergence
	offered    *offer // A staged snapshot that waits for the applier to drain.
	// reign is nil unless this node leads.
	reign *reign
	// noticesDue is nil unless the reign may be holding notices.
	noticesDue <-chan time.Time
}

// raftStorage is the log, and the state standing in for a snapshot of it.
type raftStorage struct {
	*storage.Log
	state *storage.State
}

func (s raftStorage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return s.HardState(), s.state.Applied().Conf, nil
}

// Snapshot gives Raft only a description. The data is read when it is sent.
func (s raftStorage) Snapshot() (*pb.Snapshot, error) { return describe(s.state.Applied()), nil }

func newLoop(r *Replica) (*loop, error) {
	applied := r.state.Applied()
	node, err := raft.NewRawNode(&raft.Config{
		ID:                        uint64(r.config.Seat),
		ElectionTick:              ticksPerTimeout,
		HeartbeatTick:             1,
		Storage:                   raftStorage{r.log, r.state},
		Applied:                   applied.Index,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  maxApplyingBytes,
		MaxInflightMsgs:           maxInflight,
		MaxInflightBytes:          maxInflightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: true,
		Logger:                    raftLogger{r.config.Logger},
		// MaxUncommittedEntriesSize is left open, since Raft would drop
		// what exceeds it. Packing keeps the uncommitted log short.
	})
	if err != nil {
		return nil, err
	}
	last, err := r.log.LastIndex()
	if err != nil {
		return nil, err
	}
	status := node.BasicStatus()
	l := &loop{
		r: r, raft: node, commit: status.GetCommit(),
		forwarder: forwarder{origin: r.outbox.origin, term: status.GetTerm()},
		guard:     guard{self: r.config.Seat, term: status.GetTerm(), lastIndex: last},
		applied:   position{applied.Index, applied.Term}, appliedTime: rsm.Time(r.now.Load()),
		config: fromConfState(applied.Conf), configIndex: applied.Index,
		divergence: newDivergence(r.config.Seat, r.applier.cursor.GetPosition(), r.applier.cursor.GetDigest()),
	}
	l.logConfiguration(applied.Conf)
	l.renewContact()
	l.publishStatus()
	return l, nil
}

// logConfiguration notes a configuration that Raft has begun to go by.
func (l *loop) logConfiguration(cs *pb.ConfState) {
	l.r.config.Logger.Debug("configured", "seat", l.r.config.Seat, "index", l.applied.index, "configuration", fromConfState(cs))
}

func (l *loop) run(ctx context.Context) error {
	ticker := time.NewTicker(l.r.heartbeat())
	defer ticker.Stop()
	defer l.abdicate()
	// After a founding or a full restart there is no leader to wait for.
	l.beginRush(0)
	defer l.rush.timer.Stop()

	for l.err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			l.tick()
		case <-l.rush.timer.C:
			l.campaign()
		case <-l.noticesDue:
			l.releaseNotices()
		case d := <-l.r.inbox:
			l.deliver(d)
		case errand := <-l.r.errands:
			errand(l)
		case <-l.r.wake:
			l.r.outbox.gather()
		}
		l.burst()
		l.advance(ctx)
	}
	return l.err
}

// burst takes what else is waiting, so that it shares one round of messages.
func (l *loop) burst() {
	for range maxBurst {
		select {
		case d := <-l.r.inbox:
			l.deliver(d)
		case errand := <-l.r.errands:
			errand(l)
		default:
			return
		}
	}
}

func (l *loop) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

// advance does whatever has become possible, until Raft has no more to say.
func (l *loop) advance(ctx context.Context) {
	l.flush(nil)
	l.takeOffer()
	for l.err == nil {
		l.route()
		l.askReadIndex()
		if l.reign != nil {
			l.govern(ctx)
		}
		if !l.flush(nil) {
			break
		}
	}
	if !l.inDoubt() {
		l.reader.release(l.applied)
	}
	l.publishStatus()
}

// flush acts on Raft's output, and reports whether there was any. Staged is the
// snapshot that was just stepped, if any; Raft may or may not have taken it.
func (l *loop) flush(staged *offer) bool {
	if l.err != nil || !l.raft.HasReady() {
		return false
	}
	ready := l.raft.Ready()
	if !raft.IsEmptySnap(ready.Snapshot) {
		l.guard.lastIndex = ready.Snapshot.GetMetadata().GetIndex()
	}
	if n := len(ready.Entries); n > 0 {
		l.guard.lastIndex = ready.Entries[n-1].GetIndex()
	}
	l.observe(ready.SoftState, ready.HardState)
	l.reader.answer(ready.ReadStates, l.guard.term)

	var voteRequests []*pb.Message
	for _, m := range ready.Messages {
		switch {
		case m.GetTo() == raft.LocalAppendThread:
			l.store(m, staged)
		case m.GetTo() == raft.LocalApplyThread:
			l.apply(m)
		case m.GetType() == pb.MsgSnap:
			l.sendSnapshot(m)
		case m.GetType() == pb.MsgVote:
			voteRequests = append(voteRequests, m)
		default:
			l.send(m)
		}
	}
	l.requestVotes(voteRequests)
	return true
}

// observe follows a change of term, role or leader.
func (l *loop) observe(soft *raft.SoftState, hard *pb.HardState) {
	term, leader := l.guard.term, l.leader
	if !raft.IsEmptyHardState(hard) {
		l.guard.term, l.commit = hard.GetTerm(), hard.GetCommit()
	}
	if soft != nil {
		l.role, l.leader = soft.RaftState, rsm.Seat(soft.Lead)
	}
	if l.guard.term == term && l.leader == leader {
		return
	}

	l.abdicate()
	if l.guard.term != term {
		l.guard.readCounter = 0
		l.rush.yield(l.r.config.ElectionTimeout)
	}
	l.forwarder.begin(l.guard.term)
	l.reader.patience = 0
	l.r.config.Health.publish(rsm.Health{Leader: l.leader})
	switch {
	case l.role == raft.StateLeader:
		l.r.config.Logger.Debug("elected", "seat", l.r.config.Seat, "term", l.guard.term)
		l.reign = newReign(l.guard.term)
		l.lag.hear(l.commit)
	case l.leader != 0:
		l.sendPulse(l.leader)
	}
	if l.leader != 0 {
		l.rush.timer.Stop()
		l.renewContact()
		l.r.config.Meters.sawLeader(l.guard.term)
	}
}

// route hands this node's commands to the leader.
func (l *loop) route() {
	if l.leader == 0 || l.reign == nil && !l.lag.arrived(l.applied.index) {
		return
	}
	for _, p := range l.r.outbox.take(l.guard.term) {
		if l.reign != nil {
			l.reign.intake.add(p)
		} else {
			l.r.peers.Send(l.leader, l.forwarder.wrap(p.bundle))
		}
	}
}

func (l *loop) tick() {
	if !l.syncingOwnVote() {
		l.raft.Tick()
	}
	l.commits.record(l.commit)
	l.reader.patience--
	l.tickContact()
	l.lag.tick(l.applied.index, l.commit)
	l.trim()
	l.tickDigests()
	switch {
	case l.reign != nil:
		l.tickReign()
	case l.leader != 0:
		l.sendPulse(l.leader)
		if inquiry := l.forwarder.inquiry(); inquiry != nil {
			l.r.peers.Send(l.leader, inquiry)
		}
	default:
		l.broadcast(l.pulse())
	}
}

// step gives Raft a message. It refuses only answers from seats that have left
// the configuration, which is harmless.
func (l *loop) step(m *pb.Message) { _ = l.raft.Step(m) }

// broadcast sends a frame to every other seat of the configuration.
func (l *loop) broadcast(frame *wire.Frame) {
	for _, seat := range seatsOf(l.config) {
		if seat != l.r.config.Seat {
			l.r.peers.Send(seat, frame)
		}
	}
}

// sendRaft reports false if the message was dropped. Any goroutine may call it.
func (r *Replica) sendRaft(m *pb.Message) bool {
	encoded, err := proto.Marshal(m)
	return err == nil && r.peers.Send(rsm.Seat(m.GetTo()), &wire.Frame{Kind: &wire.Frame_Raft{Raft: encoded}})
}

func (l *loop) publishStatus() {
	r := l.r
	status := Status{Leader: l.leader, Term: l.guard.term, Commit: l.commit, CutOff: l.contact.lost, Stalled: l.lag.stalled()}
	r.statusMu.Lock()
	old := r.status
	r.status = status
	r.statusMu.Unlock()
	if old.Leader != status.Leader || old.CutOff != status.CutOff || old.Stalled != status.Stalled {
		r.leaderChanged.Notify()
	}
}
