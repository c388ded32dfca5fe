package membersvc

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// report logs what an edit changed. Only the leader does, since it has applied
// every earlier term: any other node may be replaying old entries.
func (s *Service) report(old *state, e *edit) {
	if !s.leading.Load() {
		return
	}
	for _, op := range e.running {
		if op.number > old.lastOperation {
			s.log.Info("membership operation started", "key", op.key, "request", op.request, "by", op.by)
		}
	}
	for _, c := range changes(old, e.state) {
		shown := c.member.shown(rsm.Health{})
		log := s.log.With("name", shown.GetName(), "role", membership.Role(shown.GetRole()), "address", shown.GetAddress())
		if c.kind == membership.EventChanged {
			log = log.With("change", difference(old.memberByID(c.member.id), c.member))
		}
		log.Info("member " + string(c.kind))
	}
	for _, op := range e.ended {
		// A request for what was already so is no news.
		if op.number <= old.lastOperation || len(e.ended) > 1 {
			s.log.Info("membership operation ended", "key", op.key, "request", op.request, "state", op.state)
		}
	}
	if e.policy != old.policy {
		s.log.Info("membership policy changed", "open", e.policy.Open, "voters", e.policy.Voters,
			"dead_after", e.policy.DeadAfter, "remove_after", e.policy.RemoveAfter)
	}
}

// reportObserver is report for a change of one observer.
func (s *Service) reportObserver(c observerChange) {
	if !s.leading.Load() {
		return
	}
	for _, event := range c.events {
		what := string(event)
		switch {
		case event != membership.EventHealth:
		case c.is.up():
			what = "is back"
		default:
			what = "is down"
		}
		s.log.Info("observer "+what, "name", c.subject().name())
	}
}

// difference says in words how a seated member has changed.
func difference(was, is *member) string {
	a, b := was.shown(rsm.Health{}), is.shown(rsm.Health{})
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
	note(!slices.EqualFunc(a.GetTags(), b.GetTags(), func(x, y *wire.Tag) bool { return proto.Equal(x, y) }), "has other tags")
	note(a.GetProtocol() != b.GetProtocol(), "went from protocol %d to %d", a.GetProtocol(), b.GetProtocol())
	return strings.Join(parts, "; ")
}

// silentTimeouts is how many election timeouts of silence are worth a line in
// the log. Silence counts from the start of the term, so an election causes none.
const silentTimeouts = 2

// absentees holds the seats that the leader has logged as silent in this term.
type absentees map[rsm.Seat]bool

// update logs each member that has fallen silent, or that answers again.
func (a absentees) update(log *slog.Logger, s *state, h rsm.Health, electionTimeout time.Duration) {
	maps.DeleteFunc(a, func(id rsm.Seat, _ bool) bool {
		m, _ := s.seat(id)
		return m == nil
	})
	for m, st := range s.seats() {
		p, observed := h.Seats[st.id]
		// The blocker of its operation speaks for one that is coming or going.
		arriving := st.holds() != voter && !st.proven
		leaving := !m.wanted() && len(m.goal.waits) == 0
		switch {
		case !observed:
		case a[st.id] && p.Answering:
			delete(a, st.id)
			log.Info("member is answering again", "name", m.name, "address", st.address)
		case a[st.id] || p.Answering || arriving || leaving || st != m.acting():
		case p.Silence >= silentTimeouts*electionTimeout:
			a[st.id] = true
			log.Warn("member is not answering", "name", m.name, "role", st.holds(), "address", st.address,
				"silent_for", p.Silence.Round(time.Millisecond))
		}
	}
}
