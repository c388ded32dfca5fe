package namelist

import (
	"strings"
	"testing"
)

func TestMistypedListsAreToldFromOrdinaryNames(t *testing.T) {
	for name, want := range map[string]string{
		"app-1": "", "db:2": "", "eu/a": "", "db[1]": "", "SRV$": "",
		"a b": "a,b", "a\u00a0b": "a,b", `a\r\nb`: "a,b", "a:b:c": "a,b,c", "a/b/c": "a,b,c", "[a;b]": "a,b",
	} {
		if got := strings.Join(Parts(name), ","); got != want {
			t.Errorf("%q has the parts %q, not %q", name, got, want)
		}
	}
	for _, name := range []string{"n-${N}", "n$N", "n-$i", "n-$(id)", "n-{{.I}}", "n{1..3}", "n[1-3]"} {
		if !Evident(name) || !strings.Contains(Advice(name), "not expanded") {
			t.Errorf("%q is not taken for unexpanded", name)
		}
	}
}
