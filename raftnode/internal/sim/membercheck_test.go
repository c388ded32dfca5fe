package sim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/storage"
)

const (
	oneCluster    = "one cluster"
	oneDiskInSeat = "a seat belongs to one disk"
	oneMember     = "a name stays one member"
	safeChanges   = "members change only in safe steps"
)

// memberChecker checks who is in the cluster, on which disk, and how that changes.
type memberChecker struct {
	// policies counts the changes of policy.
	policies int
	w        *world
	// cluster is the ID that the first founder stored.
	cluster uuid.UUID
	// directories has every directory that has existed, by its disk ID, and seats that of each seat
	// that has been given out.
	directories map[uuid.UUID]*directory
	seats       map[rsm.Seat]*directory
	// ids has the UUID of each name.
	ids map[string]uuid.UUID
	// roster is the latest that any replica has applied, or nil before the first command.
	roster *membersvc.RosterView
	// proposed is the last configuration that a leader has proposed.
	proposed rsm.Configuration
	// requestedAt is the index of the last request that came while the roster matched the goal.
	requestedAt uint64
	// requestPending says that another request has come since, and no step.
	requestPending bool
	// operations has the running operations by key, and lastOperation is the number of the newest.
	operations    map[string]operation
	lastOperation uint64
}

func newMemberChecker(w *world) memberChecker {
	return memberChecker{
		w: w, directories: map[uuid.UUID]*directory{}, seats: map[rsm.Seat]*directory{}, ids: map[string]uuid.UUID{}, operations: map[string]operation{},
	}
}

// storing checks an identity as it becomes durable.
func (c *memberChecker) storing(d *directory, id storage.Identity) {
	w, old := c.w, d.identity
	if id.Disk != old.Disk || old.Seat != 0 && id.Seat != old.Seat || old.Tombstone != nil && id.Tombstone == nil {
		w.violate(oneDiskInSeat, "%v, on seat %d, stores another disk's identity, another seat, or none of its removal", d.host, old.Seat)
	}
	if c.cluster = cmp.Or(c.cluster, id.ClusterID); id.ClusterID != c.cluster {
		if p := d.host.process; w.settings.Seedless && d.host.index == 0 && c.couldNotKnow(p) {
			w.count(secondClusterExcused)
			w.ended = true
			return
		}
		w.violate(oneCluster, "%v enters cluster %v, and there is a cluster %v", d.host, id.ClusterID, c.cluster)
	}
	record, err := fsm.Founding(id)
	w.must(err)
	for i, founder := range record.GetFounders() {
		c.seated(rsm.Seat(i+1), founder)
	}
	if c.seats[rsm.Seat(id.Seat)] != d {
		w.violate(oneDiskInSeat, "%v stores seat %d, which the cluster has not given to its disk", d.host, id.Seat)
	}
}

// couldNotKnow reports whether a founder that has lost its disk, and has no seeds, had no way to
// learn of its old cluster: it waited for a member's call, and got none that it could follow up.
func (c *memberChecker) couldNotKnow(p *process) bool {
	w := c.w
	listed := c.roster != nil && slices.ContainsFunc(c.roster.Servers(), func(s *wire.Server) bool { return s.GetAddress() == p.host.address })
	dialled := p.dialled != 0 && p.dialled < p.started+timeout
	othersStayedUp := !slices.ContainsFunc(w.hosts, func(h *host) bool {
		return h != p.host && h.deployed && (h.replica() == nil || h.process.started > p.started)
	})
	informed := listed && dialled && othersStayedUp && w.network.reachableSince(p.host, p.dialled)
	return w.now-p.started > timeout && !informed
}

// seated records that a seat has been given to the disk that made a claim.
func (c *memberChecker) seated(seat rsm.Seat, claim *wire.Claim) {
	d, id, name := c.directories[uuid.UUID(claim.GetDisk())], uuid.UUID(claim.GetId()), claim.GetNameKey()
	if earlier := c.seats[seat]; earlier != nil && earlier != d {
		c.w.violate(oneDiskInSeat, "seat %d goes to a disk of %v, and was given to one of %v", seat, d.host, earlier.host)
	}
	if earlier, known := c.ids[name]; known && earlier != id || name != d.host.member {
		c.w.violate(oneMember, "%v has the name %q and the ID %v, and that name had the ID %v", d.host, name, id, earlier)
	}
	c.seats[seat], c.ids[name] = d, id
}

// applied checks the roster after a membership command, when the first replica applies that.
func (c *memberChecker) applied(e trace.Applied, next membersvc.RosterView) {
	if e.Rejection == nil {
		command := &wire.MembershipCommand{}
		c.w.must(proto.Unmarshal(e.Command, command))
		c.checkCommand(command, e.Stamp.Index)
		c.checkOperations(command, e.Result, next)
	}
	if c.version() == next.Version() {
		c.roster = &next
		return
	}
	servers := next.Servers()
	for _, s := range servers {
		seat := rsm.Seat(s.GetSeat())
		isNew := c.seats[seat] == nil
		if c.seated(seat, next.Claim(seat)); isNew {
			c.admitted(seat, servers, next)
		}
	}
	if old := c.roster; old != nil {
		for _, s := range old.Servers() {
			// A seat that waits for nothing has the role that the goal gives it.
			seat := rsm.Seat(s.GetSeat())
			was, is := old.Role(seat), next.Role(seat)
			last := was != 0 && is == 0 && !slices.ContainsFunc(servers, func(o *wire.Server) bool { return strings.EqualFold(o.GetName(), s.GetName()) })
			if (last || was == membership.Learner && is == membership.Voter) && old.WaitingFor(seat) == "" {
				c.w.violate(safeChanges, "seat %d is promoted or dropped, which the goal does not ask for", seat)
			}
			if next.Claim(seat) == nil && next.Tombstone(seat) == nil {
				c.w.violate(oneDiskInSeat, "seat %d leaves the roster without a tombstone", seat)
			}
		}
	}
	c.roster = &next
}

// checkCommand checks a membership command that has taken effect, against the roster before it.
func (c *memberChecker) checkCommand(command *wire.MembershipCommand, index uint64) {
	old := c.roster
	if command.GetPolicy() != nil || command.GetPolicySwap() != nil {
		c.policies++
	}
	// A request that is undone and made again may look to the leader as if it had stood all along.
	switch {
	case command.GetStep() != nil:
		c.requestPending = false
	case command.GetRequest() == nil:
	case old != nil && !atGoal(*old):
		c.requestPending = true
	case !c.requestPending:
		c.requestedAt = index
	}
	for _, id := range command.GetStep().GetProve() {
		seat, configs := rsm.Seat(id), c.w.raft.configs
		votes := slices.Contains(configs[len(configs)-1].Voters, seat)
		if had := c.w.raft.config(c.seats[seat].everApplied); !slices.Contains(had.Seats(), seat) || votes && !slices.Contains(had.Voters, seat) {
			c.w.violate("an operation is done only when its member knows its role", "seat %d counts as proven, and has applied only %+v", seat, had)
		}
	}
	if admission := command.GetAdmission(); admission != nil && old != nil {
		for _, holder := range old.Judge(admission.GetClaim()).Holders {
			if !slices.Contains(admission.GetProbed(), holder.GetSeat()) {
				c.w.violate(oneMember, "a new disk displaces seat %d, which nobody has found to be silent", holder.GetSeat())
			}
		}
	}
}

func atGoal(roster membersvc.RosterView) bool {
	return len(roster.Running(rsm.Health{})) == 0 &&
		!slices.ContainsFunc(roster.Servers(), func(s *wire.Server) bool { return roster.WaitingFor(rsm.Seat(s.GetSeat())) != "" })
}

// admitted checks a seat that has just been given out.
func (c *memberChecker) admitted(seat rsm.Seat, servers []*wire.Server, roster membersvc.RosterView) {
	d := c.seats[seat]
	if d.host.process == nil && c.hasTwin(d.host) { // It was refused, and an earlier claim of its own has succeeded since.
		c.w.after(nil, 0, c.w.reconcile)
	}
	for earlier, other := range c.seats {
		if other == d && earlier != seat {
			c.w.violate(oneDiskInSeat, "the disk of %v, which had a seat, is given seat %d", d.host, seat)
		}
	}
	for _, s := range servers {
		old := c.seats[rsm.Seat(s.GetSeat())]
		if s.GetSeat() >= uint64(seat) || old.host.member != d.host.member {
			continue
		}
		c.w.count(diskReplaced)
		r, claimant := old.host.replica(), d.host.process
		if r == nil || r.directory != old || claimant == nil || d.host.starts > 1 { // The claim may be an earlier process's.
			continue
		}
		if c.wantsNewDisk(d.host.member) {
			continue
		}
		if ranThroughout := r.process.started < claimant.started; ranThroughout && roster.Role(r.seat) != 0 && c.w.network.reachableSince(old.host, claimant.started) {
			c.w.violate(oneMember, "%v is given the name %q, under which %v is running", d.host, d.host.member, old.host)
		}
	}
}

// running checks a replica as it starts.
func (c *memberChecker) running(r *replica) {
	if d := r.directory; c.seats[r.seat] != d || d.damaged || d.identity.Tombstone != nil {
		c.w.violate(oneDiskInSeat, "%v runs Raft on seat %d, on a directory that is damaged, removed or not that seat's", r.host, r.seat)
	}
}

// evicted checks a replica that gives up its seat.
func (c *memberChecker) evicted(r *replica) {
	if c.roster == nil || c.roster.Tombstone(r.seat) == nil {
		c.w.violate(oneDiskInSeat, "%v gives up seat %d, which has not been dropped", r.host, r.seat)
	}
}

// settingAside checks that a directory is given up only when it has been removed or is damaged.
func (c *memberChecker) settingAside(d *directory) {
	seat := c.seatOf(d)
	switch {
	case c.roster != nil && c.roster.Tombstone(seat) != nil:
		c.w.count(removedAndReadded)
	case !d.damaged || d.essential:
		c.w.violate("no needed data is set aside", "%v sets aside the directory of seat %d, which is intact, or may have the last copy of some writes", d.host, seat)
	}
}

// reconfigured checks that voters change only through a joint configuration, and are demoted before
// they are dropped.
func (c *memberChecker) reconfigured(r *replica, from, to rsm.Configuration) {
	kept := slices.Concat(to.Voters, to.Learners)
	dropsVoter := slices.ContainsFunc(slices.Concat(from.Voters, from.Outgoing), func(s rsm.Seat) bool { return !slices.Contains(kept, s) })
	addsVoter := slices.ContainsFunc(to.Voters, func(s rsm.Seat) bool { return !slices.Contains(from.Seats(), s) })
	oneStep := slices.Equal(to.Voters, from.Voters)
	if to.Joint() {
		c.w.count(jointEntered)
		oneStep = !from.Joint() && slices.Equal(to.Outgoing, from.Voters)
	}
	if dropsVoter || addsVoter || !oneStep {
		c.w.violate(safeChanges, "%v goes from %+v straight to %+v", r.host, from, to)
	}
	var names []string
	for _, seat := range to.Voters {
		name := c.seats[seat].host.member
		if slices.Contains(names, name) {
			c.w.violate(oneMember, "%q has two votes in %+v", name, to)
		}
		names = append(names, name)
	}
}

// assigned notes a job as the applier takes it.
func (*memberChecker) assigned(r *replica, job core.Job) {
	switch job := job.(type) {
	case core.StartTasks:
		r.record.health = append(r.record.health, job.Health)
	case core.UpdateHealth:
		r.record.health = append(r.record.health, job.Health)
	}
}

// requested checks what one of the leader's tasks asks for.
func (c *memberChecker) requested(r *replica, e core.TaskStepped) {
	request := e.Effects.Request
	if request != nil && e.Service == rsm.Leases {
		c.w.trigger(proposesExpiry, r.host)
	}
	if request == nil || request.Configuration == nil {
		return
	}
	c.proposed = *request.Configuration
	c.w.trigger(proposesChange, r.host)
	to := c.proposed
	if !to.Joint() {
		return
	}
	allowedBy := func(h rsm.Health) bool {
		healthy := func(seat rsm.Seat) bool { return h.Seats[seat].Answering && h.Seats[seat].CaughtUp }
		promotesUnhealthy := slices.ContainsFunc(to.Voters, func(s rsm.Seat) bool { return !healthy(s) && !slices.Contains(to.Outgoing, s) })
		return isQuorum(to, healthy) && !promotesUnhealthy
	}
	if !slices.ContainsFunc(r.record.health, allowedBy) {
		c.w.violate(safeChanges, "%v proposes %+v, which promotes an unhealthy seat or has no healthy quorum", r.host, to)
	}
	// Health can be out of date, but a seat that has stored the request was alive after it was made.
	// A leader whose applier is behind may not have seen the request yet.
	if since := c.requestedAt; since <= r.directory.state.applied.Index && !isQuorum(to, func(seat rsm.Seat) bool {
		return c.seats[seat].synced.covers(core.EntryID{Index: since, Term: c.w.raft.committed[since]})
	}) {
		c.w.violate(safeChanges, "%v proposes %+v, and no quorum of that has stored the request, in entry %d", r.host, to, since)
	}
}

// version returns the roster's version, or zero if no membership command has been applied.
func (c *memberChecker) version() uint64 {
	if c.roster == nil {
		return 0
	}
	return c.roster.Version()
}

// listed reports whether the roster has a host's member at the host's address.
func (c *memberChecker) listed(h *host) bool {
	return c.roster != nil && slices.ContainsFunc(c.roster.Servers(), func(s *wire.Server) bool {
		return s.GetAddress() == h.address && strings.EqualFold(s.GetName(), h.member)
	})
}

func (c *memberChecker) hasTwin(h *host) bool {
	return slices.ContainsFunc(c.w.hosts, func(other *host) bool { return other != h && other.member == h.member })
}

// seatOf returns the seat that was given to a directory, or zero. Its process may never have learned of it.
func (c *memberChecker) seatOf(d *directory) rsm.Seat {
	for seat, to := range c.seats {
		if to == d {
			return seat
		}
	}
	return 0
}
