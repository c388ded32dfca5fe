package membersvc

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/wire"
)

func TestSearchIgnoresCaseAccentsAndFormsAndListsDownObserversFirst(t *testing.T) {
	s := &Service{observers: newObserverIndex(nil)}
	add := func(name string, lease uint64, tags ...*wire.Tag) observer {
		o := observer{&wire.ObserverRecord{Claim: newJoin(name, tags...).GetClaim(), Lease: lease}}
		s.observers.byKey[o.key()] = o
		return o
	}
	add("José", 1)
	add("Jose", 1, &wire.Tag{Key: "Straße", Value: "Zu\u0308rich 1"})
	add("ＷＥＢ-1", 1)
	add("download", 1).Claim.Zone = "Łódź"
	add("İzmir", 1).Claim.Zone = "ΟΔΟΣ"
	add("한국", 1)
	id := add("web-2", 0).id().String()

	for text, want := range map[string]string{
		"":     "web-2 download İzmir Jose José ＷＥＢ-1 한국",
		"jose": "Jose José", "JOSÉ": "Jose José", "jose\u0301": "Jose José", "strasse=zürich 1": "Jose",
		"web": "web-2 ＷＥＢ-1", "web-1.": "ＷＥＢ-1", "we\u200bb-2": "web-2", "lodz": "download", "izmir": "İzmir", "οδός": "İzmir",
		"\u1112\u1161\u11ab": "한국", "하": "", "\xff": "",
		"DOWN": "web-2 download", "down web": "web-2", "live web": "ＷＥＢ-1",
		"web  down": "web-2", "download lodz": "download", "lodz live load": "download", "lodz down": "", "izmir lodz": "", id + " web": "web-2",
		id[:8]: "web-2", "{" + strings.ToUpper(id) + "}": "web-2", strings.ReplaceAll(id, "-", ""): "web-2",
	} {
		var names []string
		matches := s.SearchObservers(text)
		for _, m := range matches.Members(0, matches.Len()) {
			names = append(names, m.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%q finds %q, not %q", text, got, want)
		}
	}
}
