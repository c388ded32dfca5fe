package sim

import (
	"bytes"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// The invariants that several checks share.
const (
	electionSafety     = "one leader in a term"
	logMatching        = "log matching"
	leaderCompleteness = "leader completeness"
	durability         = "nothing leaves before it is durable"
	quorumCommit       = "an entry commits on a quorum"
	stateMachineSafety = "equal state at equal index"
	linearizability    = "linearizability"
	noNeedlessElection = "no needless election"
)

// raftChecker checks Raft's invariants, from every replica's messages and writes as they happen.
type raftChecker struct {
	w       *world
	leaders map[uint64]*leadership // By term.
	// lastElected was elected in lastTerm, the highest that has had a leader.
	lastElected *host
	lastTerm    uint64
	votes       map[ballot]rsm.Seat
	// entries has every entry that any log or message has held.
	entries map[core.EntryID]*entry
	// committed has the term of each committed entry, by index.
	committed []uint64
	// configs has each configuration that has been applied, oldest first.
	configs []configAt
}

type leadership struct {
	seat rsm.Seat
	// terms has the term of each entry of the leader's log that has been seen, from index first on.
	// Everything before first was committed when it was elected.
	first uint64
	terms []uint64
	// commit is the highest index that it was the first to commit.
	commit uint64
}

type ballot struct {
	voter rsm.Seat
	term  uint64
}

type entry struct {
	*pb.Entry
	previousTerm uint64
	// seen is when it first left its leader's core.
	seen instant
}

type configAt struct {
	index uint64
	rsm.Configuration
}

// record is what the checks remember of one replica.
type record struct {
	// config is the configuration that Raft uses. Recent has those that it has used in this step.
	config rsm.Configuration
	recent []rsm.Configuration
	// led is the last term in which it led, and electedAt when that began.
	led       uint64
	electedAt instant
	// mayCampaign is the term for which it has asked for pre-votes, or has been told to campaign.
	mayCampaign uint64
	// heard has when each seat last answered its append or heartbeat. HeardLeader is when it last
	// got one of those from the leader of leaderTerm, the highest term of any.
	heard       map[rsm.Seat]instant
	heardLeader instant
	leaderTerm  uint64
	// reported has when each seat sent the last of its progress reports to arrive. SteppedDown is the
	// last term whose leader has reported stepping down.
	reported    map[rsm.Seat]instant
	steppedDown uint64
	// foundLeader is when its leader last changed.
	foundLeader instant
	// toldGone says that this step has news of the end of a peer's process.
	toldGone bool
	// health has each Health that its tasks were given in the applier's present batch of jobs, and
	// the last one before that.
	health []rsm.Health
}

func newRaftChecker(w *world) raftChecker {
	return raftChecker{w: w, leaders: map[uint64]*leadership{}, votes: map[ballot]rsm.Seat{}, entries: map[core.EntryID]*entry{}, committed: []uint64{0}}
}

// commit returns the highest index that any leader has committed.
func (c *raftChecker) commit() uint64 { return uint64(len(c.committed) - 1) }

func (c *raftChecker) founded(first core.EntryID, config rsm.Configuration) {
	if c.commit() == 0 {
		c.committed, c.configs = append(c.committed, first.Term), []configAt{{first.Index, config}}
	}
}

// config returns the configuration as of an index that some replica has applied.
func (c *raftChecker) config(index uint64) (config rsm.Configuration) {
	for _, at := range c.configs {
		if at.index <= index {
			config = at.Configuration
		}
	}
	return config
}

// isQuorum reports whether the seats that count are a majority of each half of config.
func isQuorum(config rsm.Configuration, counts func(rsm.Seat) bool) bool {
	return isMajority(config.Voters, counts) && (!config.Joint() || isMajority(config.Outgoing, counts))
}

func isMajority(seats []rsm.Seat, counts func(rsm.Seat) bool) bool {
	n := 0
	for _, seat := range seats {
		if counts(seat) {
			n++
		}
	}
	return 2*n > len(seats)
}

// hasQuorum is isQuorum for any configuration that the replica has used in this step.
func (t *record) hasQuorum(counts func(rsm.Seat) bool) bool {
	return slices.ContainsFunc(t.recent, func(config rsm.Configuration) bool { return isQuorum(config, counts) })
}

func (c *raftChecker) elected(r *replica, term uint64) {
	w, log := c.w, r.directory.synced
	w.note(r.host.name, "is elected in term %d, as seat %d", term, r.seat)
	if earlier := c.leaders[term]; earlier != nil {
		w.violate(electionSafety, "%v is elected in term %d, as seat %d was before", r.host, term, earlier.seat)
	}
	if log.hard.Term != term || log.hard.Vote != uint64(r.seat) {
		w.violate(durability, "%v is elected in term %d, and its disk has %+v", r.host, term, log.hard)
	}
	c.voted(r, term, r.seat)
	if !r.record.hasQuorum(func(voter rsm.Seat) bool { return c.votes[ballot{voter, term}] == r.seat }) {
		w.violate(electionSafety, "%v is elected in term %d without a quorum of %+v", r.host, term, r.record.config)
	}
	for _, earlier := range sortedKeys(c.leaders) {
		if index := c.leaders[earlier].commit; earlier < term && !log.covers(core.EntryID{Index: index, Term: c.committed[index]}) {
			w.violate(leaderCompleteness, "%v is elected in term %d, and lacks entry %d, which term %d committed", r.host, term, index, earlier)
		}
	}
	l := &leadership{seat: r.seat, first: log.base.Index + 1}
	for _, e := range log.entries {
		l.terms = append(l.terms, e.GetTerm())
	}
	if len(c.leaders) > 0 {
		w.count(leaderChanged)
	}
	if r.record.config.Joint() {
		w.count(electedWhileJoint)
	}
	c.leaders[term], r.record.led, r.record.electedAt = l, term, w.now
	if term > c.lastTerm {
		c.lastElected, c.lastTerm = r.host, term
	}
	w.trigger(isElected, r.host)
}

// entryAt returns the entry at an index of a leader's log. Any that it has appended is of its own term.
func (c *raftChecker) entryAt(term, index uint64) core.EntryID {
	switch l := c.leaders[term]; {
	case index < l.first:
		return core.EntryID{Index: index, Term: c.committed[index]}
	case index-l.first < uint64(len(l.terms)):
		return core.EntryID{Index: index, Term: l.terms[index-l.first]}
	}
	return core.EntryID{Index: index, Term: term}
}

func (c *raftChecker) voted(r *replica, term uint64, candidate rsm.Seat) {
	b := ballot{r.seat, term}
	if earlier := c.votes[b]; earlier != 0 && earlier != candidate {
		c.w.violate(electionSafety, "%v votes for seat %d in term %d, and has voted for seat %d", r.host, candidate, term, earlier)
	}
	c.votes[b] = candidate
}

// saw checks consecutive entries, of which the first follows one of previousTerm. If two entries
// with the same index and term are always equal, and follow the same term, then so are the logs up to them.
func (c *raftChecker) saw(h *host, previousTerm uint64, entries []*pb.Entry) {
	for _, e := range entries {
		id := core.EntryID{Index: e.GetIndex(), Term: e.GetTerm()}
		if known := c.entries[id]; known == nil {
			c.entries[id] = &entry{e, previousTerm, c.w.now}
		} else if known.previousTerm != previousTerm || known.GetType() != e.GetType() || !bytes.Equal(known.GetData(), e.GetData()) {
			c.w.violate(logMatching, "%v has an entry %+v that differs from another's, or follows a different one", h, id)
		}
		previousTerm = id.Term
	}
}

// sending checks a frame against its sender's disk. It covers the rows for Raft's messages in
// the table in docs/reliability.md.
func (c *raftChecker) sending(r *replica, to rsm.Seat, p packet) {
	log := &r.directory.synced
	if p.frame.GetForward() != nil {
		c.w.trigger(forwards, r.host)
	}
	for _, m := range p.received.Messages() {
		term, durable := m.GetTerm(), true
		later, same := log.hard.Term > term, log.hard.Term == term
		switch m.GetType() {
		case pb.MsgPreVote:
			r.record.mayCampaign = max(r.record.mayCampaign, term)
		case pb.MsgVote:
			// The term's winner may have overwritten the log while the request waited for the disk.
			overwritten := len(log.entries) > 0 && log.entries[len(log.entries)-1].GetTerm() == term
			durable = later || same && log.hard.Vote == uint64(r.seat) && (overwritten || log.covers(core.EntryID{Index: m.GetIndex(), Term: m.GetLogTerm()}))
			if term > r.record.mayCampaign {
				c.w.violate(noNeedlessElection, "%v asks for votes in term %d without a pre-vote or a transfer", r.host, term)
			}
			c.voted(r, term, r.seat)
			c.w.trigger(campaigns, r.host)
		case pb.MsgVoteResp:
			if !m.GetReject() {
				durable = later || same && log.hard.Vote == uint64(to)
				c.voted(r, term, to)
				c.w.trigger(votes, r.host)
			}
		case pb.MsgAppResp:
			if !m.GetReject() && m.GetIndex() > 0 && c.leaders[term] != nil && c.leaders[term].seat == to {
				durable = later || same && log.covers(c.entryAt(term, m.GetIndex()))
				c.w.trigger(acknowledges, r.host)
			}
		case pb.MsgApp, pb.MsgHeartbeat, pb.MsgTimeoutNow:
			if l := c.leaders[term]; l == nil || l.seat != r.seat {
				c.w.violate(electionSafety, "%v sends %v in term %d, in which it was not elected", r.host, m.GetType(), term)
			}
			c.saw(r.host, m.GetLogTerm(), m.GetEntries())
			if m.GetType() == pb.MsgTimeoutNow {
				c.w.trigger(transfers, r.host)
			}
		default:
		}
		if !durable {
			c.w.violate(durability, "%v sends %s, and its disk has %+v and entries up to %d", r.host, describeFrame(p), log.hard, log.last())
		}
	}
}

func (t *record) received(now instant, from rsm.Seat, p packet) {
	if t.heard == nil {
		t.heard, t.reported = map[rsm.Seat]instant{}, map[rsm.Seat]instant{}
	}
	if report := p.frame.GetPulse(); report != nil {
		t.reported[from] = p.sent
		if report.GetSteppedDown() {
			t.steppedDown = max(t.steppedDown, report.GetTerm())
		}
	}
	for _, m := range p.received.Messages() {
		switch m.GetType() {
		case pb.MsgAppResp, pb.MsgHeartbeatResp:
			t.heard[from] = now
		case pb.MsgApp, pb.MsgHeartbeat:
			if m.GetTerm() >= t.leaderTerm {
				t.heardLeader, t.leaderTerm = now, m.GetTerm()
			}
		case pb.MsgTimeoutNow:
			t.mayCampaign = max(t.mayCampaign, m.GetTerm()+1)
		default:
		}
	}
}

// stepping is called before each step of a core, and stepped after it.
func (c *raftChecker) stepping(r *replica, events []core.Event) {
	t := &r.record
	t.recent = append(t.recent[:0], t.config)
	t.toldGone = slices.ContainsFunc(events, func(e core.Event) bool {
		d, ok := e.(core.Disconnected)
		return ok && d.Gone
	})
}

func (c *raftChecker) stepped(r *replica, effects *core.Effects) {
	w, t, status := c.w, &r.record, effects.Status
	if write := effects.Write; write != nil && len(write.Entries) > 0 {
		if term, err := r.directory.log.Term(write.Entries[0].GetIndex() - 1); err == nil {
			c.saw(r.host, term, write.Entries)
		}
	}
	if status.Commit > c.commit() {
		c.advanceCommit(r, status.Commit)
	}
	for _, job := range effects.Jobs {
		if job, ok := job.(core.ApplyEntries); ok {
			c.applying(r, job.Entries)
		}
	}
	old := r.status
	if status.Leader != old.Leader {
		t.foundLeader = w.now
	}
	forgotLeader := old.Leader != 0 && old.Leader != r.seat && status.Leader == 0 && status.Term == old.Term
	heardLately := t.leaderTerm == old.Term && w.now-t.heardLeader < timeout*98/100 // A clock may be 1% fast.
	mayBeLate := w.now-r.host.resumed <= timeout || w.settings.Scheduler.OneIn > 0  // It may not have handled that message yet.
	if forgotLeader && heardLately && !mayBeLate && !t.toldGone && t.steppedDown != old.Term {
		w.violate(noNeedlessElection, "%v gives up on a leader that it heard %v ago", r.host, w.now-t.heardLeader)
	}
	if status.Suspended != nil {
		w.violate(stateMachineSafety, "%v is suspended: %v", r.host, status.Suspended)
	}
	if effects.Health != nil && effects.Health.Leader == r.seat {
		w.members.published(r, *effects.Health)
	}
}

// advanceCommit is called when a replica is the first to commit an index.
func (c *raftChecker) advanceCommit(r *replica, index uint64) {
	w, term := c.w, r.record.led
	if term == 0 || c.entryAt(term, index).Term != term || c.entries[c.entryAt(term, index)] == nil {
		w.violate(quorumCommit, "%v is the first to commit entry %d, which it did not append as the leader", r.host, index)
	}
	if !r.record.hasQuorum(func(seat rsm.Seat) bool {
		d := w.members.seats[seat]
		return d != nil && d.synced.covers(core.EntryID{Index: index, Term: term})
	}) {
		w.violate(quorumCommit, "%v commits entry %d, which is not synced on a quorum of %+v", r.host, index, r.record.config)
	}
	if last := c.entryAt(term, c.commit()); last.Term != c.committed[last.Index] {
		w.violate(leaderCompleteness, "%v commits a log that lacks the committed entry %d", r.host, last.Index)
	}
	for next := c.commit() + 1; next <= index; next++ {
		id := c.entryAt(term, next)
		c.committed = append(c.committed, id.Term)
		w.commands.committed(c.entries[id])
		if c.entries[id].GetType() != pb.EntryNormal {
			w.trigger(commitsChange, r.host)
		}
	}
	c.leaders[term].commit = index
	w.trigger(commits, r.host)
}

// applying checks the entries that a core gives its applier.
func (c *raftChecker) applying(r *replica, entries []*pb.Entry) {
	log := &r.directory.synced
	for _, e := range entries {
		switch id := (core.EntryID{Index: e.GetIndex(), Term: e.GetTerm()}); {
		case id.Index > c.commit() || c.committed[id.Index] != id.Term:
			c.w.violate(stateMachineSafety, "%v applies the entry %+v, which is not committed", r.host, id)
		case !log.covers(id):
			c.w.violate(durability, "%v applies entry %d, which it has not synced", r.host, id.Index)
		case e.GetType() != pb.EntryNormal && log.hard.Commit < id.Index:
			c.w.violate(durability, "%v applies the change of configuration in entry %d, and its disk has %+v", r.host, id.Index, log.hard)
		}
	}
}

// synced checks a log as it becomes durable.
func (c *raftChecker) synced(d *directory, next logImage) {
	switch old, hard := d.synced.hard, next.hard; {
	case hard.Term < old.Term || hard.Term == old.Term && old.Vote != 0 && hard.Vote != old.Vote:
		c.w.violate(electionSafety, "the disk of %v goes from %+v to %+v", d.host, old, hard)
	case hard.Commit > c.commit() || !next.covers(core.EntryID{Index: hard.Commit, Term: c.committed[hard.Commit]}):
		c.w.violate(stateMachineSafety, "%v stores %d as its commit index, and does not have such a committed entry", d.host, hard.Commit)
	}
}

// stored takes the report of a transaction.
func (c *raftChecker) stored(r *replica, a core.Applied) {
	r.directory.everApplied = max(r.directory.everApplied, a.Last.Index)
	if a.Change == nil {
		return
	}
	last, next := c.configs[len(c.configs)-1], *a.Configuration
	if a.Last.Index > last.index {
		c.w.note(r.host.name, "applies %+v, in entry %d", next, a.Last.Index)
		c.w.members.reconfigured(r, last.Configuration, next)
		c.configs = append(c.configs, configAt{a.Last.Index, next})
	}
	if next.Joint() {
		c.w.trigger(entersJoint, r.host)
	} else if c.config(a.Last.Index - 1).Joint() {
		c.w.trigger(leavesJoint, r.host)
	}
}

// configured checks the configuration that Raft itself has come to use.
func (c *raftChecker) configured(r *replica, e trace.Configured) {
	if want := c.config(e.Index); !slices.Equal(e.Configuration.Voters, want.Voters) || !slices.Equal(e.Configuration.Outgoing, want.Outgoing) {
		c.w.violate(stateMachineSafety, "Raft on %v uses %+v as of entry %d, where the log has %+v", r.host, e.Configuration, e.Index, want)
	}
	r.record.config, r.record.recent = e.Configuration, append(r.record.recent, e.Configuration)
}
