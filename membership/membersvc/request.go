package membersvc

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

func (m *member) ref() *wire.MembershipRef {
	return &wire.MembershipRef{Name: m.name, NameKey: m.key}
}

// resolve returns the member that ref refers to. For a name that is not in the state it returns a
// blank member, which [edit.enter] can add. A UUID must be that of a present or removed member.
func (s *state) resolve(ref *wire.MembershipRef) (*member, error) {
	if len(ref.GetId()) > 0 {
		id := protocol.UUID(ref.GetId())
		if m := s.memberByID(id); m != nil {
			return m, nil
		}
		t := s.lastTombstone(func(t *tombstone) bool { return protocol.UUID(t.GetId()) == id })
		if t == nil {
			return nil, rsm.Errorf(membership.ErrUnknownMember, "no member has the UUID %s; a newcomer is added by its name", id)
		}
		if m := s.member(t.GetNameKey()); m.seated() {
			return nil, rsm.Errorf(membership.ErrUnknownMember, "the member with the UUID %s was removed, and its name %s now belongs to %s",
				id, quote(m.name), m.id)
		}
		ref = &wire.MembershipRef{Name: t.GetName(), NameKey: t.GetNameKey()}
	}
	return cmp.Or(s.member(ref.GetNameKey()), &member{key: ref.GetNameKey(), name: ref.GetName()}), nil
}

// resolveKnown is like resolve, but refuses a name that has no seat, goal entry or tombstone.
func (s *state) resolveKnown(ref *wire.MembershipRef) (*member, error) {
	m, err := s.resolve(ref)
	if err != nil || s.member(m.key) != nil || s.tombstoneOf(m.key) != nil {
		return m, err
	}
	return nil, rsm.Errorf(membership.ErrUnknownMember, "no member is named %s; the members are %s",
		quote(m.name), s.seatNames(s.seatsWhere(anySeat)))
}

// needKnownName has the kinds of request whose first name must be that of a present, expected or
// removed member. See [state.resolveKnown].
var needKnownName = []wire.MembershipRequest_Kind{
	wire.MembershipRequest_REMOVE, wire.MembershipRequest_PROMOTE, wire.MembershipRequest_DEMOTE, wire.MembershipRequest_REPLACE,
}

// enterNamed returns the members that r names, in order, and adds those that the state lacks.
func (e *edit) enterNamed(r *wire.MembershipRequest) (named []*member, err error) {
	for i, ref := range slices.Concat(r.GetMembers(), r.GetLearners()) {
		resolve := e.resolve
		if i == 0 && slices.Contains(needKnownName, r.GetKind()) {
			resolve = e.resolveKnown
		}
		m, err := resolve(ref)
		if err != nil {
			return nil, err
		}
		if voters := len(r.GetMembers()); i >= voters && slices.Contains(named[:voters], m) {
			return nil, rsm.Errorf(rsm.ErrInvalid, "%s is listed as both a voter and a learner", quote(m.name))
		}
		named = append(named, e.enter(m.key, m.name))
	}
	return named, nil
}

// request starts the operation that r asks for. The operation's key must be new. It never changes
// the observers: if r removes one, the operation is done at once, and the caller must remove the
// observer that is returned.
func (e *edit) request(r *wire.MembershipRequest, by origin, o observers) (observer, error) {
	if r.GetKind() == wire.MembershipRequest_REMOVE {
		ref := r.GetMembers()[0]
		isServer := e.member(ref.GetNameKey()) != nil || e.memberByID(protocol.UUID(ref.GetId())) != nil
		if removed := o.find(ref); removed.exists() || !isServer && o.tombstone(protocol.RefKey(ref)) != nil {
			e.end(e.newOperation(r, by), membership.Done, "")
			return removed, nil
		}
	}
	if err := o.checkNotObservers(slices.Concat(r.GetMembers(), r.GetLearners())...); err != nil {
		return observer{}, err
	}
	e.protocol = o.view.Versions().GetProtocol()
	if err := e.submit(r, by); err != nil {
		return observer{}, err
	}
	return observer{}, o.checkNoClash(e.state)
}
