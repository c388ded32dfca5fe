package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// RosterView is the roster and the goal at one moment, by seat. It never changes, and the caller
// may keep and change what its methods return.
type RosterView struct{ applied *state }

func (s RosterView) Version() uint64 { return s.applied.version }

func (s RosterView) Joint() bool { return s.applied.joint() }

func (s RosterView) Servers() []*wire.Server {
	var servers []*wire.Server
	for m, st := range s.applied.seats() {
		servers = append(servers, m.server(st))
	}
	slices.SortFunc(servers, func(a, b *wire.Server) int { return cmp.Compare(a.GetSeat(), b.GetSeat()) })
	return servers
}

func (s RosterView) Claim(seat rsm.Seat) *wire.Claim {
	m, st := s.applied.seat(seat)
	if m == nil {
		return nil
	}
	return proto.CloneOf(&wire.Claim{
		Name: m.name, NameKey: m.key, Id: m.id[:], IdFixed: true, Disk: st.disk[:],
		Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
		Machine: st.machine, MachineVersion: st.machineVersion,
	})
}

func (s RosterView) Tombstone(seat rsm.Seat) *wire.Tombstone {
	if i, ok := s.applied.searchTombstone(seat); ok {
		return proto.CloneOf(s.applied.tombstones[i].Tombstone)
	}
	return nil
}

// Role returns the role that a seat holds, or zero. A seat in either half of a joint
// configuration is a voter.
func (s RosterView) Role(seat rsm.Seat) membership.Role {
	if _, st := s.applied.seat(seat); st != nil {
		return st.holds()
	}
	return none
}

// WaitingFor says what must happen for a seat to hold the role that the goal gives it. It returns
// "" if the seat holds that role, or only waits for its replacement to arrive.
func (s RosterView) WaitingFor(seat rsm.Seat) string {
	m, st := s.applied.seat(seat)
	if m == nil {
		if t := s.Tombstone(seat); t != nil {
			return RemovalError(t).Error()
		}
		return "a seat in the roster"
	}
	switch role := st.holds(); {
	case st.abandoned:
		return "its seat to be dropped: " + m.goal.reason
	case role == none:
		return "the leader to add it as a learner"
	case role == m.goal.role && (st == m.current() || role == voter || !m.votes()):
		return ""
	case m.goal.role != voter && len(m.goal.waits) > 0:
		return ""
	case !m.wanted():
		return "its removal, which " + quote(m.goal.by) + " asked for"
	case st != m.current():
		return "its seat to be dropped: another disk has taken its place"
	case m.goal.role == learner:
		return "its demotion to learner"
	case st != m.candidate():
		return "another disk to take its place"
	case len(m.goal.waits) > 0:
		return "its promotion to voter, together with the arrival of " + quote(s.applied.names(m.goal.waits)...)
	}
	return "its promotion to voter, once it has caught up"
}

func (s RosterView) Judge(c *wire.Claim) Verdict {
	v, _ := s.applied.judge(c)
	if v.Tombstone != nil {
		v.Tombstone = proto.CloneOf(v.Tombstone)
	}
	return v
}

func (s RosterView) Tolerance(h rsm.Health) int {
	config := s.applied.configuration()
	spare := func(voters []rsm.Seat) int { return max(margin(voters, healthy(h))-1, 0) / 2 }
	if config.Joint() {
		return min(spare(config.Voters), spare(config.Outgoing))
	}
	return spare(config.Voters)
}

// Running returns the running operations, oldest first.
func (s RosterView) Running(h rsm.Health) (running []membership.Status) {
	for _, op := range s.applied.running {
		running = append(running, membership.Status{
			Key: op.key, Request: op.request, By: op.by, Reason: op.reason, State: op.state, WaitingFor: s.applied.blocker(op, h),
		})
	}
	return running
}

// RemovalError says who dropped a seat, when and why.
func RemovalError(t *wire.Tombstone) error {
	text := strconv.Quote(t.GetName()) + " was removed from the cluster"
	if t.GetSucceeded() {
		text = "another disk took this one's place as " + strconv.Quote(t.GetName())
	}
	text += " at " + time.Unix(t.GetUnixTime(), 0).UTC().Format(time.RFC3339)
	if t.GetBy() != "" {
		text += fmt.Sprintf(", as asked by %q", t.GetBy())
	}
	if t.GetReason() != "" {
		text += fmt.Sprintf(", for the reason %q", t.GetReason())
	}
	return rsm.Errorf(rsm.ErrRemoved, "%s", text)
}
