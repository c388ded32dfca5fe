package statefulset

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestTopicPostsFewEvents(t *testing.T) {
	for name, c := range map[string]struct {
		seconds int
		at      func(second int) notice
		want    []int
	}{
		"news, once and at once":      {4000, func(int) notice { return notice{scaled, "a"} }, []int{0}},
		"no brief warning":            {100, func(s int) notice { return notice{waiting, []string{"a", "a", ""}[s%3]} }, nil},
		"a warning before it expires": {3000, func(int) notice { return notice{waiting, "a"} }, []int{2, 1202, 2402}},
		"a text that keeps changing":  {100, func(s int) notice { return notice{waiting, fmt.Sprint(s)} }, []int{2, 6, 14, 30, 60, 90}},
		"a warning that returns":      {9, func(s int) notice { return notice{waiting, []string{"a", "a", "a", ""}[s%4]} }, []int{2, 6}},
	} {
		var topic topic
		var posted []int
		for second := range c.seconds {
			if now := time.Unix(int64(second), 0); topic.due(now, c.at(second)) {
				topic.done(now, c.at(second))
				posted = append(posted, second)
			}
		}
		if !slices.Equal(posted, c.want) {
			t.Errorf("%s: it posted at %v, want %v", name, posted, c.want)
		}
	}
}
