package protocol

import (
	"cmp"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// CheckLimits refuses a request that has too many names, or a bad key or reason.
func CheckLimits(r *wire.MembershipRequest) error {
	if n := len(r.GetMembers()) + len(r.GetLearners()); n > MaxSeated {
		return rsm.Errorf(rsm.ErrLimit, "%d names are too many: the limit is %d voters and %d learners", n, MaxVoters, MaxLearners)
	}
	return cmp.Or(
		CheckCounts(atLeast(r.GetMembers()), atLeast(r.GetLearners())),
		CheckKey(r.GetKey()),
		CheckText("the reason", r.GetReason(), maxReasonBytes),
	)
}

// CheckCounts refuses too many voters or learners.
func CheckCounts(voters, learners int) error {
	switch {
	case voters > MaxVoters:
		return rsm.Errorf(rsm.ErrLimit, "that makes %d voters, and the limit is %d; make the others learners", voters, MaxVoters)
	case learners > MaxLearners:
		return rsm.Errorf(rsm.ErrLimit, "that makes %d learners, and the limit is %d", learners, MaxLearners)
	}
	return nil
}

// atLeast returns the fewest members that refs can refer to. A member may be listed by both
// its name and its UUID, so the exact count is known only when the request is applied.
func atLeast(refs []*wire.MembershipRef) int {
	byName, byID := map[string]bool{}, map[string]bool{}
	for _, ref := range refs {
		if len(ref.GetId()) > 0 {
			byID[RefKey(ref)] = true
		} else {
			byName[RefKey(ref)] = true
		}
	}
	return max(len(byName), len(byID))
}

// CheckKey validates an operation's key.
func CheckKey(key string) error {
	if key == "" {
		return rsm.Errorf(rsm.ErrInvalid, "an operation's key cannot be empty")
	}
	return CheckLine("the operation's key", key, rsm.MaxIdempotencyKeyBytes)
}

// RefKey returns a string that is equal for every spelling of a name, or of a UUID.
func RefKey(ref *wire.MembershipRef) string {
	if len(ref.GetId()) > 0 {
		return UUID(ref.GetId()).String()
	}
	return ref.GetNameKey()
}

// Describe returns a request in words. Apply stores the text, so its wording must not change.
func Describe(r *wire.MembershipRequest) string {
	members, learners := refTexts(r.GetMembers()), refTexts(r.GetLearners())
	switch r.GetKind() {
	case wire.MembershipRequest_ADD_LEARNER:
		return "add " + Quote(members...) + " as a learner"
	case wire.MembershipRequest_REPLACE:
		if len(members) == 2 {
			return "replace " + Quote(members[0]) + " with " + Quote(members[1])
		}
	case wire.MembershipRequest_SET:
		return "set the voters to " + Quote(members...) + " and the learners to " + Quote(learners...)
	case wire.MembershipRequest_REASSIGN:
		var parts []string
		if len(members) > 0 {
			parts = append(parts, Quote(members...)+" vote")
		}
		if len(learners) > 0 {
			parts = append(parts, Quote(learners...)+" stand by")
		}
		return "have " + strings.Join(parts, " and ")
	default:
	}
	return strings.ToLower(r.GetKind().String()) + " " + Quote(members...)
}

var escaper = strings.NewReplacer(`"`, `\"`, `\`, `\\`)

func refTexts(refs []*wire.MembershipRef) []string {
	texts := make([]string, len(refs))
	for i, ref := range refs {
		if texts[i] = ref.GetName(); len(ref.GetId()) > 0 {
			texts[i] = RefKey(ref)
		}
	}
	return texts
}

// Quote returns a list of users' texts, each in quotes. Apply stores the result, so unlike %q it
// does not depend on this build's Unicode tables. It does not escape control characters, which
// validation has already refused.
func Quote(texts ...string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = `"` + escaper.Replace(text) + `"`
	}
	return cmp.Or(strings.Join(quoted, ", "), "nobody")
}

// ParseUUID reads a UUID with or without braces or hyphens, and reports whether s is one.
func ParseUUID(s string) (uuid.UUID, bool) {
	if strings.HasPrefix(s, "{") && strings.HasSuffix(s, "}") {
		s = s[1 : len(s)-1]
	}
	// uuid.Parse accepts any two characters in place of the braces, and uuid.Validate does not.
	id, err := uuid.Parse(s)
	return id, err == nil && uuid.Validate(s) == nil
}

// UUID converts 16 bytes to a UUID, and any other length to [uuid.Nil].
func UUID(b []byte) uuid.UUID {
	id, _ := uuid.FromBytes(b) // It returns uuid.Nil with its error.
	return id
}

// ErrBadName is published as membership.ErrBadName.
var ErrBadName = rsm.NewError("membership.bad-name", "bad name")

// BadName returns an error that matches [ErrBadName] and [rsm.ErrInvalid].
func BadName(format string, args ...any) error {
	return rsm.Mark(rsm.Errorf(ErrBadName, format, args...), rsm.ErrInvalid)
}
