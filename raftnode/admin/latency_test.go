package admin_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func latencyOf(latencies []raftnode.Latency, stage, of string) raftnode.Latency {
	if i := slices.IndexFunc(latencies, func(l raftnode.Latency) bool { return l.Stage == stage && l.Of == of }); i >= 0 {
		return latencies[i]
	}
	return raftnode.Latency{}
}

func TestASlowSyncIsFoundAtAnyLatencyAndThenForgotten(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		a := c.Node("a")
		for _, delay := range []time.Duration{100 * time.Second, 20 * time.Microsecond} {
			c.SlowDisk("a", 0)
			time.Sleep(65 * time.Second)
			release := c.StallDisk("a")
			time.AfterFunc(delay, release)
			_, err := a.KV().Put(t.Context(), "k", nil)
			must(t, err)
			for _, stage := range []string{"sync", "write"} {
				if l := latencyOf(a.Status().Latencies, stage, ""); l.MaxSeconds < delay.Seconds()*0.9 || l.MaxSeconds > 2*delay.Seconds() {
					t.Errorf("after a sync of %v: %+v", delay, l)
				}
			}
			says(t, pageText(t, admin.NewHandler(a), "/"), "Sync of the log slowest part")
		}
		values := scrape(t, a)
		if n := values[`fsync_duration_seconds_bucket{le="131.072"}`] - values[`fsync_duration_seconds_bucket{le="65.536"}`]; n != 1 {
			t.Errorf("%v syncs took about 100 s", n)
		}
		for _, bound := range strings.Fields("0.000125 0.00025 0.0005 0.001 0.002 0.004 0.008 0.016 0.032 0.064 0.128 0.256 0.512 1.024 2.048 4.096 8.192 16.384") {
			if _, kept := values[`proposal_duration_seconds_bucket{le="`+bound+`"}`]; !kept {
				t.Errorf("the released bound %s is gone", bound)
			}
		}
	})
}

func TestAClientLearnsWhichPeerIsSlowAndWhetherByDiskOrNetwork(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		a := c.Node("a")
		must(t, a.Members().Transfer(t.Context(), "a"))
		c.SlowDisk("b", 200*time.Millisecond)
		c.Delay("c", 20*time.Millisecond)
		for range 20 {
			_, err := a.KV().Put(t.Context(), "k", nil)
			must(t, err)
			time.Sleep(500 * time.Millisecond)
		}
		status, err := c.Client("client", func(config *client.Config) { config.Seeds = []string{c.Address("a")} }).NodeStatus(t.Context())
		must(t, err)
		median := func(stage, of string) float64 { return latencyOf(status.Latencies, stage, of).P50Seconds }
		if median("replication", "b") != 0.256 || median("replication", "c") != 0.064 ||
			median("round_trip", "b") > 0.002 || median("round_trip", "c") != 0.064 ||
			latencyOf(status.Latencies, "apply", "kv").Count != 20 || latencyOf(status.Latencies, "queue", "").Count < 20 {
			t.Errorf("%s has the latencies %+v", status.Name, status.Latencies)
		}
		says(t, pageText(t, admin.NewHandler(a), "/"), "c slowest part") // No write waits for b.
		reports(t, a, map[string]float64{`apply_duration_seconds_count{service="kv"}`: 20})

		op, err := a.Members().Remove(t.Context(), "b")
		must(t, err)
		must(t, op.Wait(t.Context()))
		says(t, answers(t, admin.NewHandler(a), "/metrics", 200), `peer="c"`, `!peer="b"`)
	})
}

// sleeper is a machine whose commands take 30 s to apply, and as long again in their hook.
type sleeper struct{}

func (sleeper) Apply(tx raftnode.Tx, _ []byte) ([]byte, error) {
	time.Sleep(30 * time.Second)
	tx.AfterCommit(func() { time.Sleep(30 * time.Second) })
	return nil, nil
}

func TestAnApplyOrAHookThatHasNotReturnedIsShownWithItsAge(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		a := c.Start("a", func(config *raftnode.Config) { config.Machine, config.Seeds = sleeper{}, nil })
		c.Ready("a")
		var proposer errgroup.Group
		proposer.Go(func() error { _, err := a.Propose(t.Context(), []byte("sleep")); return err })
		for _, row := range []string{"Apply of machine slowest part", "Commit and hooks"} {
			time.Sleep(20 * time.Second)
			says(t, pageText(t, admin.NewHandler(a), "/"), row+" waiting for 20 s now")
			tells(t, a, "This node is not ready", "the machine's")
			reports(t, a, map[string]float64{"apply_running_seconds": 20})
			time.Sleep(10 * time.Second)
		}
		must(t, proposer.Wait())
		time.Sleep(time.Second)
		reports(t, a, map[string]float64{"apply_running_seconds": 0, `apply_duration_seconds_sum{service="machine"}`: 30})
		tells(t, a, "Healthy", "!has not returned")
	})
}
