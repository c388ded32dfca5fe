package history

import (
	"fmt"
	"slices"
	"testing"
)

func TestChangeWakesOnlyTheWatchersOfItsKey(t *testing.T) {
	var h Recent
	prefixes := []string{"", "svc/", "svc/7/", "svc/7/a", "svc/7/ab"}
	for i := range 1000 {
		prefixes = append(prefixes, fmt.Sprintf("svc/%d/", i))
	}
	var watchers []*watcher
	for _, prefix := range prefixes {
		watchers = append(watchers, h.subscribe(prefix, 0))
	}
	if want := []int{0, 4, 6, 7, 8}; !slices.Equal(h.topics.lengths, want) {
		t.Errorf("a change is looked up at the lengths %v, want %v", h.topics.lengths, want)
	}

	h.Publish(1, func(int) Change { return Change{Revision: 1, Key: []byte("svc/7/a")} })
	var woken []string
	for _, w := range watchers {
		if len(w.woken) > 0 {
			woken = append(woken, w.topic.prefix)
		}
		h.unsubscribe(w)
	}
	if want := []string{"", "svc/", "svc/7/", "svc/7/a", "svc/7/"}; !slices.Equal(woken, want) {
		t.Errorf("woken %q, want %q", woken, want)
	}
	if ts := h.topics; len(ts.byPrefix)+len(ts.lengths)+len(ts.ofLength) > 0 {
		t.Errorf("with no watcher left, the topics are %+v", ts)
	}
}
