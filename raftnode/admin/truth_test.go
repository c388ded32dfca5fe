package admin_test

import (
	"context"
	"html"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var elements = regexp.MustCompile(`(?s)<style>.*?</style>|<script>.*?</script>|<[^>]*>`)

// pageText returns the text of a page, without its markup.
func pageText(t *testing.T, h http.Handler, target string) string {
	t.Helper()
	return strings.Join(strings.Fields(html.UnescapeString(elements.ReplaceAllString(answers(t, h, target, http.StatusOK), ""))), " ")
}

// says requires each of the words in text. A word that starts with "!" must not be there.
func says(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if word, absent := strings.CutPrefix(word, "!"); strings.Contains(text, word) == absent {
			t.Fatalf("%q should be absent: %t\n%s", word, absent, text)
		}
	}
}

// tells requires the words on a node's page, and in the verdict and the remedies of its status.
func tells(t *testing.T, node *raftnode.Node, words ...string) {
	t.Helper()
	says(t, pageText(t, admin.NewHandler(node), "/"), words...)
	status := node.Status()
	says(t, status.Verdict+strings.Join(status.Remedies, " "), words...)
}

func TestAMemberThatIsDownComesWithARemedyThatEndsWithIt(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		leader, down := c.Node(c.Leader()), followers(c)[0]
		c.Kill(down)
		time.Sleep(200 * time.Millisecond)
		tells(t, leader, down+" is not answering", "Start "+down, "quorate replace "+down+" NEW", "Do not stop another voter")
		c.Start(down)
		time.Sleep(2 * time.Second)
		tells(t, leader, "Healthy", "!Start ", "!Do not stop")
	})
}

func TestALostQuorumIsReportedAtOnceAndWithoutAGap(t *testing.T) {
	kill, isolate := (*raftnodetest.Cluster).Kill, func(c *raftnodetest.Cluster, name string) { c.Isolate(name) }
	for name, test := range map[string]struct {
		leads  bool
		fault  func(*raftnodetest.Cluster, string)
		within time.Duration
	}{
		"the leader survives a kill":  {true, kill, 50 * time.Millisecond},
		"a follower survives a kill":  {false, kill, 400 * time.Millisecond},
		"the leader hears only quiet": {true, isolate, 1200 * time.Millisecond},
		"a follower hears only quiet": {false, isolate, 2200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
				c.Found("a", "b", "c")
				survivor := followers(c)[0]
				if test.leads {
					survivor = c.Leader()
				}
				for _, other := range slices.DeleteFunc(c.Running(), func(name string) bool { return name == survivor }) {
					test.fault(c, other)
				}
				time.Sleep(test.within)
				tells(t, c.Node(survivor), "Quorum lost", "Start ", "quorate recover", "!quorate replace")
				reports(t, c.Node(survivor), map[string]float64{"ready": 0})
				for range 80 {
					time.Sleep(50 * time.Millisecond)
					says(t, c.Node(survivor).Status().Verdict, "Quorum lost")
				}
			})
		})
	}
}

func TestAnOrdinaryChangeOfLeaderIsNotReportedAsALostQuorum(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		for _, name := range c.Running() {
			c.Delay(name, 5*time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		c.Kill(c.Leader())
		for range 750 {
			time.Sleep(2 * time.Millisecond)
			for _, name := range c.Running() {
				says(t, c.Node(name).Status().Verdict, "!Quorum lost", "!No healthy majority")
			}
		}
		tells(t, c.Node(c.Leader()), "Working, with 1 unhealthy member")
		says(t, pageText(t, admin.NewHandler(c.Node(c.Leader())), "/"), "≥ 1")
	})
}

func TestHungDisksOfAMajorityShowInTheVerdictAndTheMetrics(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		leader, hung := c.Node(c.Leader()), followers(c)
		releases := []func(){c.StallDisk(hung[0]), c.StallDisk(hung[1])}
		time.Sleep(3 * time.Second)
		tells(t, leader, "No healthy majority") // Nobody has tried to write.
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		if _, err := leader.KV().Put(ctx, "k", nil); err == nil {
			t.Fatal("a write went through")
		}
		for _, name := range c.Running() {
			tells(t, c.Node(name), "No healthy majority", "the disk of "+hung[0]+" is stalled", "Repair the disk of "+hung[1])
			reports(t, c.Node(name), map[string]float64{"healthy_majority": 0, "has_leader": 1})
		}
		says(t, pageText(t, admin.NewHandler(c.Node(hung[0])), "/"), "Sync of the log slowest part waiting for 1")
		if running := scrape(t, c.Node(hung[0]))["fsync_running_seconds"]; running < 12 {
			t.Errorf("the sync has been running for %v s", running)
		}

		releases[0]()
		releases[1]()
		time.Sleep(3 * time.Second)
		tells(t, leader, "Healthy", "!No healthy majority")
		reports(t, c.Node(hung[0]), map[string]float64{"healthy_majority": 1, "fsync_running_seconds": 0})
	})
}

func TestANodeThatTheLeaderCannotHearIsNotToldToStartItself(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		mute := followers(c)[0]
		c.Cut(mute, c.Leader())
		c.Cut(mute, followers(c)[1])
		time.Sleep(3 * time.Second)
		tells(t, c.Node(mute), "!Healthy", "!Start "+mute)
	})
}

// blockedWriter is a log output that takes nothing until it is closed.
type blockedWriter chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) { <-w; return len(p), nil }

func TestAWarningIsInTheVerdictUntilItsCauseEnds(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		output := make(blockedWriter)
		a := c.Start("a", func(config *raftnode.Config) {
			config.Logger, config.Seeds = slog.New(slog.NewTextHandler(output, nil)), nil
		})
		c.Ready("a")
		time.Sleep(10 * time.Second)
		text, warning := pageText(t, admin.NewHandler(a), "/"), a.Status().Warning
		close(output)
		says(t, text, "Healthy, with a warning", warning)
		time.Sleep(time.Second)
		tells(t, a, "Healthy", "!warning")
	})
}

func TestThePageSaysHowOperationsEndedInTheOrderOfTheirEnds(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		members := c.Node("a").Members()
		_, err := members.Add(t.Context(), "never", membership.WithKey("first"))
		must(t, err)
		for range 6 {
			_, err = members.Add(t.Context(), "a")
			must(t, err)
		}
		_, err = members.Add(t.Context(), "x", membership.AsLearner())
		must(t, err)
		_, err = members.Remove(t.Context(), "x", membership.WithKey("undo"))
		must(t, err)
		_, err = members.Cancel(t.Context(), "first")
		must(t, err)
		for range 2 {
			time.Sleep(time.Second)
			says(t, pageText(t, admin.NewHandler(c.Node("a")), "/"), `newest first cancelled add "never"`, "superseded by undo", `done remove "x"`)
			tells(t, c.Node("a"), "was cancelled")
			c.Restart("a")
			c.Ready("a")
		}
	})
}

func TestDownObserversComeFirstAndNoneIsLiveWithoutAQuorum(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b")
		for _, name := range []string{"web-1", "web-2"} {
			must(t, c.Observer(name, func(config *client.Config) { config.TTL = 2 * time.Second }).Ready(t.Context()))
		}
		c.KillObserver("web-2")
		time.Sleep(3 * time.Second)
		h := admin.NewHandler(c.Node("a"))
		tells(t, c.Node("a"), "Working, with 1 of 2 observers down")
		says(t, pageText(t, h, "/"), "Tags web-2 down", "web-1 live")
		says(t, pageText(t, h, "/?q=Down"), "web-2", "!web-1")
		reports(t, c.Node("a"), map[string]float64{"observers_down": 1})

		c.Kill("b")
		c.KillObserver("web-1")
		time.Sleep(3 * time.Second)
		says(t, pageText(t, h, "/"), "web-1 unknown", "! live")
	})
}

func TestAnUnknownPathIsNotFoundHoweverTheHandlerIsMounted(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		h := admin.NewHandler(c.Start("waiting"))
		at := func(pattern string, h http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle(pattern, h)
			return mux
		}
		// served gives a request the context that an http.Server would.
		served := func(h http.Handler) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), http.ServerContextKey, &http.Server{Handler: h, ReadTimeout: patience})))
			}
		}
		for _, mount := range []struct {
			prefix string
			http.Handler
		}{
			{"/", h}, {"/", served(h)}, {"/", served(admin.Unrestricted(h))}, {"/", at("/", h)},
			{"/a/b/", at("/a/b/", h)}, {"/a/b/", at("GET example.com/{tenant}/b/{rest...}", h)},
			{"/a/", at("/a/", http.StripPrefix("/a", h))}, {"/a/", served(http.StripPrefix("/a/", h))},
			{"/a/b/", at("/a/", http.StripPrefix("/a", at("/b/", h)))}, {"/a/b/", at("/a/b/", http.StripPrefix("/a", h))},
		} {
			answers(t, mount, mount.prefix, 200, "yet to join")
			answers(t, mount, mount.prefix+"readyz", 503)
			for _, unknown := range []string{"nope", "nope/", "status/", "x/status", "x/y/", "x/livez"} {
				answers(t, mount, mount.prefix+unknown, 404)
			}
		}
		answers(t, at("/probes/readyz", h), "/probes/readyz", 503)

		otherRouter := served(http.HandlerFunc(h.ServeHTTP))
		answers(t, otherRouter, "/any/prefix/", 200, "yet to join")
		answers(t, otherRouter, "/any/prefix/readyz/", 503)
		answers(t, otherRouter, "/any/prefix/nope", 404)
	})
}

func TestThePageSaysWhyThePreferredMemberDoesNotLead(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b")
		leader, preferred := c.Leader(), followers(c)[0]
		if err := c.Node(leader).Members().SetPolicy(t.Context(), membership.Policy{LeaderMembers: preferred}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		tells(t, c.Node(leader), "policy for the leader is not met", `"`+preferred+`" must first stay healthy for 5 election timeouts`)
		time.Sleep(5 * time.Second)
		says(t, pageText(t, admin.NewHandler(c.Node(leader)), "/"), "leader preferred", "!is not met")
	})
}
