package membersvc

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

// logEdit logs what an edit changed. Only the leader logs it, because the leader has applied all
// earlier terms, and any other node may be replaying old entries.
func (s *Service) logEdit(old *state, e *edit) {
	if !s.leading {
		return
	}
	for _, op := range e.running {
		if op.number > old.lastOperation {
			s.log.Info("membership operation started", "key", op.key, "request", op.request, "by", op.by)
		}
	}
	for _, c := range changes(old, e.state) {
		m := c.member.encode(rsm.Health{})
		log := s.log.With("name", m.GetName(), "role", membership.Role(m.GetRole()), "address", m.GetAddress())
		if c.kind == membership.EventChanged {
			log = log.With("change", difference(old.memberByID(c.member.id), c.member))
		}
		log.Info("member " + string(c.kind))
	}
	for _, op := range e.ended {
		// Skip an operation that was done as soon as it started, unless it ended others.
		if op.number <= old.lastOperation || len(e.ended) > 1 {
			s.log.Info("membership operation ended", "key", op.key, "request", op.request, "state", op.state)
		}
	}
	if e.policy != old.policy {
		s.log.Info("membership policy changed", "open", e.policy.Open, "voters", e.policy.Voters,
			"dead_after", e.policy.DeadAfter, "remove_after", e.policy.RemoveAfter,
			"leader_members", e.policy.LeaderMembers, "leader_zones", e.policy.LeaderZones, "last_resort", e.policy.LastResort)
	}
}

// logObserver logs a change of one observer, also on the leader only.
func (s *Service) logObserver(c observerChange) {
	if !s.leading {
		return
	}
	for _, event := range c.events {
		what := string(event)
		if event == membership.EventHealth && c.is.up() {
			what = "is back"
		} else if event == membership.EventHealth {
			what = "is down"
		}
		s.log.Info("observer "+what, "name", cmp.Or(c.is, c.was).name())
	}
}

// difference describes how a seated member has changed.
func difference(was, is *member) string {
	a, b := was.encode(rsm.Health{}), is.encode(rsm.Health{})
	var parts []string
	note := func(changed bool, format string, args ...any) {
		if changed {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	tookOver := !b.GetChangingDisk() && is.seats[0].id != was.seats[0].id
	note(tookOver, "a new disk took over")
	note(!a.GetChangingDisk() && b.GetChangingDisk(), "a new disk is catching up")
	note(a.GetChangingDisk() && !b.GetChangingDisk() && !tookOver, "it keeps its old disk")
	note(a.GetRole() != b.GetRole(), "was a %v", membership.Role(a.GetRole()))
	note(a.GetName() != b.GetName(), "was named %q", a.GetName())
	note(a.GetAddress() != b.GetAddress(), "was at %s", a.GetAddress())
	note(a.GetZone() != b.GetZone(), "moved from zone %q to %q", a.GetZone(), b.GetZone())
	note(!slices.EqualFunc(a.GetTags(), b.GetTags(), sameTag), "has other tags")
	note(a.GetBuild() != b.GetBuild(), "went from build %q to %q", a.GetBuild(), b.GetBuild())
	note(a.GetLibrary() != b.GetLibrary() && b.GetLibrary() != b.GetBuild(), "went from quorate %q to %q", a.GetLibrary(), b.GetLibrary())
	note(a.GetMachine() != b.GetMachine() || a.GetMachineVersion() != b.GetMachineVersion(), "now has %s", rsm.DescribeMachine(b.GetMachine(), b.GetMachineVersion()))
	note(a.GetProtocol() != b.GetProtocol(), "went from protocol %d to %d", a.GetProtocol(), b.GetProtocol())
	return strings.Join(parts, "; ")
}

// silentTimeouts is how many election timeouts a member must be silent for before that is logged.
// Silence is counted from the start of the term, so an election alone logs nothing.
const silentTimeouts = 2

// silentSeats holds the seats that the leader has logged as silent in this term.
type silentSeats map[rsm.Seat]bool

// update logs each member that has become silent, or that is answering again.
func (a silentSeats) update(log *slog.Logger, s *state, h rsm.Health, electionTimeout time.Duration) {
	maps.DeleteFunc(a, func(seat rsm.Seat, _ bool) bool { m, _ := s.seat(seat); return m == nil })
	for m, st := range s.seats() {
		p, observed := h.Seats[st.id]
		// A member that is joining or leaving is not logged. Its operation's WaitingFor reports its
		// silence instead.
		arriving := st.holds() != voter && !st.proven
		leaving := !m.wanted() && len(m.goal.waits) == 0
		switch {
		case !observed:
		case a[st.id] && p.Answering:
			delete(a, st.id)
			log.Info("member is answering again", "name", m.name, "address", st.address)
		case a[st.id] || p.Answering || arriving || leaving || st != m.activeSeat():
		case p.Silence >= silentTimeouts*electionTimeout:
			a[st.id] = true
			log.Warn("member is not answering", "name", m.name, "role", st.holds(), "address", st.address,
				"silent_for", p.Silence.Round(time.Millisecond))
		}
	}
}
