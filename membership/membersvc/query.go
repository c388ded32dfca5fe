package membersvc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// Query implements [rsm.Service]. It reads the observers from view, and the servers from the
// published state, which includes every acknowledged command.
func (s *Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.MembershipQuery
	if err := proto.Unmarshal(query, &q); err != nil {
		return nil, rsm.Errorf(rsm.ErrInvalid, "the membership query does not decode: %w", err)
	}
	answer, err := s.answer(&q, observers{view})
	if err != nil {
		return nil, err
	}
	return proto.Marshal(answer)
}

func (s *Service) answer(q *wire.MembershipQuery, o observers) (proto.Message, error) {
	view, _ := s.Roster()
	applied := view.state
	health, _ := s.health()
	switch kind := q.GetKind().(type) {
	case *wire.MembershipQuery_Roster:
		return applied.roster(health, &wire.ObserverHeader{Count: o.header().GetCount()}, s.versions.Load()), nil
	case *wire.MembershipQuery_EveryoneAfter:
		roster := &wire.MembershipRoster{}
		if kind.EveryoneAfter == "" {
			roster = applied.roster(health, o.header(), s.versions.Load())
		}
		o.page(roster, kind.EveryoneAfter)
		return roster, nil
	case *wire.MembershipQuery_Operation:
		return s.status(kind.Operation, health)
	case *wire.MembershipQuery_OperationsAfter:
		return s.statuses(kind.OperationsAfter, health), nil
	case *wire.MembershipQuery_DryRun:
		return s.dryRun(kind.DryRun, health, o)
	case *wire.MembershipQuery_Policy:
		return applied.policy.Encode(), nil
	case *wire.MembershipQuery_CanStop:
		servers := slices.DeleteFunc(kind.CanStop.GetMembers(), func(ref *wire.MembershipRef) bool { return o.find(ref).exists() })
		return applied.canStop(servers, health)
	case *wire.MembershipQuery_Voter:
		if found := o.find(kind.Voter); found.exists() {
			return nil, rsm.Errorf(rsm.ErrInvalid, "%s is an observer, so it cannot lead", quote(found.name()))
		}
		return applied.findVoter(kind.Voter)
	}
	return nil, rsm.Errorf(rsm.ErrInvalid, "this version does not know that kind of membership query")
}

// operation returns the latest published state, and the operation with the given key as of that
// state, or nil.
func (s *Service) operation(key string) (*state, *operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	applied := s.history[len(s.history)-1]
	return applied, cmp.Or(applied.runningKey(key), s.outcomes[key])
}

func (s *Service) status(key string, h rsm.Health) (*wire.MembershipStatus, error) {
	applied, op := s.operation(key)
	if op == nil {
		return nil, unknownOperation(key)
	}
	return applied.status(op, h), nil
}

func (s *state) status(op *operation, h rsm.Health) *wire.MembershipStatus {
	status := op.status()
	if op.state == membership.Running {
		status.WaitingFor = s.blocker(op, h)
	}
	return status
}

// pageBytes keeps each page of a listing well under the limit on a message's size.
const pageBytes = 1 << 20

// statuses returns a page of the operations numbered above after, in order.
func (s *Service) statuses(after uint64, h rsm.Health) *wire.MembershipStatuses {
	s.mu.Lock()
	applied := s.history[len(s.history)-1]
	ops := slices.AppendSeq(slices.Clone(applied.running), maps.Values(s.outcomes))
	s.mu.Unlock()
	ops = slices.DeleteFunc(ops, func(op *operation) bool { return op.number <= after })
	slices.SortFunc(ops, byNumber)

	page, size := &wire.MembershipStatuses{}, 0
	for _, op := range ops {
		if page.More = size >= pageBytes; page.GetMore() {
			break
		}
		status := applied.status(op, h)
		page.Statuses, size = append(page.Statuses, status), size+proto.Size(status)
	}
	return page
}

// dryRun returns the status that the request would have, and its effects on the goal. It applies
// the request to a copy of the state, which it discards.
func (s *Service) dryRun(r *wire.MembershipRequest, h rsm.Health, o observers) (*wire.MembershipStatus, error) {
	if err := checkRequest(r); err != nil {
		return nil, err
	}
	applied, op := s.operation(r.GetKey())
	if op != nil {
		return applied.status(op, h), op.checkRepeat(r)
	}
	e := applied.edit(applied.index)
	removed, err := e.request(r, origin{}, o)
	if err != nil {
		return nil, err
	}
	status := e.status(e.latest(r.GetKey()), h)
	status.Effects = e.effects(applied)
	if removed.exists() {
		status.Effects = append(status.Effects, "the observer "+quote(removed.name())+" leaves, and its lease ends")
	}
	return status, nil
}

// effects describes how e changed the goal of old, and which operations it superseded.
func (e *edit) effects(old *state) []string {
	var effects []string
	for _, m := range old.members {
		if m.wanted() && e.member(m.key) == nil {
			effects = append(effects, quote(m.name)+" is no longer expected")
		}
	}
	for _, m := range e.members {
		if m.goal.edited != e.revision {
			continue
		}
		text := " becomes a " + m.goal.role.String()
		switch {
		case m.goal.retiredBy == e.lastOperation:
			text = " moves to another disk"
		case !m.wanted() && !m.seated():
			text = " is no longer expected"
		case !m.wanted():
			text = " leaves"
		case !m.seated():
			text = " joins as a " + m.goal.role.String()
		case m.goal.role == m.establishedRole():
			text = " stays a " + m.goal.role.String()
		}
		if len(m.goal.waits) > 0 {
			text += ", waiting for " + quote(e.names(m.goal.waits)...)
		}
		effects = append(effects, quote(m.name)+text)
	}
	for _, op := range e.ended {
		if op.state == membership.Superseded {
			effects = append(effects, fmt.Sprintf("the operation %s (%s) is superseded", quote(op.key), op.request))
		}
	}
	return effects
}

// canStop says whether the cluster could still commit if the given members stopped.
func (s *state) canStop(refs []*wire.MembershipRef, h rsm.Health) (*wire.MembershipSafety, error) {
	stopped := map[rsm.Seat]bool{}
	for _, ref := range refs {
		m, err := s.resolveKnown(ref)
		if err = cmp.Or(checkRefs(ref), err); err != nil {
			return nil, err
		}
		for _, st := range m.seats {
			stopped[st.id] = true
		}
	}
	if text := s.noQuorum(h); text != "" {
		return &wire.MembershipSafety{Reason: "the cluster is already waiting for " + text}, nil
	}
	config := s.configuration()
	remains := func(id rsm.Seat) bool { return !stopped[id] && healthy(h)(id) }
	voters := config.Voters
	if config.Joint() && majority(voters, remains) && !majority(config.Outgoing, remains) {
		voters = config.Outgoing
	}
	reason := fmt.Sprintf("%d of the %d voters would be left healthy, and a majority is %d",
		count(voters, remains), len(voters), len(voters)/2+1)
	if unhealthy := failing(voters, healthy(h)); len(unhealthy) > 0 {
		reason += "; not healthy now: " + s.seatNames(unhealthy)
	}
	return &wire.MembershipSafety{Safe: config.Quorum(remains), Reason: reason}, nil
}

// findVoter returns the seat that holds a member's vote.
func (s *state) findVoter(ref *wire.MembershipRef) (*wire.Server, error) {
	m, err := s.resolveKnown(ref)
	if err = cmp.Or(checkRefs(ref), err); err != nil {
		return nil, err
	}
	if !m.votes() {
		return nil, rsm.Errorf(rsm.ErrInvalid, "%s is not a voter, so it cannot lead; the voters are %s",
			quote(m.name), s.seatNames(s.configuration().Voters))
	}
	return m.server(m.votingSeat()), nil
}
