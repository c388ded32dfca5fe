package statefulset

import (
	"strings"
	"testing"
	"time"
)

func TestBlockerOfPodOne(t *testing.T) {
	const noAPI = -1
	for _, c := range []struct {
		name          string
		replicas      int
		roster, queue string
		unanswered    time.Duration
		want          string
	}{
		{"a healthy cluster", 3, "q-0 q-1 q-2", "q-1", 0, ""},
		{"a voter is down", 3, "q-0:d q-1 q-2", "q-1", 0, "q-0 to be back"},
		{"one of five is down", 5, "q-0:d q-1 q-2 q-3 q-4", "q-1", 0, ""},
		{"and another is ahead", 5, "q-0:d q-1 q-2 q-3 q-4", "q-4 q-1", 0, "q-0, q-4 to be back"},
		{"another is behind", 3, "q-0 q-1 q-2", "q-1 q-2", 0, ""},
		{"the next voters would have no majority", 3, "q-0:d q-1 q-2 q-3:x q-4:x", "q-1", 0, "q-0 to be back"},
		{"a joint configuration", 5, "q-0 q-1 q-2 q-3:j q-4:j", "q-1", 0, "a change of voters"},
		{"a learner", 3, "q-0 q-1:l q-2:d", "q-1", 0, ""},
		{"one of two", 2, "q-0 q-1", "q-1", 0, ""},
		{"one of two, with a third about to vote", 3, "q-0 q-1 q-2:lv", "q-1", 0, "a change of voters"},
		{"one of two, which may be scaled away", noAPI, "q-0 q-1", "q-1", 0, "the Kubernetes API"},
		{"no API, and everyone is stopping", noAPI, "q-0:d q-1 q-2", "q-0 q-2 q-1", 0, ""},
		{"an election", 3, "", "", time.Second, "a leader"},
		{"no quorum", 3, "", "", 5 * time.Second, ""},
		{"a slow cluster", 3, "q-0 q-1 q-2", "", 5 * time.Second, ""},
		{"a slow cluster with a voter down", 3, "q-0:d q-1 q-2", "", 5 * time.Second, "q-0 to be back"},
		{"the pod itself is stuck", 3, "q-0:d q-1:d q-2", "", 5 * time.Second, ""},
		{"scaled away", 1, "q-0 q-1:lx", "q-1", 0, "its removal"},
		{"scaled away with no quorum", 1, "", "", time.Minute, "a leader"},
		{"scaled away before its promotion", 1, "q-0 q-1:lv", "q-1", 0, "its removal"},
		{"scaled away, and a newcomer is awaited", 1, "q-0 q-1:lxw", "q-1", 0, ""},
		{"the same with a vote", 1, "q-0 q-1:xw", "q-1", 0, "its removal"},
		{"zero replicas", 0, "q-0:d q-1 q-2", "q-1", 0, ""},
	} {
		s := stopState{name: "q-1", electionTimeout: time.Second, waited: time.Minute, unanswered: c.unanswered, roster: rosterOf(c.roster), queue: strings.Fields(c.queue)}
		if c.replicas != noAPI {
			s.set = &statefulSet{name: "q", replicas: c.replicas}
		}
		if got := s.blocker(); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: it waits for %q, want %q", c.name, got, c.want)
		}
	}
}
