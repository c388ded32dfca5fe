// Package admin shows a node, or an observer, to the people and programs that
// watch it: a status page, probes, JSON and Prometheus metrics. Import it in a
// program that serves HTTP. No other package links Prometheus.
//
//	mux.Handle("/quorate/", admin.NewHandler(node))
//
// A program with a Prometheus registry of its own adds [NewCollector] to it. The
// file alerts.yml, beside this package's source, holds alert rules.
//
// Everything is what this one process knows already, so it all works with no
// quorum, and on a node that is waiting, removed or stopped. Nothing here changes
// anything, starts a goroutine, or registers anything globally.
//
// Nor does it ask who is looking. The page shows members' names, addresses and
// tags, and the key of a slow command: serve it on a private port, or behind the
// program's own authentication.
package admin
