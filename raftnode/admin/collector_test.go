package admin_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var promtoolPath = flag.String("promtool", "", "check the metrics and the alert rules with the promtool at this `path` too")

// scrape returns the value of each of quorate's series, as Prometheus reads them.
func scrape(t *testing.T, node *raftnode.Node) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(answers(t, admin.NewHandler(node), "/metrics", 200)) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), "quorate_"); ours {
			gap := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(line[gap+1:], 64)
			must(t, err)
			values[line[:gap]] = value
		}
	}
	return values
}

func reports(t *testing.T, node *raftnode.Node, want map[string]float64) {
	t.Helper()
	values := scrape(t, node)
	for series, value := range want {
		if got, present := values[series]; !present || got != value {
			t.Errorf("%s is %v (present: %t), not %v", series, got, present, value)
		}
	}
}

func TestMetricsFollowFailuresAndABlockedOperation(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c", "d", "e")
		a := c.Node("a")
		must(t, a.Members().Transfer(t.Context(), "b"))
		time.Sleep(2 * time.Second)
		changes := scrape(t, a)["leader_changes_total"]
		must(t, a.Members().Transfer(t.Context(), "a"))
		time.Sleep(2 * time.Second)
		reports(t, a, map[string]float64{
			"has_leader": 1, "ready": 1, "failure_tolerance": 2, "leader_changes_total": changes + 1,
			`members{role="voter"}`: 5, `member_healthy{member="e"}`: 1, "oldest_blocked_operation_seconds": 0,
		})

		c.Kill("e")
		op, err := a.Members().Replace(t.Context(), "e", "f")
		must(t, err)
		time.Sleep(10 * time.Second)
		reports(t, c.Node("b"), map[string]float64{"failure_tolerance": 1, "operations_running": 1})
		values := scrape(t, a)
		if age := values["oldest_blocked_operation_seconds"]; age < 8 || age > 10 {
			t.Errorf("after ten seconds, the operation has been blocked for %v", age)
		}
		if values[`member_healthy{member="e"}`] != 0 || values[`member_lag_entries{member="e"}`] == 0 {
			t.Errorf("e seems healthy, or not to lag: %v", values)
		}
		_, err = a.Members().Cancel(t.Context(), op.Key)
		must(t, err)

		c.Kill("d")
		time.Sleep(2 * time.Second)
		reports(t, a, map[string]float64{"has_leader": 1, "failure_tolerance": 0, "oldest_blocked_operation_seconds": 0})

		c.Kill("c")
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if _, err := a.KV().Put(ctx, "k", nil); err == nil {
			t.Fatal("a write went through without a quorum")
		}
		reports(t, a, map[string]float64{"has_leader": 0, "ready": 0, "failure_tolerance": 0, "proposals_abandoned_total": 1})
	})
}

func TestMetricsTimeTheDiskAndShowLag(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		time.Sleep(2 * time.Second)
		leader, follower := c.Node(c.Leader()), followers(c)[0]
		put := func() {
			for range 3 {
				_, err := leader.KV().Put(t.Context(), "k", nil)
				must(t, err)
			}
		}
		put() // An idle node would also sync, to probe its disk.
		time.Sleep(100 * time.Millisecond)
		before := scrape(t, leader)
		for _, name := range c.Running() {
			c.SlowDisk(name, 20*time.Millisecond)
		}
		put()
		time.Sleep(100 * time.Millisecond)
		after := scrape(t, leader)
		for _, name := range []string{"fsync", "proposal"} {
			grown := func(bound string) float64 {
				series := name + `_duration_seconds_bucket{le="` + bound + `"}`
				return after[series] - before[series]
			}
			if grown("0.016") != 0 || grown("0.032") != 3 || grown("+Inf") != 3 {
				t.Errorf("three of 20 ms were not timed as such: %s: %v, %v, %v", name, grown("0.016"), grown("0.032"), grown("+Inf"))
			}
		}

		reports(t, c.Node(follower), map[string]float64{"commit_lag_entries": 0, "apply_lag_entries": 0})
		c.SlowDisk(follower, time.Minute)
		put()
		time.Sleep(time.Second)
		if values := scrape(t, c.Node(follower)); values["commit_lag_entries"]+values["apply_lag_entries"] != 3 {
			t.Errorf("three entries behind, the lags are %v and %v", values["commit_lag_entries"], values["apply_lag_entries"])
		}
	})
}

func TestLeasesAndObserversChangeValuesAndAddNoSeries(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		a := c.Node("a")
		before := slices.Sorted(maps.Keys(scrape(t, a)))

		for i, ttl := range []time.Duration{time.Second, time.Second, time.Hour, time.Hour} {
			l, err := a.Leases().Grant(t.Context(), ttl)
			must(t, err)
			_, err = a.KV().Put(t.Context(), fmt.Sprint("key", i), nil, kv.WithLease(l.ID))
			must(t, err)
			if i == 3 {
				must(t, a.Leases().Revoke(t.Context(), l.ID))
			}
		}
		for i := range 3 {
			must(t, c.Observer(fmt.Sprint("web-", i)).Ready(t.Context()))
		}
		time.Sleep(2 * time.Second)
		reports(t, a, map[string]float64{
			"leases_live": 4, "leases_overdue": 0, `members{role="observer"}`: 3,
			`leases_ended_total{cause="expired"}`: 2, `leases_ended_total{cause="revoked"}`: 1,
		})
		if after := slices.Sorted(maps.Keys(scrape(t, a))); !slices.Equal(before, after) {
			t.Errorf("the series were\n%q\nand are\n%q", before, after)
		}
	})
}

func TestANodeWithoutStateSaysNothingOfTheCluster(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		values := scrape(t, c.Start("waiting"))
		for _, series := range []string{"failure_tolerance", "leases_live", `leases_ended_total{cause="expired"}`} {
			if _, present := values[series]; present {
				t.Errorf("it reports %s", series)
			}
		}
	})
}

func TestCollectorsShareARegistryAndLeaveTheGlobalOneAlone(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b")
		registry := prometheus.NewPedanticRegistry()
		for _, name := range c.Running() {
			admin.NewHandler(c.Node(name))
			must(t, prometheus.WrapRegistererWith(prometheus.Labels{"node": name}, registry).Register(admin.NewCollector(c.Node(name))))
		}
		must(t, registry.Register(admin.NewObserverCollector(c.Observer("web"))))
		_, err := registry.Gather()
		must(t, err)

		global, err := prometheus.DefaultGatherer.Gather()
		must(t, err)
		for _, family := range global {
			if strings.HasPrefix(family.GetName(), "quorate") {
				t.Errorf("%s is registered globally", family.GetName())
			}
		}
	})
}

// matches returns the distinct matches of a pattern's first group.
func matches(pattern, text string) []string {
	var all []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	must(t, err)
	return string(data)
}

func TestMetricsAlertsAndTheirManualAgree(t *testing.T) {
	t.Parallel()
	node, _ := startWithCertificate(t, true)
	cl, err := client.Connect(t.Context(), client.Config{Seeds: []string{node.Status().Address}})
	must(t, err)
	must(t, cl.Close())
	observer := answers(t, admin.NewObserverHandler(cl), "/metrics", 200)
	var exposed string
	eventually(t, "the leader to report its members", func() bool {
		exposed = answers(t, admin.NewHandler(node), "/metrics", 200)
		return strings.Contains(exposed, "quorate_member_healthy")
	})
	rules, manual := readFile(t, "alerts.yml"), readFile(t, "../../docs/operations.md")

	var withPeer string
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b")
		withPeer = answers(t, admin.NewHandler(c.Node("a")), "/metrics", 200)
	})

	series := matches(`(?m)^(quorate_\w+)`, exposed+observer)
	for _, name := range matches(`(quorate_\w+)`, rules) {
		if !slices.Contains(series, name) {
			t.Errorf("the rules name %s, which is not exposed", name)
		}
	}
	same := func(what string, got, want []string) {
		if len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("%s are\n%q, not\n%q", what, got, want)
		}
	}
	alerts := matches(`- alert: (\w+)`, rules)
	same("the tested alerts", matches(`alertname: (\w+)`, readFile(t, "testdata/alerts_test.yml")), alerts)
	same("the documented alerts", matches("`(Quorate\\w+)`", manual), alerts)
	same("the documented metrics", matches("`(quorate_\\w+)", manual), matches(`# TYPE (quorate_\w+)`, exposed+withPeer+observer))

	if *promtoolPath != "" {
		promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
		promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
		promtool(t, exposed, "check", "metrics")
		promtool(t, withPeer, "check", "metrics")
		promtool(t, observer, "check", "metrics")
	}
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), *promtoolPath, args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, output)
	}
}
