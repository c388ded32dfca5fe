package admin

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// NewCollector returns a collector of a node's metrics, which docs/operations.md lists. The
// number of series does not depend on the number of observers, leases or keys. To put
// several nodes in one registry, tell them apart with [prometheus.WrapRegistererWith].
func NewCollector(node *raftnode.Node) prometheus.Collector {
	return collector[reading]{
		read:    func() reading { return read(node) },
		metrics: slices.Concat(nodeMetrics(), logMetrics(), latencyMetrics(), onlyWithState(slices.Concat(membershipMetrics(), versionMetrics(), leaseMetrics()))),
	}
}

// reading is a snapshot of a node's status and vitals. It comes from memory, so that a node whose
// disk hangs can still say so.
type reading struct {
	raftnode.Status
	vitals.Vitals
}

func read(node *raftnode.Node) reading { return reading{node.Status(), vitals.Of(node)} }

// count returns how many members have a role.
func (r reading) count(role membership.Role) (n int) {
	if role == membership.Observer {
		return r.Observers
	}
	for _, m := range r.Servers {
		if m.Role == role {
			n++
		}
	}
	return n
}

// onlyWithState omits the given metrics while the node has no replicated state. Reporting
// zero would be wrong, and a counter would seem to jump once the state arrived.
func onlyWithState(metrics []metric[reading]) []metric[reading] {
	for i, m := range metrics {
		metrics[i].collect = func(r reading, s series) {
			if r.HasState {
				m.collect(r, s)
			}
		}
	}
	return metrics
}

func nodeMetrics() []metric[reading] {
	return []metric[reading]{
		define("node_info", "Always 1. The labels name the node and its cluster.", func(r reading, s series) {
			s.gauge(1, r.Name, r.Cluster, idText(r.ClusterID))
		}, "name", "cluster_name", "cluster_id"),
		define("build_info", "Always 1. The labels have the versions of the node's program, and of quorate in it.", func(r reading, s series) {
			s.gauge(1, r.Build.Program, r.Build.Library)
		}, "build_version", "library_version"),
		define("state", "1 for the state that the node is in, and 0 for the others.", func(r reading, s series) {
			for _, state := range []raftnode.State{raftnode.Waiting, raftnode.Learner, raftnode.Follower, raftnode.Leader, raftnode.Removed} {
				s.flag(r.State == state, string(state))
			}
		}, "state"),
		boolean("ready", "Whether the node is ready.", func(r reading) bool { return r.Stopped == nil && r.WaitingFor == "" }),
		boolean("refusing_clients", "Whether the node turns new clients away for want of file descriptors.", func(r reading) bool { return r.RefusesClients }),
		boolean("has_leader", "Whether the node knows a leader.", func(r reading) bool { return r.Leader != "" }),
		define("leader_changes_total", "Leaders that the node has seen elected, after its first.", func(r reading, s series) {
			s.counter(r.Meters.LeaderChanges.Load())
		}),
		define("certificate_expiry_timestamp_seconds", "When the node's certificate, or a CA above it, runs out.", func(r reading, s series) {
			if !r.CertificateExpiry.IsZero() {
				s.gauge(float64(r.CertificateExpiry.Unix()))
			}
		}),
		boolean("mixed_tls", "Whether the node accepts plaintext beside TLS.", func(r reading) bool { return r.MixedTLS }),
		define("plaintext_connections", "Plaintext connections that are open to a node with mixed TLS.", func(r reading, s series) {
			if r.MixedTLS {
				s.gauge(float64(r.PlaintextConnections))
			}
		}),
		define("plaintext_quiet_seconds", "How long a node with mixed TLS has had no plaintext connection.", func(r reading, s series) {
			if r.MixedTLS {
				s.gauge(r.PlaintextQuiet.Seconds())
			}
		}),
		define("log_lines_dropped_total", "Log lines that were dropped, because the log output was blocked, slow or failing.", func(r reading, s series) {
			s.counter(r.DroppedLogLines)
		}),
		define("set_aside_bytes", "Size of the old data that the node has set aside.", func(r reading, s series) {
			var bytes int64
			for _, aside := range r.SetAside {
				bytes += aside.Bytes
			}
			s.gauge(float64(bytes))
		}),
	}
}

func logMetrics() []metric[reading] {
	return []metric[reading]{
		gauge("term", "The node's Raft term.", func(r reading) uint64 { return r.Term }),
		gauge("applied_index", "Index of the last log entry that the node has applied.", func(r reading) uint64 { return r.Applied }),
		gauge("commit_lag_entries", "Entries that the leader has committed and the node has not.", func(r reading) uint64 {
			return max(r.LeaderCommit, r.Commit) - r.Commit
		}),
		gauge("apply_lag_entries", "Entries that the node has committed and not applied.", func(r reading) uint64 { return r.Commit - r.Applied }),
		define("proposals_abandoned_total", "Commands whose callers gave up before the outcome.", func(r reading, s series) {
			s.counter(r.Meters.Abandoned.Load())
		}),
		define("slow_applies_total", "Log entries and commits that took over 100 ms to apply.", func(r reading, s series) {
			s.counter(r.SlowApplies)
		}),
	}
}

func membershipMetrics() []metric[reading] {
	return []metric[reading]{
		gauge("failure_tolerance", "How many more voters can fail and leave a healthy majority.", func(r reading) int { return r.Tolerance }),
		boolean("healthy_majority", "Whether a majority of the voters answers the leader and keeps up with its log.", func(r reading) bool { return r.MajorityHealthy }),
		gauge("observers_down", "Observers that have no lease.", func(r reading) int { return r.DownObservers }),
		define("members", "Members of the cluster.", func(r reading, s series) {
			for _, role := range []membership.Role{membership.Voter, membership.Learner, membership.Observer} {
				s.gauge(float64(r.count(role)), role.String())
			}
		}, "role"),
		define("member_healthy", "Whether a voter or learner answers and has caught up. Only the leader has it.", func(r reading, s series) {
			for _, m := range r.membersIfLeader() {
				s.flag(m.Healthy, m.Name)
			}
		}, "member"),
		define("member_lag_entries", "Committed entries that a voter or learner has yet to store. Only the leader has it.", func(r reading, s series) {
			for _, m := range r.membersIfLeader() {
				s.gauge(float64(m.Lag), m.Name)
			}
		}, "member"),
		gauge("operations_running", "Membership operations that are running.", func(r reading) int { return len(r.Operations) }),
		define("oldest_blocked_operation_seconds", "How long the node has seen the oldest running operation wait.", func(r reading, s series) {
			var oldest float64
			for _, op := range r.Operations {
				oldest = max(oldest, op.Age.Seconds())
			}
			s.gauge(oldest)
		}),
	}
}

// membersIfLeader returns the voters and learners if this node is the leader, and otherwise nil.
func (r reading) membersIfLeader() []membersvc.Server {
	if r.State != raftnode.Leader {
		return nil
	}
	return r.Servers
}

func leaseMetrics() []metric[reading] {
	return []metric[reading]{
		gauge("leases_live", "Leases that the node has not found to be past their deadline.", func(r reading) int { return r.LiveLeases }),
		gauge("leases_overdue", "Leases that are past their deadline and wait to be reaped.", func(r reading) int { return r.OverdueLeases }),
		define("leases_ended_total", "Leases that have ended, over the cluster's life.", func(r reading, s series) {
			s.counter(r.ReapedLeases, "expired")
			s.counter(r.RevokedLeases, "revoked")
		}, "cause"),
	}
}
