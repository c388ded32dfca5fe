package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// readyTimeout limits the round trip to the leader with which /readyz confirms that the
// node is ready.
const readyTimeout = 2 * time.Second

// NewHandler returns a read-only handler for a node. It can be mounted under any prefix that
// ends in a slash, with or without [http.StripPrefix]:
//
//	/         the status page
//	/livez    200, until the node has stopped; then 503 and the reason
//	/readyz   200 if [raftnode.Node.Ready] holds now; else 503 and what it waits for
//	/status   the JSON of "quorate status --json"
//	/metrics  those of [NewCollector], the Go runtime and the process
//
// Any other path gets 404. The handler learns its prefix from an [http.ServeMux] or from
// StripPrefix. Behind another router that strips nothing, it goes by the path's last element.
//
// The probes and the metrics answer anyone. The package's documentation says who may
// see the rest.
func NewHandler(node *raftnode.Node) http.Handler {
	access := accessPolicy(func() bool { return vitals.Of(node).TLS })
	return routes{
		"":        access.guard(page("node.html", func(r *http.Request) overview { return newOverview(r, read(node)) })),
		"livez":   access.probe("stopped", func(context.Context) error { return node.Err() }),
		"readyz":  access.probe("not ready", func(ctx context.Context) error { return nodeReady(ctx, node) }),
		"status":  access.guard(asJSON(func() json.Marshaler { return statusOf(node.Status()) })),
		"metrics": exposition(NewCollector(node)),
	}
}

// nodeReady is like [raftnode.Node.Ready], but fails at once if the node's status already
// says that it is waiting for something.
func nodeReady(ctx context.Context, node *raftnode.Node) error {
	if err := node.Err(); err != nil {
		return err
	}
	if missing := node.Status().WaitingFor; missing != "" {
		return fmt.Errorf("not ready: waiting for %s", missing)
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	return node.Ready(ctx)
}

func asJSON(status func() json.Marshaler) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status()) // Only the connection can fail.
	}
}

func exposition(c prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
