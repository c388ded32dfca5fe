package membership

import (
	"unicode"
	"unicode/utf8"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	maxVoters    = 9
	maxLearners  = 32
	maxObservers = 100_000
	// maxSeated leaves room for every member and for its replacement.
	maxSeated = 2 * (maxVoters + maxLearners)

	maxNameBytes = 253
	// maxNameKeyBytes allows for normalisation, which can make a name eleven
	// times as long.
	maxNameKeyBytes = 4 << 10
	maxZoneBytes    = 253
	maxMachineBytes = 253
	maxAddressBytes = 512
	maxTagBytes     = 4 << 10
	maxKeyBytes     = rsm.MaxIdempotencyKeyBytes
	maxReasonBytes  = 1 << 10

	// maxRunning refuses only operations that leave the goal as it is. The
	// others are bounded by the size of the goal, and one of them may be the
	// way out.
	maxRunning  = 1000
	maxOutcomes = 10_000
)

// checkLine vets a user's text that is shown on one line.
func checkLine(what, text string, limit int) error {
	if err := checkText(what, text, limit); err != nil {
		return err
	}
	for _, r := range text {
		if unicode.IsControl(r) {
			return rsm.Errorf(rsm.ErrInvalid, "%s %q holds the control character %U", what, text, r)
		}
	}
	return nil
}

func checkText(what, text string, limit int) error {
	if len(text) > limit {
		return rsm.Errorf(rsm.ErrLimit, "%s is %d bytes long; the limit is %d", what, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return rsm.Errorf(rsm.ErrInvalid, "%s %q is not valid UTF-8", what, text)
	}
	return nil
}
