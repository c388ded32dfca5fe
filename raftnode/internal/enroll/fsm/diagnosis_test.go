package fsm

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/wire"
)

func TestDiagnosisCountsNoSingleMajorityWhileJoint(t *testing.T) {
	var voters []*wire.Claim
	for _, name := range []string{"a", "b", "c", "d"} {
		voters = append(voters, &wire.Claim{Name: name, NameKey: name, Disk: []byte(name)})
	}
	self := &wire.Standing{Claim: voters[0], Seat: 1}
	for joint, want := range map[bool]string{false: "3 of the 4 voters", true: "both the old voters and the new"} {
		if got, _ := diagnose(self, voters, joint, nil); !strings.Contains(got, want) || joint && strings.Contains(got, "of the 4") {
			t.Errorf("joint is %v, and it waits for %s", joint, got)
		}
	}
}
