package membership

import (
	"strings"
	"unicode"

	"github.com/google/uuid"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/internal/protocol"
)

const maxNameBytes = 253

// Name is a member's validated name. Two names are the same if their keys are.
type Name struct{ text, key string }

// ParseName validates a name. Not counting the white space around it, a name is 1 to 253
// bytes of UTF-8 with no comma and no control or invisible formatting
// character, and is not a UUID. The error matches [ErrBadName].
func ParseName(s string) (Name, error) {
	text := strings.TrimSpace(s)
	if err := protocol.CheckLine("the name", text, maxNameBytes); err != nil {
		return Name{}, rsm.Mark(err, ErrBadName)
	}
	for _, r := range text {
		if unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) {
			return Name{}, protocol.BadName("the name %q holds the invisible character %U", text, r)
		}
	}
	// Case folding can undo normalisation, so normalise both before and after it.
	key := norm.NFKC.String(fold(norm.NFKC.String(text)))
	key = strings.TrimSpace(strings.TrimSuffix(key, "."))
	switch _, isID := protocol.ParseUUID(key); {
	case key == "":
		return Name{}, protocol.BadName("the name %q is empty", s)
	case strings.Contains(key, ","):
		return Name{}, protocol.BadName("the name %q holds a comma, which separates the names in a list", text)
	case isID:
		return Name{}, protocol.BadName("the name %q is a UUID, and would be taken for a member's ID; give it a prefix", text)
	}
	return Name{text, key}, nil
}

// fold is Unicode's full case folding. Unicode folds Cherokee to upper case, but
// package cases swaps its two cases, so this corrects that.
func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cherokee, r) {
			return unicode.ToUpper(r)
		}
		return r
	}, cases.Fold().String(s))
}

// String returns the name as it was typed, without the white space around it.
func (n Name) String() string { return n.text }

// Key returns the form in which names are compared: NFKC, case-folded, and
// without one trailing dot.
func (n Name) Key() string { return n.key }

// ParseID reads a member's UUID, in any case, with or without braces or
// hyphens. The error matches [ErrBadName].
func ParseID(s string) (uuid.UUID, error) {
	id, ok := protocol.ParseUUID(strings.TrimSpace(s))
	switch {
	case !ok:
		return uuid.Nil, protocol.BadName("%.80q is not a UUID such as 4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24", s)
	case id == uuid.Nil:
		return uuid.Nil, protocol.BadName("the UUID of all zeros cannot identify a member")
	}
	return id, nil
}
