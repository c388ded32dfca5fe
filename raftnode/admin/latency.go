package admin

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// shownBuckets is how many buckets of a histogram the metrics and the page tell apart. The last of
// them ends at 524 s.
const shownBuckets = 29

func latencyMetrics() []metric[reading] {
	return []metric[reading]{
		stageHistogram(vitals.Write, "proposal_duration_seconds", "Time from proposing a command on the node until it is applied or its caller gives up."),
		stageHistogram(vitals.Admission, "admission_duration_seconds", "Time that a command waited because the node had too many writes pending."),
		stageHistogram(vitals.Queue, "queue_duration_seconds", "Time that commands waited on the leader for their entry to be proposed."),
		stageHistogram(vitals.Sync, "fsync_duration_seconds", "Time to append to the log and sync it."),
		stageHistogram(vitals.RoundTrip, "peer_round_trip_seconds", "Time for a peer to answer a ping.", "peer"),
		stageHistogram(vitals.Replication, "peer_replication_duration_seconds", "Time from proposing an entry until a peer had synced it.", "peer"),
		stageHistogram(vitals.Apply, "apply_duration_seconds", "Time to apply a command.", "service"),
		stageHistogram(vitals.Commit, "apply_commit_duration_seconds", "Time to store a transaction of applied commands, and run its hooks."),
		define("fsync_running_seconds", "How long the write of the log that is under way has taken.", func(r reading, s series) {
			s.gauge(r.running(vitals.Sync))
		}),
		define("apply_running_seconds", "How long the apply or the commit that is under way has taken.", func(r reading, s series) {
			s.gauge(max(r.running(vitals.Apply), r.running(vitals.Commit)))
		}),
	}
}

// stageHistogram defines the histogram of a stage. Its label, if it has one, gets the stage's Of.
func stageHistogram(stage vitals.StageName, name, help string, label ...string) metric[reading] {
	return define(name, help, func(r reading, s series) {
		for _, st := range r.Stages {
			if st.Name == stage {
				s.histogram(st.Histogram.Read(), []string{st.Of}[:len(label)]...)
			}
		}
	}, label...)
}

// running returns the longest that the node has been waiting in a stage, in seconds.
func (r reading) running(stage vitals.StageName) (seconds float64) {
	for _, st := range r.Stages {
		if st.Name == stage {
			seconds = max(seconds, st.Running.Seconds())
		}
	}
	return seconds
}

// latencyRow is a row in the status page's table of latencies.
type latencyRow struct {
	raftnode.Latency
	Title string
	// Slowest marks the part that holds writes up most.
	Slowest bool
	// Bars draws the histogram as an SVG path, in a box that is shownBuckets wide and 1 high.
	Bars string
}

var stageTitles = map[vitals.StageName]string{
	vitals.Write: "Whole write, sent here", vitals.Admission: "Wait for room", vitals.Queue: "Queue on the leader", vitals.Sync: "Sync of the log",
	vitals.RoundTrip: "Round trip to", vitals.Replication: "Replication to", vitals.Apply: "Apply of", vitals.Commit: "Commit and hooks",
}

// LatencyRows returns the table of latencies.
func (o overview) LatencyRows() []latencyRow {
	rows, slowest, longest, peer := make([]latencyRow, len(o.Latencies)), -1, 0.0, o.awaitedPeer()
	for i, l := range o.Latencies {
		stage := vitals.StageName(l.Stage)
		rows[i] = latencyRow{Latency: l, Title: stageTitles[stage], Bars: bars(l)}
		// Commands wait for room and in the queue because an earlier entry is slow in another stage.
		cause := stage == vitals.Sync || stage == vitals.Apply || stage == vitals.Commit || ofPeer(l, peer)
		if cause && weight(l) > longest {
			slowest, longest = i, weight(l)
		}
	}
	if slowest >= 0 {
		rows[slowest].Slowest = true
	}
	return rows
}

// weight is the figure by which stages are compared: the p99, unless a wait under way is longer.
func weight(l raftnode.Latency) float64 { return max(l.MeanSeconds, l.P99Seconds/2, l.RunningSeconds) }

func ofPeer(l raftnode.Latency, name string) bool {
	return l.Of == name && (l.Stage == string(vitals.RoundTrip) || l.Stage == string(vitals.Replication))
}

// awaitedPeer returns the peer for which this node's writes wait. For a follower that is the leader.
// For the leader it is the voter that completes the quickest majority, so a slower one is not blamed.
func (o overview) awaitedPeer() string {
	if o.State != raftnode.Leader {
		return o.Leader
	}
	took := map[string]float64{}
	for _, s := range o.Servers {
		if s.Role != membership.Voter || s.Seat == o.Self {
			continue
		}
		took[s.Name] = 0
		for _, l := range o.Latencies {
			if ofPeer(l, s.Name) {
				took[s.Name] = max(took[s.Name], weight(l))
			}
		}
		if !s.Healthy {
			took[s.Name] = math.Inf(1) // A stalled disk gives no samples.
		}
	}
	if len(took) == 0 {
		return ""
	}
	peers := slices.SortedFunc(maps.Keys(took), func(a, b string) int { return cmp.Or(cmp.Compare(took[a], took[b]), cmp.Compare(a, b)) })
	return peers[(len(peers)-1)/2]
}

func bars(l raftnode.Latency) string {
	var path strings.Builder
	for _, b := range l.Buckets {
		x := min(math.Round(math.Log2(b.UpToSeconds/replica.Bound(0))), shownBuckets-1)
		// The square root and the minimum keep a rare slow duration visible.
		fmt.Fprintf(&path, "M%v 1v-%.2fh.8V1z", x, max(math.Sqrt(float64(b.Count)/float64(l.Count)), 0.12))
	}
	return path.String()
}
