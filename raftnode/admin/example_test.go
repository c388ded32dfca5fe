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

func ExampleNewCollector() {
	var node *raftnode.Node // From raftnode.Start.

	registry := prometheus.NewRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"shard": "7"}, registry).MustRegister(admin.NewCollector(node))
}
