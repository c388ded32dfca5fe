package admin

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

const observersPerPage = 25

// observerPage is one page of the status page's list of observers, filtered by the visitor's
// search.
type observerPage struct {
	Query string
	// Matches counts the observers that match Query. Rows are those numbered from First to Last.
	Matches     int
	Rows        []membership.Member
	First, Last int
	// Previous and Next are the URLs of the adjacent pages. Each is empty if there is no such page.
	Previous, Next string
}

// pageOf selects observers by the URL parameters q and page. A page number that is out of
// range, as it may be after observers leave, is clamped.
func pageOf(search func(string) membersvc.ObserverMatches, parameters url.Values) observerPage {
	p := observerPage{Query: strings.TrimSpace(parameters.Get("q"))}
	matches := search(p.Query)
	p.Matches = matches.Len()

	pages := (p.Matches + observersPerPage - 1) / observersPerPage
	number, _ := strconv.Atoi(parameters.Get("page"))
	number = max(min(number, pages), 1)
	p.First, p.Last = (number-1)*observersPerPage+1, min(number*observersPerPage, p.Matches)
	p.Rows = matches.Members(p.First-1, p.Last)
	link := func(number int) string {
		return "?" + url.Values{"q": {p.Query}, "page": {strconv.Itoa(number)}}.Encode() + "#observers"
	}
	if number > 1 {
		p.Previous = link(number - 1)
	}
	if number < pages {
		p.Next = link(number + 1)
	}
	return p
}
