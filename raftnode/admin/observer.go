package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// NewObserverHandler is [NewHandler] for an observer, or any other client. /readyz succeeds while
// the client is ready, as [client.Client.Ready] defines that, and /livez succeeds until the client
// is closed or removed. In /status the state is "observer", "waiting" or "removed". The fields that
// only a node has, such as the leader and the term, are empty or zero.
func NewObserverHandler(c *client.Client) http.Handler {
	access := accessPolicy(func() bool { return c.Status().TLS })
	return routes{
		"":        access.guard(page("observer.html", func(*http.Request) observerReading { return readObserver(c) })),
		"livez":   access.probe("stopped", func(context.Context) error { return c.Err() }),
		"readyz":  access.probe("not ready", func(context.Context) error { return readObserver(c).ready() }),
		"status":  access.guard(asJSON(func() json.Marshaler { return readObserver(c).status() })),
		"metrics": exposition(NewObserverCollector(c)),
	}
}

// NewObserverCollector is [NewCollector] for an observer, or any other client. Its metrics' names
// all differ from those of a node's metrics.
func NewObserverCollector(c *client.Client) prometheus.Collector {
	return collector[observerReading]{
		read: func() observerReading { return readObserver(c) },
		metrics: []metric[observerReading]{
			define("observer_info", "Always 1. The labels name the observer and its cluster.", func(o observerReading, s series) {
				s.gauge(1, o.Name, o.Cluster, o.ClusterUUID())
			}, "name", "cluster_name", "cluster_id"),
			define("observer_build_info", "Always 1. The labels have the versions of the observer's program, and of quorate in it.", func(o observerReading, s series) {
				s.gauge(1, o.Build, o.Library)
			}, "build_version", "library_version"),
			boolean("observer_ready", "Whether the observer is ready.", func(o observerReading) bool { return o.ready() == nil }),
			boolean("observer_connected", "Whether the observer follows a server that has a leader.", func(o observerReading) bool { return !o.Stale }),
			define("observer_log_lines_dropped_total", "Log lines that were dropped, because the log output was blocked, slow or failing.", func(o observerReading, s series) {
				s.counter(o.DroppedLogLines)
			}),
		},
	}
}

// observerReading is a snapshot of a client's status.
type observerReading struct {
	client.Status
	Stopped error
}

func readObserver(c *client.Client) observerReading { return observerReading{c.Status(), c.Err()} }

func (o observerReading) ready() error {
	if o.Stopped == nil && o.WaitingFor != "" {
		return fmt.Errorf("not ready: waiting for %s", o.WaitingFor)
	}
	return o.Stopped
}

// Joined reports whether the cluster has ever admitted this process.
func (o observerReading) Joined() bool { return o.ID != uuid.Nil }

// ClusterUUID returns the cluster's ID, or "" while the client knows none.
func (o observerReading) ClusterUUID() string { return idText(o.ClusterID) }

func (o observerReading) status() client.NodeStatus {
	s := client.NodeStatus{
		Name: o.Name, ID: o.ID, Cluster: o.Cluster, ClusterID: o.ClusterID, Epoch: o.Epoch,
		State: "observer", WaitingFor: o.WaitingFor, DroppedLogLines: o.DroppedLogLines,
		Verdict: o.Verdict().String(), Remedies: o.Verdict().Remedies,
	}
	if errors.Is(o.Stopped, client.ErrRemoved) {
		s.State = client.Removed
	} else if o.ready() != nil {
		s.State = client.Waiting
	}
	return s
}

// Verdict returns the page's headline: the observer's most serious problem, if it has one.
func (o observerReading) Verdict() verdict.Verdict {
	switch {
	case o.Stopped != nil:
		return verdict.Verdict{Tone: verdict.Bad, Headline: "This observer has stopped", Detail: o.Stopped.Error()}
	case o.WaitingFor != "":
		return verdict.Verdict{
			Tone: verdict.Warning, Headline: "This observer is not ready", Detail: "It is waiting for " + o.WaitingFor + ".",
			Remedies: []string{"It keeps trying by itself. If this lasts, read `quorate status` of its servers, and check its network."},
		}
	}
	return verdict.Verdict{Tone: verdict.Good, Headline: "Observing", Detail: "It follows the server at " + o.Server + ", which has a leader."}
}
