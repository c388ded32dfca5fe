package core

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
)

const (
	// fewUncommitted is how many entries a leader may have proposed and not yet committed, on a fast
	// network. Its [pipeline] allows more on a slow link, while they total less than
	// maxUncommittedBytes. That is the transport's flow-control window, so more would only queue.
	fewUncommitted      = 2
	maxUncommittedBytes = 8 << 20

	// idleEntries is how many empty entries an idle leader appends in an election timeout, to keep
	// the cluster clock going. The clock loses time only when entries are a whole timeout apart.
	idleEntries = 3
	// minEmptyEntryGap is the least time that a leader waits after any entry before it appends an
	// empty one to advance the cluster clock. Under load none is needed, since entries with
	// commands advance the clock too.
	minEmptyEntryGap = 2 * time.Millisecond
)

// leader is the state of a node for one term in which it leads. health.go and transfer.go have
// more of its methods.
type leader struct {
	*node
	outbox  *outbox
	writer  *logWriter
	history *logHistory
	elected time.Time

	queue       proposalQueue
	uncommitted []stampedEntry
	// lastConfChange is the log index of the last change of configuration that this leader
	// proposed.
	lastConfChange uint64

	// ready is set once the entries of all earlier terms are applied. Until then the leader does
	// not know the cluster time of the last entry, so it cannot resume the cluster clock, and
	// proposes nothing.
	ready     bool
	clock     Clock
	lastStamp rsm.Time
	// entryAt, unless it is zero, is when to append the next entry: one of queued commands, or an empty
	// one to advance the cluster clock.
	entryAt time.Time

	followers map[rsm.Seat]*follower
	// health is the leader's view of every seat, as it was last published on this node. HealthStale
	// asks for it to be published again, and reportDue for it to be sent to the followers.
	health                 rsm.Health
	healthStale, reportDue bool

	notices     commitNotices
	heartbeats  readHeartbeats
	transfer    transfer
	applyStall  applyStall
	commitStall commitStall
	tasks       tasks
}

type stampedEntry struct {
	index    uint64
	stamp    rsm.Time
	proposed time.Time
	bytes    int
}

func newLeader(n *node, o *outbox, w *logWriter, history *logHistory) *leader {
	return &leader{
		node: n, outbox: o, writer: w, history: history, elected: n.now, healthStale: true, tasks: tasks{node: n},
		queue: proposalQueue{accepted: map[uint64]uint64{}}, followers: map[rsm.Seat]*follower{},
	}
}

// advance does the leader's pending work: it publishes the seats' health, starts a requested
// transfer or the services' tasks, and proposes at most one entry. Periods points to the counter
// behind [Status.Period], which is incremented each time the tasks start.
func (l *leader) advance(periods *uint64) {
	l.entryAt = time.Time{}
	l.publishHealth(false)
	if l.pursueTransfer() || l.inDoubt() || l.applied.Term != l.term {
		return
	}
	if !l.ready {
		// No command gets the time zero, which in a command's KeyTime means that it is not set.
		l.ready, l.lastStamp = true, max(l.appliedTime, 1)
		l.clock = newClock(l.lastStamp, l.now, l.ElectionTimeout)
	}
	if l.tasks.period == 0 {
		*periods++
		l.tasks.start(*periods, l.health)
	}
	for len(l.uncommitted) > 0 && l.uncommitted[0].index <= l.commit {
		l.clock.commit(l.uncommitted[0].stamp, l.now)
		l.uncommitted, l.notices.committed = l.uncommitted[1:], l.now
	}
	if !l.proposeQueued() && len(l.uncommitted) == 0 {
		l.keepClockGoing()
	}
}

// nextEntryAt is [pipeline.nextStart] for entries.
func (l *leader) nextEntryAt() (at time.Time, ok bool) {
	bytes := 0
	for _, e := range l.uncommitted {
		bytes += e.bytes
	}
	if len(l.uncommitted) >= fewUncommitted && bytes >= maxUncommittedBytes {
		return time.Time{}, false
	}
	return newPipeline(l.roundTrip).nextStart(fewUncommitted, len(l.uncommitted), func(i int) time.Time { return l.uncommitted[i].proposed })
}

// proposeQueued proposes one entry of queued commands, unless too many are in flight. It reports
// whether it proposed one.
func (l *leader) proposeQueued() bool {
	for len(l.queue.batches) > 0 {
		if at, ok := l.nextEntryAt(); !ok {
			break
		} else if l.now.Before(at) {
			l.entryAt = at
			break
		}
		target := l.queue.batches[0].configuration
		if target == nil {
			l.propose(l.queue.next(), nil)
			return true
		}
		if !l.mayProposeConfChange(l.lastConfChange) {
			break
		}
		batches := l.queue.next()
		change, err := raftconf.ChangeBetween(l.config, *target)
		if err == nil {
			l.lastConfChange = l.lastIndex + 1
			l.propose(batches, change)
			return true
		}
		err = rsm.Errorf(rsm.ErrInvalid, "change the configuration from %+v to %+v: %w", l.config, *target, err)
		l.outbox.settle(Outcome{Serial: batches[0].bundle.GetCommands()[0].GetSerial(), Err: rsm.NotApplied(err)})
	}
	return false
}

// keepClockGoing proposes an empty entry if one is due. Replicas learn the cluster time only
// from entries, so without these no lease would expire in an idle cluster.
func (l *leader) keepClockGoing() {
	due := l.tasks.clockDue()
	if due == 0 {
		return // Nothing depends on the clock, so an idle cluster writes nothing.
	}
	if due <= l.lastStamp && l.appliedTime < l.lastStamp {
		// An entry that is late enough is on its way to the applier. More would only lengthen its backlog.
		due = rsm.Never
	}
	due = min(due, l.lastStamp.Add(l.ElectionTimeout/idleEntries))
	if wait := max(due, l.lastStamp.Add(minEmptyEntryGap)).Sub(l.clock.Read(l.now)); wait > 0 {
		l.entryAt = l.now.Add(wait)
	} else {
		l.propose(nil, nil)
	}
}

// propose appends one entry with the given batches to the log. Change, if set, is the change of
// configuration that the entry carries. The new entry's index is l.lastIndex+1, because the core
// handles Raft's Ready, which updates lastIndex, between any two calls.
func (l *leader) propose(batches []batch, change *pb.ConfChangeV2) {
	l.lastStamp = l.clock.stamp(l.now)
	entry := &wire.Entry{Time: int64(l.lastStamp), Bundles: make([]*wire.Bundle, len(batches))}
	for i, b := range batches {
		entry.Bundles[i] = b.bundle
	}
	data, err := proto.Marshal(entry)
	if err == nil && change != nil {
		change.Context = data
		err = l.raft.ProposeConfChange(change)
	} else if err == nil {
		err = l.raft.Propose(data)
	}
	// Raft drops a proposal only on a node that does not lead or is transferring leadership,
	// and neither can be so here. A dropped one would leave its proposers waiting for good.
	l.fail(err)
	l.startTiming(l.lastIndex+1, batches)
	l.noteProposal(batches)
	l.uncommitted = append(l.uncommitted, stampedEntry{l.lastIndex + 1, l.lastStamp, l.now, len(data)})
}

func (l *leader) tick() {
	l.publishHealth(true)
	l.tickApplyStall()
	l.tickCommitStall()
	for _, seat := range l.config.Seats() {
		f := l.follower(seat)
		if p := l.health.Seats[seat]; p.Answering && p.Match == l.lastIndex {
			f.undelivered = false
		}
		if f.sent.empty = (emptyAppend{}); f.snapshotFailed {
			f.snapshotFailed = false
			l.raft.ReportSnapshot(uint64(seat), raft.SnapshotFailure)
		}
	}
}

func (l *leader) setTimers() {
	l.wakeAt(l.entryAt)
	for _, t := range l.tasks.all {
		l.wakeAt(t.WakeAt)
		if len(t.held) > 0 {
			l.wakeAt(t.held[0].notBefore)
		}
	}
}

// sendSnapshot asks the driver to send the snapshot that Raft requests in m, a MsgSnap. Raft sends
// the recipient no more entries until it is told whether the snapshot was delivered.
func (l *leader) sendSnapshot(m *pb.Message) {
	// A replica that may have diverged sends no snapshot. The recipient would take on the same
	// state, which might make the wrong state the majority's.
	if l.follower(rsm.Seat(m.GetTo())).snapshotFailed = l.inDoubt(); !l.inDoubt() {
		l.out.SendSnapshots = append(l.out.SendSnapshots, m)
	}
}

// snapshotSent tells Raft whether a snapshot was delivered to a seat. A success is reported at
// once. A failure is reported at the next tick, because Raft sends another snapshot as soon as it
// hears of one.
func (l *leader) snapshotSent(to rsm.Seat, err error) {
	f := l.follower(to)
	if f.snapshotFailed, f.undelivered = err != nil, err != nil; err == nil {
		l.raft.ReportSnapshot(uint64(to), raft.SnapshotFinish)
	} else {
		l.Logger.Debug("a snapshot was not delivered", "seat", to, "reason", err)
	}
}
