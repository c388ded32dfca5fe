package main

import (
	"context"
	"time"
)

// rows is everything that can be measured, with the project's targets.
var rows = []row{
	{"puts-1", "puts, 1 writer", puts(1), rateFigures(target{atLeast, 1.2, "etcd"}, target{})},
	{"puts-64", "puts, 64 writers", puts(64), rateFigures(target{atLeast, 2.5, "etcd"}, target{})},
	{"puts-512", "puts, 512 writers", puts(512), rateFigures(target{atLeast, 4, "etcd"}, target{atMost, 0.5, "etcd"})},
	{"proposals-512", "proposals to a map, 512 writers", proposals(512, false), rateFigures(target{atLeast, 1.5, "dragonboat"}, target{})},
	{"stored-512", "proposals to a stored map, 512 writers", proposals(512, true), rateFigures(target{}, target{})},
	{"grants-512", "grants, 512 callers", grants(512), rateFigures(target{atLeast, 8, "etcd"}, target{})},
	{"reads-1", "linearizable reads, 1 reader", reads(1), rateFigures(target{atLeast, 0.8, "hashicorp"}, target{})},
	{"reads-512", "linearizable reads, 512 readers", reads(512), rateFigures(target{atLeast, 1, "hashicorp"}, target{})},
	{"follower-1", "puts at a follower, 1 writer", followerPuts(1), rateFigures(target{}, target{})},
	{"follower-512", "puts at a follower, 512 writers", followerPuts(512), rateFigures(target{}, target{})},
	{"client-1", "puts through a client, 1 writer", clientPuts(1), rateFigures(target{atLeast, 1.1, "etcd"}, target{})},
	{"client-512", "puts through a client, 512 writers", clientPuts(512), rateFigures(target{atLeast, 3, "etcd"}, target{})},
	{"clientv3-puts", "etcd's clientv3: puts, 512 writers", throughClientv3(512, clientv3Put), rateFigures(target{atLeast, 1.5, "etcd"}, target{})},
	{"clientv3-grants", "etcd's clientv3: grants, 512 callers", throughClientv3(512, clientv3Grant), rateFigures(target{atLeast, 3, "etcd"}, target{})},
	{"clientv3-reads", "etcd's clientv3: linearizable reads, 512 readers", throughClientv3(512, clientv3Read), rateFigures(target{atLeast, 1, "etcd"}, target{})},
	{"workers", "proposals, 1 writer and 20 workers", workers(), []figure{
		{"none running", perSecond, target{}},
		{"polling", perSecond, target{}},
		{"watching", perSecond, target{}},
	}},
	{"replace", "replace a voter", on(replaceVoter), []figure{
		{"time", seconds, target{atMost, 1, bestPeer}},
	}},
	{"resize", "3 → 5 → 3 voters", on(growAndShrink), []figure{
		{"time", seconds, target{atMost, 1, bestPeer}},
	}},
	{"hard-stop", "leader stops hard", writeGap(stopper.halt), []figure{
		{"write gap", seconds, target{atMost, 0.2, bestPeer}},
		{"failed writes", incidents, target{}},
	}},
	{"graceful-stop", "leader stops gracefully", writeGap(stopper.retire), []figure{
		{"write gap", seconds, target{atMost, 1, bestPeer}},
		{"failed writes", incidents, target{bound: none}},
	}},
	{"silent-leader", "leader goes silent", silentLeader, []figure{
		{"write gap, p50", timeouts, target{}},
		{"write gap, p99", timeouts, target{atMost, 1.2, ownUnit}},
	}},
	{"link-puts", "40 ms link: puts, 64 writers", latencyOverLink(puts(64)), latencyFigures(target{atMost, 1.15, ownUnit}, target{atMost, 1.4, ownUnit})},
	{"link-follower", "40 ms link: the same at a follower", latencyOverLink(followerPuts(64)), latencyFigures(target{atMost, 2.15, ownUnit}, target{})},
	{"link-reads", "40 ms link: linearizable reads, 64 readers", latencyOverLink(reads(64)), latencyFigures(target{atMost, 1.15, ownUnit}, target{})},
	{"link-large", "40 ms link: puts of 256 KiB, 64 writers", overLink(on(largePuts)), []figure{
		{"rate", mibPerRoundTrip, target{atLeast, 4, ownUnit}},
	}},
	{"large", "the same on loopback, in the time of that round trip", on(largePuts), []figure{
		{"rate", mibPerRoundTrip, target{}},
	}},
	{"link-replace", "40 ms link: replace a voter", inRoundTrips(on(replaceVoter), 0), []figure{
		{"time", roundTrips, target{atMost, 12, ownUnit}},
	}},
	{"cold-start", "cold start", on(coldStart), []figure{
		{"first write", seconds, target{atMost, 0.2, bestPeer}},
	}},
	{"idle", "an idle voter", idle, []figure{
		{"memory", byteCount, target{}},
		{"CPU, of one core", coreShare, target{}},
	}},
	{"size", "a minimal program", binarySize, []figure{
		{"size", byteCount, target{}},
	}},
}

// rateFigures are those that [throughput] yields.
func rateFigures(rate, p99 target) []figure {
	return []figure{{"rate", perSecond, rate}, {"p50", seconds, target{}}, {"p99", seconds, p99}}
}

// A row is one measurement, which yields one value for each of its figures.
type row struct {
	name, title string
	measurement measurement
	figures     []figure
}

func (r row) String() string { return r.name }

// A figure is one line of the table.
type figure struct {
	name   string
	unit   unit
	target target
}

// A measurement has either take or apart.
type measurement struct {
	suits func(cluster) bool
	// take is given a cluster that has not been started.
	take func(context.Context, cluster, options) ([]float64, error)
	// apart does its work in another process.
	apart func(context.Context, system, site, options) ([]float64, error)

	exact bool          // It is the same every time, and is taken once.
	extra time.Duration // It may take this much longer than others.
}

// on makes a measurement for the systems that have capability C.
func on[C cluster](take func(context.Context, C, options) ([]float64, error)) measurement {
	return measurement{
		suits: func(c cluster) bool {
			_, ok := c.(C)
			return ok
		},
		take: func(ctx context.Context, c cluster, opts options) ([]float64, error) {
			return take(ctx, c.(C), opts) //nolint:errcheck // The runner has asked suits.
		},
	}
}
