package verdict

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// quorumRemedies is for a lost quorum. No change of membership can commit, so it suggests none.
func (f Facts) quorumRemedies() []string {
	var silent []string
	for _, s := range f.unhealthy() {
		if f.Leader != "" && s.Role == membership.Voter && !s.Progress.Answering {
			silent = append(silent, s.Name+" at "+s.Address)
		}
	}
	return []string{
		"Start " + cmp.Or(strings.Join(silent, ", "), "the voters that are down") + ", or repair the network. The cluster then resumes by itself, and loses nothing.",
		"If the voters are running, read `quorate status` of each: this node may be the one that is cut off, or their disks may hang.",
		"Only if a majority of the disks is lost for good, stop the survivors and run `quorate recover` on the one whose log is furthest ahead (docs/recovery.md).",
	}
}

// majorityRemedies is for a majority that answers and does not keep up.
func (f Facts) majorityRemedies() (remedies []string) {
	for _, s := range f.unhealthy() {
		if s.Role == membership.Voter {
			remedies = append(remedies, f.repair(s))
		}
	}
	return append(remedies, "Do not stop a healthy voter. No member can be replaced until a majority is healthy.")
}

// memberRemedies is for the unhealthy members of a cluster that works.
func (f Facts) memberRemedies() (remedies []string) {
	unhealthy := f.unhealthy()
	for _, s := range unhealthy {
		name := shellWord(s.Name)
		if strings.HasPrefix(name, "-") {
			name = "-- " + name
		}
		removal := fmt.Sprintf(" If its machine is beyond repair, run `quorate replace %s NEW` and start NEW, or `quorate remove %s`.", name, name)
		if slices.ContainsFunc(f.Goal, func(t membership.Target) bool { return t.Name == s.Name && t.Role == 0 }) {
			removal = " Or let the operation that removes it finish; `quorate ops` says what that needs."
		}
		remedies = append(remedies, f.repair(s)+removal)
	}
	if f.Tolerance == 0 && slices.ContainsFunc(unhealthy, func(s membersvc.Server) bool { return s.Role == membership.Voter }) {
		remedies = append(remedies, "Do not stop another voter meanwhile: one more failure would lose the quorum.")
	}
	if f.DownObservers > 0 {
		remedies = append(remedies, "Start the observers that are down, or drop each with `quorate remove NAME`. Otherwise they are pruned in time.")
	}
	return remedies
}

// repair says how to make a server healthy again.
func (f Facts) repair(s membersvc.Server) string {
	switch {
	case s.Progress.DiskStalled:
		return fmt.Sprintf("Repair the disk of %s. It resumes by itself once the write returns.", s.Name)
	case s.Progress.Answering:
		return fmt.Sprintf("Unless %s is still catching up after a start, check its disk and its network: `quorate status --seeds %s` shows its syncs and applies.",
			s.Name, shellWord(s.Address))
	case s.Seat == f.Self:
		return "The leader does not hear this node. Check its connections out, such as its firewall and its DNS."
	}
	return fmt.Sprintf("Start %s, or repair the network to %s. If its disk is lost, start it on an empty directory.", s.Name, s.Address)
}

var plainWord = regexp.MustCompile(`^[\pL\pN_.:/@-]+$`)

// shellWord quotes text, if need be, so that a shell takes it for one literal argument.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
