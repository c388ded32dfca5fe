package membership

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The kinds of request.
const (
	kindAdd        = wire.MembershipRequest_ADD
	kindAddLearner = wire.MembershipRequest_ADD_LEARNER
	kindRemove     = wire.MembershipRequest_REMOVE
	kindPromote    = wire.MembershipRequest_PROMOTE
	kindDemote     = wire.MembershipRequest_DEMOTE
	kindReplace    = wire.MembershipRequest_REPLACE
	kindSet        = wire.MembershipRequest_SET
	kindReassign   = wire.MembershipRequest_REASSIGN
)

// parseRefs reads names and UUIDs. The sender computes each name's key, because
// replicas built with different Unicode tables might not agree on it.
func parseRefs(texts ...string) ([]*wire.MembershipRef, error) {
	refs := make([]*wire.MembershipRef, len(texts))
	for i, text := range texts {
		if id, err := ParseID(text); err == nil {
			refs[i] = &wire.MembershipRef{Id: id[:]}
			continue
		}
		name, err := ParseName(text)
		if err != nil {
			return nil, err
		}
		refs[i] = &wire.MembershipRef{Name: name.text, NameKey: name.key}
	}
	return refs, nil
}

func (m *member) ref() *wire.MembershipRef {
	return &wire.MembershipRef{Name: m.name, NameKey: m.key}
}

// checkRequest vets a caller's request without looking at the state.
func checkRequest(r *wire.MembershipRequest) error {
	members, learners := len(r.GetMembers()), len(r.GetLearners())
	var shaped bool
	switch r.GetKind() {
	case kindAdd, kindAddLearner, kindRemove, kindPromote, kindDemote:
		shaped = members == 1 && learners == 0
	case kindReplace:
		shaped = members == 2 && learners == 0
	case kindSet:
		shaped = true
	default:
	}
	if !shaped {
		return rsm.Errorf(rsm.ErrInvalid, "this version knows no request of kind %v with %d names", r.GetKind(), members+learners)
	}
	if members+learners > maxSeated {
		return rsm.Errorf(rsm.ErrLimit, "%d names are too many: the limit is %d voters and %d learners",
			members+learners, maxVoters, maxLearners)
	}
	if err := checkCounts(atLeast(r.GetMembers()), atLeast(r.GetLearners())); err != nil {
		return err
	}
	for _, ref := range slices.Concat(r.GetMembers(), r.GetLearners()) {
		if err := checkRef(ref); err != nil {
			return err
		}
	}
	if err := checkKey(r.GetKey()); err != nil {
		return err
	}
	return checkText("the reason", r.GetReason(), maxReasonBytes)
}

// atLeast returns the fewest members that refs can stand for. One may be listed
// by both name and UUID, so the exact count must wait until those are resolved.
func atLeast(refs []*wire.MembershipRef) int {
	var names, ids []string
	for _, ref := range refs {
		if len(ref.GetId()) > 0 {
			ids = append(ids, refKey(ref))
		} else {
			names = append(names, refKey(ref))
		}
	}
	return max(len(sortedSet(names)), len(sortedSet(ids)))
}

func checkKey(key string) error {
	if key == "" {
		return rsm.Errorf(rsm.ErrInvalid, "an operation's key cannot be empty")
	}
	return checkLine("the operation's key", key, maxKeyBytes)
}

func checkRef(ref *wire.MembershipRef) error {
	if len(ref.GetId()) == 0 {
		return checkName(ref.GetName(), ref.GetNameKey())
	}
	if asID(ref.GetId()) == uuid.Nil {
		return badName("a UUID is 16 bytes, not all zero")
	}
	return nil
}

// checkName vets a name and the key that came with it.
func checkName(text, key string) error {
	name, err := ParseName(text)
	switch {
	case err != nil:
		return err
	case name.text != text:
		return badName("the name %q has white space around it", text)
	case key == "":
		return badName("the name %q came without its key", text)
	}
	return checkLine("the name's key", key, maxNameKeyBytes)
}

// refKey is the same for every spelling of a name, and of a UUID.
func refKey(ref *wire.MembershipRef) string {
	if len(ref.GetId()) > 0 {
		return asID(ref.GetId()).String()
	}
	return ref.GetNameKey()
}

// digest is the same for requests that ask for the same change, whatever their
// spelling, order of listing or reason.
func digest(r *wire.MembershipRequest) string {
	text := fmt.Appendf(nil, "%d", r.GetKind())
	for _, refs := range [][]*wire.MembershipRef{r.GetMembers(), r.GetLearners()} {
		keys := make([]string, len(refs))
		for i, ref := range refs {
			keys[i] = refKey(ref)
		}
		if r.GetKind() != kindReplace {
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

// describe puts a request in words.
func describe(r *wire.MembershipRequest) string {
	members, learners := refTexts(r.GetMembers()), refTexts(r.GetLearners())
	switch r.GetKind() {
	case kindAddLearner:
		return "add " + quote(members...) + " as a learner"
	case kindReplace:
		if len(members) == 2 {
			return "replace " + quote(members[0]) + " with " + quote(members[1])
		}
	case kindSet:
		return "set the voters to " + quote(members...) + " and the learners to " + quote(learners...)
	case kindReassign:
		var parts []string
		if len(members) > 0 {
			parts = append(parts, quote(members...)+" vote")
		}
		if len(learners) > 0 {
			parts = append(parts, quote(learners...)+" stand by")
		}
		return "have " + strings.Join(parts, " and ")
	default:
	}
	return strings.ToLower(r.GetKind().String()) + " " + quote(members...)
}

func refTexts(refs []*wire.MembershipRef) []string {
	texts := make([]string, len(refs))
	for i, ref := range refs {
		if texts[i] = ref.GetName(); len(ref.GetId()) > 0 {
			texts[i] = refKey(ref)
		}
	}
	return texts
}

// quote lists users' texts. It is used for what is stored, too, so unlike %q it
// does not depend on which characters this build's Unicode tables can print.
// The texts have been vetted, and hold no control character.
func quote(texts ...string) string {
	if len(texts) == 0 {
		return "nobody"
	}
	var b strings.Builder
	for i, text := range texts {
		if i > 0 {
			b.WriteString(", ")
		}
		b.WriteByte('"')
		for _, r := range text {
			if r == '"' || r == '\\' {
				b.WriteByte('\\')
			}
			b.WriteRune(r)
		}
		b.WriteByte('"')
	}
	return b.String()
}

// resolve returns the name that ref means. A name stands for itself, known or
// not; a UUID must be that of a member, present or removed.
func (s *state) resolve(ref *wire.MembershipRef) (Name, error) {
	if len(ref.GetId()) == 0 {
		return Name{ref.GetName(), ref.GetNameKey()}, nil
	}
	id := asID(ref.GetId())
	if m := s.memberByID(id); m != nil {
		return Name{m.name, m.key}, nil
	}
	t := s.lastTombstone(func(t *tombstone) bool { return asID(t.GetId()) == id })
	if t == nil {
		return Name{}, rsm.Errorf(ErrUnknownMember, "no member has the UUID %s; a newcomer is added by its name", id)
	}
	if m := s.member(t.GetNameKey()); m.seated() {
		return Name{}, rsm.Errorf(ErrUnknownMember, "the member with the UUID %s was removed, and its name %s now belongs to %s",
			id, quote(m.name), m.id)
	}
	return Name{t.GetName(), t.GetNameKey()}, nil
}

// resolveKnown is resolve for a name that has a seat, a goal entry or a
// tombstone.
func (s *state) resolveKnown(ref *wire.MembershipRef) (Name, error) {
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
	return Name{}, rsm.Errorf(ErrUnknownMember, "no member is named %s; the members are %s", quote(name.text), quote(names...))
}

// policyKey returns the key of the operation with which the policy admits a disk.
func policyKey(seat rsm.Seat, disk uuid.UUID) string {
	return "policy-" + strconv.FormatUint(uint64(seat), 10) + "-" + disk.String()
}
