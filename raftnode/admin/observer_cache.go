package admin

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/quorate/quorate/membership"
)

const (
	observersPerPage = 25
	// listTimeout limits the wait for a list of members.
	listTimeout = 5 * time.Second
	// A list is cached for listReuse times as long as it took to build, up to maxListAge. So a
	// short list is always fresh, and a long one is not rebuilt for every page load.
	listReuse  = 20
	maxListAge = 30 * time.Second
)

// observerCache caches the list of observers that a node knows.
type observerCache struct {
	members *membership.Manager
	making  *semaphore.Weighted
	latest  atomic.Pointer[listing]
}

type listing struct {
	observers []membership.Member
	expires   time.Time
}

func newObserverCache(members *membership.Manager) *observerCache {
	return &observerCache{members: members, making: semaphore.NewWeighted(1)}
}

func (d *observerCache) list(ctx context.Context) ([]membership.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if err := d.making.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer d.making.Release(1)
	began := time.Now()
	if latest := d.latest.Load(); latest != nil && began.Before(latest.expires) {
		return latest.observers, nil
	}
	roster, err := d.members.List(ctx, membership.Stale())
	if err != nil {
		return nil, err
	}
	life := min(listReuse*time.Since(began), maxListAge)
	made := &listing{expires: time.Now().Add(life)}
	for _, m := range roster.Members {
		if m.Role == membership.Observer {
			made.observers = append(made.observers, m)
		}
	}
	d.latest.Store(made)
	time.AfterFunc(life, func() { d.latest.CompareAndSwap(made, nil) }) // Frees the expired list.
	return made.observers, nil
}

// observerPage is one page of the status page's list of observers, filtered by the visitor's
// search.
type observerPage struct {
	Query string
	// Total counts all observers, Live the healthy ones, and Matches those that match Query.
	Total, Live, Matches int
	// Rows are the matches numbered from First to Last.
	Rows        []membership.Member
	First, Last int
	// Previous and Next are the URLs of the adjacent pages. Each is empty if there is no such page.
	Previous, Next string
	Err            error
}

// pageOf selects observers by the URL parameters q and page. A page number that is out of
// range, as it may be after observers leave, is clamped.
func pageOf(observers []membership.Member, parameters url.Values) observerPage {
	p := observerPage{Query: strings.TrimSpace(parameters.Get("q")), Total: len(observers)}
	sought := strings.ToLower(p.Query)
	var matches []int
	for i, m := range observers {
		if m.Healthy {
			p.Live++
		}
		if sought == "" || describes(sought, m) {
			matches = append(matches, i)
		}
	}
	p.Matches = len(matches)

	pages := (p.Matches + observersPerPage - 1) / observersPerPage
	number, _ := strconv.Atoi(parameters.Get("page"))
	number = max(min(number, pages), 1)
	p.First, p.Last = (number-1)*observersPerPage+1, min(number*observersPerPage, p.Matches)
	for _, i := range matches[p.First-1 : p.Last] {
		p.Rows = append(p.Rows, observers[i])
	}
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

// describes reports whether lower-case text is part of m's name, zone, ID or one
// of its tags, written as key=value.
func describes(text string, m membership.Member) bool {
	in := func(s string) bool { return strings.Contains(strings.ToLower(s), text) }
	for key, value := range m.Tags {
		if in(key + "=" + value) {
			return true
		}
	}
	// The ID is compared only with text of 8 bytes or more, since shorter text would match some IDs
	// by chance.
	return in(m.Name) || in(m.Zone) || len(text) >= 8 && strings.HasPrefix(m.ID.String(), text)
}
