package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
)

func manyObservers() []membership.Member {
	observers := make([]membership.Member, 10_000)
	for i := range observers {
		observers[i] = membership.Member{
			Name: fmt.Sprintf("Web-%04d", i), ID: uuid.NewSHA1(uuid.Nil, fmt.Append(nil, i)), Role: membership.Observer,
			Zone: fmt.Sprint("zone-", i%4), Tags: map[string]string{"build": fmt.Sprint("a&b ", i%10)}, Healthy: i%100 != 0,
		}
	}
	return observers
}

func pageAt(t *testing.T, observers []membership.Member, link string) observerPage {
	t.Helper()
	u, err := url.Parse(link)
	if err != nil {
		t.Fatal(err)
	}
	return pageOf(observers, u.Query())
}

func TestObserversAreCountedSearchedAndPaged(t *testing.T) {
	observers := manyObservers()
	for link, want := range map[string]struct{ matches, first, last int }{
		"":                                {10_000, 1, 25},
		"?page=2":                         {10_000, 26, 50},
		"?page=401":                       {10_000, 9976, 10_000},
		"?page=99999999999999999999":      {10_000, 9976, 10_000},
		"?page=-1":                        {10_000, 1, 25},
		"?page=last":                      {10_000, 1, 25},
		"?q=+wEB-999+":                    {10, 1, 10},
		"?q=zone-3":                       {2500, 1, 25},
		"?q=nobody&page=7":                {0, 1, 0},
		"?q=" + observers[77].ID.String(): {1, 1, 1},
	} {
		p := pageAt(t, observers, link)
		if p.Total != 10_000 || p.Live != 9900 || p.Matches != want.matches || p.First != want.first || p.Last != want.last || len(p.Rows) != p.Last-p.First+1 {
			t.Errorf("%q: %d live of %d, and %d rows, %d to %d of %d; want %+v", link, p.Live, p.Total, len(p.Rows), p.First, p.Last, p.Matches, want)
		}
	}
}

func TestTheLinksLeadThroughEveryMatchOnce(t *testing.T) {
	observers, seen := manyObservers(), 0
	for link := "?q=" + url.QueryEscape("build=a&b 3"); link != ""; {
		p := pageAt(t, observers, link)
		if (p.Previous == "") != (seen == 0) || seen > 0 && pageAt(t, observers, p.Previous).Last != seen {
			t.Fatalf("after %d rows, the page before is %q", seen, p.Previous)
		}
		for _, row := range p.Rows {
			if want := observers[10*seen+3].Name; row.Name != want {
				t.Fatalf("row %d is %s, not %s", seen, row.Name, want)
			}
			seen++
		}
		link = p.Next
	}
	if seen != 1000 {
		t.Errorf("the pages held %d rows, not 1,000", seen)
	}
}

func TestThePageStaysSmallWithTenThousandObservers(t *testing.T) {
	w := httptest.NewRecorder()
	page("node.html", func(*http.Request) overview {
		return overview{Directory: pageOf(manyObservers(), nil)}
	})(w, nil)
	if body := w.Body.String(); len(body) > 32<<10 || !strings.Contains(body, "9,900 live of 10,000") || !strings.Contains(body, "Web-0024") {
		t.Errorf("the page has %d bytes:\n%.20000s", len(body), body)
	}
}
