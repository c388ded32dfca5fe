package sim

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// operation is a request for a change of members that has been applied.
type operation struct {
	request *wire.MembershipRequest
	// held is the seat on which the first member that it names then had a role, or zero.
	held rsm.Seat
}

// renews reports whether the operation replaces a member with itself, which lets a blank disk take
// the name while the old one still runs.
func (op operation) renews(name string) bool {
	return op.request.GetKind() == wire.MembershipRequest_REPLACE &&
		!slices.ContainsFunc(op.request.GetMembers(), func(m *wire.MembershipRef) bool { return m.GetNameKey() != name })
}

func (c *memberChecker) wantsNewDisk(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.operations)), func(op operation) bool { return op.renews(name) })
}

// isBeingReplaced reports whether a Replace of a member is running. A second one may then ask for the
// same move, or replace the newcomer that has taken the member's vote.
func (c *memberChecker) isBeingReplaced(member *wire.MembershipRef) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.operations)), func(op operation) bool {
		return op.request.GetKind() == wire.MembershipRequest_REPLACE && op.request.GetMembers()[0].GetNameKey() == member.GetNameKey()
	})
}

// checkOperations follows the running operations through a command, and checks those that it finishes.
func (c *memberChecker) checkOperations(command *wire.MembershipCommand, result []byte, roster membersvc.RosterView) {
	if request := command.GetRequest(); request != nil {
		status := &wire.MembershipStatus{}
		c.w.must(proto.Unmarshal(result, status))
		if status.GetNumber() > c.lastOperation { // It is not a repeat.
			op := operation{request: request}
			first := request.GetMembers()[0]
			if seats := seatsOf(roster, first); len(seats) == 1 && roster.Role(seats[0]) != 0 && !c.isBeingReplaced(first) {
				op.held = seats[0]
			}
			c.lastOperation, c.operations[status.GetKey()] = status.GetNumber(), op
			if membership.State(status.GetState()) == membership.Done {
				c.checkDone(op, roster)
			}
		}
	}
	if len(c.operations) == 0 {
		return
	}
	running := roster.Running(rsm.Health{})
	for _, key := range sortedKeys(c.operations) {
		if !slices.ContainsFunc(running, func(s membership.Status) bool { return s.Key == key }) {
			if command.GetStep() != nil { // A step can end an operation in no other way.
				c.checkDone(c.operations[key], roster)
			}
			delete(c.operations, key)
		}
	}
}

// checkDone checks that the members are as a finished operation asked.
func (c *memberChecker) checkDone(op operation, roster membersvc.RosterView) {
	members := op.request.GetMembers()
	// has reports whether a member is on one seat, in one of the roles.
	has := func(member *wire.MembershipRef, roles ...membership.Role) bool {
		seats := seatsOf(roster, member)
		return len(seats) == 1 && slices.Contains(roles, roster.Role(seats[0]))
	}
	var met bool
	switch op.request.GetKind() {
	case wire.MembershipRequest_REMOVE:
		met = len(seatsOf(roster, members[0])) == 0
	case wire.MembershipRequest_ADD_LEARNER: // This demotes nobody.
		met = has(members[0], membership.Learner, membership.Voter)
	case wire.MembershipRequest_DEMOTE:
		met = has(members[0], membership.Learner)
	case wire.MembershipRequest_REPLACE:
		met = has(members[1], membership.Learner, membership.Voter) && !slices.Contains(seatsOf(roster, members[0]), op.held)
	default:
		met = !slices.ContainsFunc(members, func(member *wire.MembershipRef) bool { return !has(member, membership.Voter) })
	}
	if !met {
		c.w.violate("an operation is done only when its request is met", "%v is done, and the seats are %v", op.request, roster.Servers())
	}
}

func seatsOf(roster membersvc.RosterView, member *wire.MembershipRef) (seats []rsm.Seat) {
	for _, s := range roster.Servers() {
		if strings.EqualFold(s.GetName(), member.GetName()) {
			seats = append(seats, rsm.Seat(s.GetSeat()))
		}
	}
	return seats
}
