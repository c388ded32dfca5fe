package main

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/membership"
)

func TestMembersShowsWhatIsDownAndCallsNoObserverHealthyWithoutAQuorum(t *testing.T) {
	for healthyVoters, want := range [][]string{
		{"web-1 observer unknown", "knows no leader", "start the voters"},
		{"web-1 observer unknown", "No majority of the voters is healthy"},
		{"web-1 observer healthy", "Unhealthy: c.", "quorate replace", "b voter healthy - - 0 0s", "c voter unhealthy - - >=0 >=0s"},
	} {
		roster := membership.Roster{Leader: "a"[:min(healthyVoters, 1)]}
		for i, name := range []string{"a", "b", "c"} {
			roster.Members = append(roster.Members, membership.Member{Name: name, Role: membership.Voter, Healthy: i < healthyVoters})
		}
		roster.Members[2].LagIsLowerBound, roster.Members[2].LastContactIsLowerBound = true, true
		roster.Members = append(roster.Members,
			membership.Member{Name: "web-1", Role: membership.Observer, Healthy: true}, membership.Member{Name: "web-2", Role: membership.Observer})
		text := strings.Join(strings.Fields(strings.Join(newRosterReport(roster).lines(), " ")), " ")
		for _, words := range append(want, "web-2 observer down", "Observers down: 1") {
			if !strings.Contains(text, words) || strings.Index(text, "web-2") > strings.Index(text, "web-1") {
				t.Errorf("with %d healthy voters, %q is missing, or web-2 is not first:\n%s", healthyVoters, words, text)
			}
		}
	}
}
