package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/wire"
)

const recoverAdvice = "if the lost disks cannot be brought back and leave no majority, a forced recovery is needed: " +
	"stop the survivors, and run Recover (quorate recover) on the one whose log is furthest ahead"

// diagnose says what a node with no leader is waiting for, given which voters answered its survey.
// It also reports whether those are too few to elect one. In a joint configuration, voters holds
// both the old and the new set, so no single majority is counted.
func diagnose(self *wire.Standing, voters []*wire.Claim, joint bool, findings []finding) (text string, tooFew bool) {
	standings := []*wire.Standing{self}
	for _, f := range findings {
		if f.standing != nil {
			standings = append(standings, f.standing)
		}
	}
	var silent, wiped, damaged []string
	for _, voter := range voters {
		switch i := slices.IndexFunc(standings, func(s *wire.Standing) bool { return bytes.Equal(s.GetClaim().GetDisk(), voter.GetDisk()) }); {
		case i >= 0 && standings[i].GetDamaged():
			damaged = append(damaged, fmt.Sprintf("%q", voter.GetName()))
		case i >= 0:
		case slices.ContainsFunc(standings, func(s *wire.Standing) bool {
			return s.GetSeat() == 0 && s.GetClaim().GetNameKey() == voter.GetNameKey()
		}):
			wiped = append(wiped, fmt.Sprintf("%q", voter.GetName()))
		default:
			silent = append(silent, fmt.Sprintf("%q at %s", voter.GetName(), voter.GetAddress()))
		}
	}

	text, majority, lost := "a leader", len(voters)/2+1, len(wiped)+len(damaged)
	tooFew = !joint && len(voters)-len(silent)-lost < majority && len(voters) > 0
	if joint {
		text += ", which in the middle of a change takes majorities of both the old voters and the new"
	} else if tooFew {
		text += fmt.Sprintf(", which takes %d of the %d voters", majority, len(voters))
	}
	if len(silent) > 0 {
		text += "; no answer from " + strings.Join(silent, ", ")
	}
	if len(wiped) > 0 {
		text += "; restarted with a blank disk, which has no vote: " + strings.Join(wiped, ", ")
	}
	if len(damaged) > 0 {
		text += "; restarted with a damaged directory, which has no vote: " + strings.Join(damaged, ", ")
	}
	if lost > 0 && (joint || len(voters)-lost < majority) {
		text += "; " + recoverAdvice
	}
	return text, tooFew
}
