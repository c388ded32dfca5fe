package verdict

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

func TestASuggestedCommandTakesAnyNameForOneArgument(t *testing.T) {
	for name, want := range map[string]string{
		"app-1": "`quorate remove app-1`", "a b": "`quorate remove 'a b'`", "$(x)'s": "`quorate remove '$(x)'\\''s'`", "--all": "`quorate remove -- --all`",
	} {
		f := Facts{HasState: true, Leader: "l", Quorum: Healthy}
		f.Servers = []membersvc.Server{{Seat: 2, Member: membership.Member{Name: name}}}
		if got := f.Verdict().Remedies[0]; !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
