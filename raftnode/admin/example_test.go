package admin_test

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
)

func ExampleNewHandler() {
	var node *raftnode.Node // From raftnode.Start.

	// The page is at /debug/quorate/, and the probes at /debug/quorate/readyz and so on.
	mux := http.NewServeMux()
	mux.Handle("/debug/quorate/", admin.NewHandler(node))
}

func ExampleUnrestricted() {
	var (
		node         *raftnode.Node                  // From raftnode.Start.
		requireLogin func(http.Handler) http.Handler // The program's own authentication.
	)
	handler := admin.NewHandler(node)

	// Probes and Prometheus use the first, and people on other hosts the second.
	mux := http.NewServeMux()
	mux.Handle("/quorate/", handler)
	mux.Handle("/staff/quorate/", requireLogin(admin.Unrestricted(handler)))
}

func ExampleNewCollector() {
	var node *raftnode.Node // From raftnode.Start.

	registry := prometheus.NewRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"shard": "7"}, registry).MustRegister(admin.NewCollector(node))
}
