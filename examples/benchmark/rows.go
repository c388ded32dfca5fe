package main

import "context"

// rows is everything that can be measured, with the project's targets.
var rows = []row{
	{"puts-1", "puts, 1 writer", puts(1), []figure{
		{"rate", perSecond, target{atLeast, 1.1, "etcd"}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{}},
	}},
	{"puts-64", "puts, 64 writers", puts(64), []figure{
		{"rate", perSecond, target{atLeast, 2.5, "etcd"}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{}},
	}},
	{"puts-512", "puts, 512 writers", puts(512), []figure{
		{"rate", perSecond, target{atLeast, 4, "etcd"}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{atMost, 0.5, "etcd"}},
	}},
	{"proposals-512", "proposals to a map, 512 writers", proposals(512, false), []figure{
		{"rate", perSecond, target{}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{}},
	}},
	{"stored-512", "proposals to a stored map, 512 writers", proposals(512, true), []figure{
		{"rate", perSecond, target{}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{}},
	}},
	{"grants-512", "grants, 512 callers", grants(512), []figure{
		{"rate", perSecond, target{atLeast, 7, "etcd"}},
		{"p50", seconds, target{}},
		{"p99", seconds, target{}},
	}},
	{"replace", "replace a voter", on(replaceVoter), []figure{
		{"time", seconds, target{atMost, 0.75, bestPeer}},
	}},
	{"resize", "3 → 5 → 3 voters", on(growAndShrink), []figure{
		{"time", seconds, target{atMost, 0.33, bestPeer}},
	}},
	{"hard-stop", "leader stops hard", writeGap(stopper.halt), []figure{
		{"write gap", seconds, target{atMost, 0.2, bestPeer}},
		{"failed writes", incidents, target{}},
	}},
	{"graceful-stop", "leader stops gracefully", writeGap(stopper.retire), []figure{
		{"write gap", seconds, target{atMost, 1, bestPeer}},
		{"failed writes", incidents, target{bound: none}},
	}},
	{"cold-start", "cold start", on(coldStart), []figure{
		{"first write", seconds, target{atMost, 0.2, bestPeer}},
	}},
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

// A measurement is taken on a cluster that has not been started.
type measurement struct {
	suits func(cluster) bool
	take  func(context.Context, cluster, options) ([]float64, error)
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
