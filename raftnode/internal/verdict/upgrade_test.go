package verdict

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

func TestAnUpgradeNamesWhoIsBehindAndWhatCanBeRaised(t *testing.T) {
	type build struct {
		protocol int
		machine  string
		version  int
	}
	v1, v2, v3 := build{2, "m", 1}, build{2, "m", 2}, build{2, "m", 3}
	for name, test := range map[string]struct {
		cluster, a, b build
		behind        string
		notes         []string
	}{
		"no upgrade":    {v1, v1, v1, "", nil},
		"no machine":    {build{2, "", 0}, build{2, "", 0}, build{2, "", 0}, "", nil},
		"midway":        {v1, v2, v1, "b", []string{`"m" at version 2 is held back by b.`}},
		"both versions": {build{1, "m", 1}, build{1, "m", 1}, v2, "a", []string{"protocol 2 is held back by a.", "version 2 is held back by a."}},
		"rolled out":    {v1, v2, v2, "", []string{"raise-version 2"}},
		"two upgrades":  {v1, v3, v2, "b", []string{"version 3 is held back by b.", "raise-version 2"}},
		"a new machine": {build{2, "", 0}, v1, build{2, "", 0}, "b", []string{"version 1 is held back by b."}},
		"half named":    {build{2, "", 1}, v2, build{2, "", 2}, "b", []string{"version 2 is held back by b."}},
		"named":         {build{2, "", 1}, v1, v1, "", []string{"raise-version 1"}},
	} {
		server := func(name string, b build) membership.Member {
			return membership.Member{Name: name, Role: membership.Learner, Protocol: b.protocol, Machine: b.machine, MachineVersion: b.version}
		}
		u := UpgradeOf(&wire.Versions{Protocol: uint32(test.cluster.protocol), Machine: test.cluster.machine, MachineVersion: uint32(test.cluster.version)},
			[]membership.Member{server("a", test.a), server("b", test.b), {Name: "web", Role: membership.Observer, Protocol: 1}})
		if u.Command != "" {
			u.Notes[len(u.Notes)-1] += u.Command
		}
		right := strings.Join(u.Behind, " ") == test.behind && len(u.Notes) == len(test.notes)
		for i, words := range test.notes {
			right = right && strings.Contains(u.Notes[i], words)
		}
		if !right {
			t.Errorf("%s: got %q, want %q behind and %q", name, u, test.behind, test.notes)
		}
	}
}
