package statefulset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/membership"
)

// A cluster's limits.
const (
	maxVoters   = 9
	maxLearners = 32
)

// statefulSet is what the API has said of the set.
type statefulSet struct {
	name, uid, selector string
	// deleted says that the set is being deleted, or does not exist.
	deleted bool
	// first is the lowest ordinal.
	first, replicas int
	// grace is the template's terminationGracePeriodSeconds.
	grace time.Duration
	// These are settings that do not suit a Raft cluster: see [statefulSet.advice].
	ordered, deletesVolumes bool
}

// key returns the form in which a member's name is compared, which is how Kubernetes spells it.
func key(name string) string {
	if parsed, err := membership.ParseName(name); err == nil {
		return parsed.Key()
	}
	return name
}

func (s statefulSet) ordinal(name string) (n int, isPod bool) {
	digits, isPod := strings.CutPrefix(key(name), s.name+"-")
	n, _ = strconv.Atoi(digits)
	return n, isPod && n >= 0 && strconv.Itoa(n) == digits
}

// isPodName reports whether a pod of the set could have the name, at some number of replicas.
func (s statefulSet) isPodName(name string) bool {
	_, isPod := s.ordinal(name)
	return isPod
}

// wants reports whether the set is to have a pod with the name.
func (s statefulSet) wants(name string) bool {
	n, isPod := s.ordinal(name)
	return isPod && !s.deleted && n >= s.first && n < s.first+s.replicas
}

// wantsNoPods reports whether the set is to have no pod at all. The members then stay as they are.
func (s statefulSet) wantsNoPods() bool { return s.deleted || s.replicas == 0 }

// pods returns the names of the pods that the set is to have, lowest ordinal first, up to a limit.
func (s statefulSet) pods(limit int) (names []string) {
	for n := 0; !s.wantsNoPods() && n < min(s.replicas, limit); n++ {
		names = append(names, fmt.Sprint(s.name, "-", s.first+n))
	}
	return names
}

func (s statefulSet) founders() []string { return slices.Sorted(slices.Values(s.pods(maxVoters))) }

// advice returns what is wrong with the set's own settings.
func (s statefulSet) advice() (all []string) {
	if s.deleted {
		return []string{fmt.Sprintf("StatefulSet %s does not exist in this namespace, or is being deleted, so the members stay as they are", s.name)}
	}
	if s.ordered {
		all = append(all, "the StatefulSet starts its pods one at a time, but none is ready without the others; set podManagementPolicy: Parallel")
	}
	if s.deletesVolumes {
		all = append(all, "scaling to zero would delete every copy of the data; set persistentVolumeClaimRetentionPolicy.whenScaled: Retain")
	}
	return all
}

// size returns the number of replicas, for people.
func (s statefulSet) size() string {
	if s.replicas == 1 {
		return "1 replica"
	}
	return fmt.Sprint(s.replicas, " replicas")
}

// unwantedVoters returns the voters that were scaled away.
func (s statefulSet) unwantedVoters(roster membership.Roster) (names []string) {
	for _, m := range roster.Members {
		if m.Role == membership.Voter && s.isPodName(m.Name) && !s.wants(m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// strandedVoters says what to do if a cluster with no leader has voters that the set has no pod for.
func (s statefulSet) strandedVoters(roster membership.Roster) string {
	stranded, first, last := s.unwantedVoters(roster), s.first, s.first+s.replicas-1
	for _, name := range stranded {
		n, _ := s.ordinal(name)
		first, last = min(first, n), max(last, n)
	}
	if len(stranded) == 0 || s.wantsNoPods() {
		return ""
	}
	remedy := fmt.Sprintf("scale to %d replicas", last-first+1)
	if first != s.first {
		remedy += fmt.Sprintf(" with ordinals.start: %d", first)
	}
	return fmt.Sprintf("there is no leader, and the StatefulSet wants no pod for the voters %s; %s, and scale down once the pods are ready",
		strings.Join(stranded, ", "), remedy)
}
