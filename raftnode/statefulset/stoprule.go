package statefulset

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/membership"
)

// noQuorumPatience is the number of election timeouts for which a pod that is to come back waits
// for a cluster that does not answer. If it is not healthy after that, there is no quorum left for it
// to keep, and the restart may be the remedy. If it is, the cluster is only slow, or refuses the key.
const noQuorumPatience = 5

// stopState is what a pod that has a seat, and has been told to stop, knows at one moment.
type stopState struct {
	name            string
	electionTimeout time.Duration
	// waited is the time since it was told.
	waited time.Duration
	// set is nil unless the API has answered a request that began after that.
	set *statefulSet

	// unanswered is how long the cluster has failed to answer. If it is zero, the rest is current.
	// Otherwise the roster is this node's own copy, and is empty if the node has no leader.
	unanswered time.Duration
	roster     membership.Roster
	// queue lists the pods that are stopping or have just stopped, this one included, in the order in
	// which they were told.
	queue []string
}

// blocker returns what the pod should wait for, or "" if it should stop now.
func (s stopState) blocker() string {
	switch {
	case s.set == nil && s.waited < 2*busyInterval:
		return "the Kubernetes API to say whether it was scaled away"
	case s.set != nil && s.set.wantsNoPods():
		return ""
	case s.set != nil && !s.set.wants(s.name):
		return s.removalBlocker()
	case s.unanswered > 0 && s.unanswered < noQuorumPatience*s.electionTimeout:
		return "a leader to answer"
	case s.unanswered > 0 && !slices.ContainsFunc(s.roster.Members, func(m membership.Member) bool { return key(m.Name) == s.name && m.Healthy }):
		return ""
	}
	return s.quorumBlocker()
}

// removalBlocker is for a pod that will not come back. It stays until its seat is dropped: before
// that, a learner could yet be promoted, and the other voters could yet need a demoted one's vote.
func (s stopState) removalBlocker() string {
	if s.unanswered > 0 {
		return "a leader, to remove it from the cluster"
	}
	if t := s.target(s.name); t.Role == 0 && len(t.After) > 0 && !slices.Contains(s.voters(), s.name) {
		return "" // Only its seat is waiting for the newcomers.
	}
	return "its removal from the cluster"
}

// quorumBlocker is for a pod that may come back. It waits while the others would have no majority.
func (s stopState) quorumBlocker() string {
	// The pod must leave a majority of the present voters, and of the next: those of the change that
	// the leader could make at any moment.
	voters := s.voters()
	var next []string
	for _, m := range s.roster.Members {
		if s.target(m.Name).Role == membership.Voter && (m.Role == membership.Voter || m.Healthy) {
			next = append(next, key(m.Name))
		}
	}
	switch {
	case !slices.Contains(voters, s.name) && !slices.Contains(next, s.name):
		return ""
	case s.roster.Joint:
		return "a change of voters to end"
	case s.set != nil && len(voters) < 3 && (slices.Equal(voters, next) || len(next) == 0):
		return "" // Waiting cannot help. With no answer from the API it can, since the pod may be scaled away.
	case s.set == nil && !slices.ContainsFunc(voters, func(name string) bool { return s.up(name) && !slices.Contains(s.queue, name) }):
		return "" // Every voter is stopping, as when the set is deleted together with its Role.
	case s.waited < s.electionTimeout/2:
		return "the other voters to answer"
	}
	// A voter is missing if it is not up, or is ahead of this pod in the queue and so may stop first.
	ahead := s.queue[:max(slices.Index(s.queue, s.name), 0)]
	for _, group := range [][]string{voters, next} {
		missing := slices.DeleteFunc(slices.Clone(group), func(name string) bool { return name == s.name || s.up(name) && !slices.Contains(ahead, name) })
		switch left := len(group) - len(missing) - 1; {
		case !slices.Contains(group, s.name) || 2*left > len(group): // This group can do without the pod.
		case len(missing) > 0:
			return fmt.Sprintf("%s to be back and healthy, since the voters %s would have no majority", strings.Join(missing, ", "), strings.Join(group, ", "))
		case s.set == nil:
			return "the Kubernetes API to say whether it was scaled away, since the cluster has no quorum without it"
		default:
			return "a change of voters to end"
		}
	}
	return ""
}

func (s stopState) voters() (names []string) {
	for _, m := range s.roster.Members {
		if m.Role == membership.Voter {
			names = append(names, key(m.Name))
		}
	}
	return names
}

func (s stopState) target(name string) membership.Target {
	for _, t := range s.roster.Goal {
		if key(t.Name) == key(name) {
			return t
		}
	}
	return membership.Target{}
}

// up reports whether a member is healthy, and has been heard from since this pod was told to stop.
// Health alone can be an election timeout old.
func (s stopState) up(name string) bool {
	return slices.ContainsFunc(s.roster.Members, func(m membership.Member) bool {
		return key(m.Name) == name && m.Healthy && m.LastContact <= s.electionTimeout/4
	})
}
