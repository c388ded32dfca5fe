package membersvc

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

func (m *member) ref() *wire.MembershipRef {
	return &wire.MembershipRef{Name: m.name, NameKey: m.key}
}

// digest is the same for requests that ask for the same change, whatever their
// spelling, order of listing or reason.
func digest(r *wire.MembershipRequest) string {
	text := fmt.Appendf(nil, "%d", r.GetKind())
	for _, refs := range [][]*wire.MembershipRef{r.GetMembers(), r.GetLearners()} {
		keys := make([]string, len(refs))
		for i, ref := range refs {
			keys[i] = protocol.RefKey(ref)
		}
		if r.GetKind() != wire.MembershipRequest_REPLACE {
			keys = sortedSet(keys)
		}
		for _, key := range keys {
			text = fmt.Appendf(text, " %d:%s", len(key), key)
		}
		text = append(text, ';')
	}
	sum := sha256.Sum256(text)
	return string(sum[:16])
}

func sortedSet(keys []string) []string {
	slices.Sort(keys)
	return slices.Compact(keys)
}

// resolve returns the name that ref means. A name stands for itself, known or
// not; a UUID must be that of a member, present or removed.
func (s *state) resolve(ref *wire.MembershipRef) (memberName, error) {
	if len(ref.GetId()) == 0 {
		return memberName{ref.GetName(), ref.GetNameKey()}, nil
	}
	id := protocol.UUID(ref.GetId())
	if m := s.memberByID(id); m != nil {
		return memberName{m.name, m.key}, nil
	}
	t := s.lastTombstone(func(t *tombstone) bool { return protocol.UUID(t.GetId()) == id })
	if t == nil {
		return memberName{}, rsm.Errorf(membership.ErrUnknownMember, "no member has the UUID %s; a newcomer is added by its name", id)
	}
	if m := s.member(t.GetNameKey()); m.seated() {
		return memberName{}, rsm.Errorf(membership.ErrUnknownMember, "the member with the UUID %s was removed, and its name %s now belongs to %s",
			id, quote(m.name), m.id)
	}
	return memberName{t.GetName(), t.GetNameKey()}, nil
}

// resolveKnown is resolve for a name that has a seat, a goal entry or a
// tombstone.
func (s *state) resolveKnown(ref *wire.MembershipRef) (memberName, error) {
	name, err := s.resolve(ref)
	if err != nil || s.member(name.key) != nil || s.tombstoneOf(name.key) != nil {
		return name, err
	}
	var names []string
	for _, m := range s.members {
		if m.seated() {
			names = append(names, m.name)
		}
	}
	return memberName{}, rsm.Errorf(membership.ErrUnknownMember, "no member is named %s; the members are %s", quote(name.text), quote(names...))
}

// policyKey returns the key of the operation with which the policy admits a disk.
func policyKey(seat rsm.Seat, disk uuid.UUID) string {
	return "policy-" + strconv.FormatUint(uint64(seat), 10) + "-" + disk.String()
}
