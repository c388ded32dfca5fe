package protocol

import (
	"unicode"
	"unicode/utf8"

	"github.com/quorate/quorate/internal/rsm"
)

// The limits on a request.
const (
	MaxVoters   = 9
	MaxLearners = 32
	// MaxSeated is the most members that may have a seat (a Raft node ID) at once. It leaves room
	// for every voter and learner, and for a replacement of each.
	MaxSeated = 2 * (MaxVoters + MaxLearners)

	maxReasonBytes = 1 << 10
)

// CheckLine is like [CheckText], and also refuses control characters.
func CheckLine(what, text string, limit int) error {
	if err := CheckText(what, text, limit); err != nil {
		return err
	}
	for _, r := range text {
		if unicode.IsControl(r) {
			return rsm.Errorf(rsm.ErrInvalid, "%s %q holds the control character %U", what, text, r)
		}
	}
	return nil
}

// CheckText refuses text that is longer than limit or is not UTF-8. The argument what names the
// text in the error.
func CheckText(what, text string, limit int) error {
	if len(text) > limit {
		return rsm.Errorf(rsm.ErrLimit, "%s is %d bytes long; the limit is %d", what, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return rsm.Errorf(rsm.ErrInvalid, "%s %q is not valid UTF-8", what, text)
	}
	return nil
}
