package membersvc

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// captureLog captures the service's log. The function that it returns checks that the new
// lines about members contain the texts in want, one line for each.
func (c *cluster) captureLog() func(want ...string) {
	var log strings.Builder
	c.service.log = slog.New(slog.NewTextHandler(&log, nil))
	return func(want ...string) {
		c.t.Helper()
		got := log.String()
		log.Reset()
		ok := strings.Count(got, `msg="member `) == len(want)
		for _, words := range want {
			ok = ok && strings.Contains(got, words)
		}
		if !ok {
			c.t.Fatalf("want %q in the log, got:\n%s", want, got)
		}
	}
}

func TestLeaderLogsALastingSilenceAndItsEndOnce(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a", "b", "c")
		logged := c.captureLog()
		c.lead()
		c.ail(3, ailment{down: true, silence: electionTimeout})
		logged()
		c.ail(3, ailment{down: true, silence: time.Minute})
		logged(`"member is not answering" name=c`)
		c.ail(3, ailment{down: true, silence: time.Hour})
		logged()
		c.ail(3, ailment{})
		logged(`"member is answering again" name=c`)

		c.ail(4, ailment{down: true, silence: time.Hour})
		c.started(c.Add(t.Context(), "d"))
		c.must(c.join("d"))
		logged(`"member joined" name=d`)
	})
}

func TestOnlyTheLeaderLogsChangesAndSaysWhatChanged(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a", "b", "c")
		logged := c.captureLog()
		c.started(c.Add(t.Context(), "d"))
		c.must(c.join("d"))
		c.run()
		logged()

		c.lead()
		logged()
		c.started(c.Demote(t.Context(), "d"))
		logged(`change="was a voter"`)
		c.wipe("c")
		c.must(c.join("c"))
		logged("a new disk is catching up", "a new disk took over")
	})
}
