package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// readingWithObservers returns the reading of a node that has loaded n observers from its state.
// Every tenth is down, and no two have the same zone, tag or build.
func readingWithObservers(t *testing.T, n int) (r reading) {
	var state rsmtest.State
	for i := range n {
		name, id := fmt.Sprintf("web-%04d", i), uuid.New()
		tags := buildinfo.Tags(map[string]string{"host": name}, buildinfo.Own("build-"+name))
		claim := &wire.Claim{Name: name, NameKey: name, Id: id[:], Zone: "zone-" + name, Tags: tags}
		_ = state.Set(rsm.StoredKey(rsm.Membership, []byte("v"+name)), rsm.Encode(&wire.ObserverRecord{Claim: claim, Lease: uint64(i % 10)})) // It cannot fail.
	}
	members := membersvc.New(nil, leasesvc.New(), nil)
	if err := members.Load(rsm.NewView(&state, rsm.Membership, 0)); err != nil {
		t.Fatal(err)
	}
	r.Facts = verdict.Facts{Summary: members.Summary(rsm.Health{}), HasState: true, Quorum: verdict.Healthy, Leader: "a"}
	r.Meters, r.SearchObservers = &replica.Meters{}, members.SearchObservers
	return r
}

func TestThePageStaysSmallWithTenThousandObservers(t *testing.T) {
	fetch := func(now reading, target string) string {
		w := httptest.NewRecorder()
		page("node.html", func(r *http.Request) overview { return newOverview(r, now) })(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil))
		return w.Body.String()
	}
	few, many := len(fetch(readingWithObservers(t, 30), "/")), readingWithObservers(t, 10_000)
	for target, rows := range map[string]string{"/": "1–25 of 10,000", "/?page=400": "9,976–10,000 of 10,000", "/?q=down": "1–25 of 1,000"} {
		body := fetch(many, target)
		if !strings.Contains(body, rows) || !strings.Contains(body, "9,000 live of 10,000") {
			t.Errorf("%s lacks %q, or the count:\n%.2000s", target, rows, body)
		}
		if len(body) > min(few+1<<10, 40<<10) {
			t.Errorf("%s has %d bytes, and with 30 observers %d", target, len(body), few)
		}
	}
}
