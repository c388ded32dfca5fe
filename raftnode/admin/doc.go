// Package admin shows a node, or an observer, to the people and programs that
// watch it: a status page, probes, JSON and Prometheus metrics. Import it in a
// program that serves HTTP. No other package links Prometheus.
//
//	mux.Handle("/quorate/", admin.NewHandler(node))
//
// A program with a Prometheus registry of its own adds [NewCollector] to it. The
// file alerts.yml, beside this package's source, holds alert rules.
//
// The handlers show only what this process already knows, so they work with no quorum, and
// on a node that is waiting, removed or stopped. Nothing here changes anything, starts a
// goroutine, or registers anything globally.
//
// # Access
//
// The probes and the metrics answer anyone. The metrics name the cluster and its
// voters and learners, and hold no address, tag or key.
//
// The page, /status and the reason for a failed probe can show addresses, tags and
// the key of a slow command, so they are restricted:
//
//   - A request on loopback must have localhost or a loopback address as its Host.
//     This defeats DNS rebinding.
//   - If the node or observer uses TLS, a request from another host is refused, as is
//     one that a proxy marks with Forwarded, X-Forwarded-For or X-Real-IP.
//
// A program that authenticates its visitors itself lifts both with [Unrestricted].
package admin
