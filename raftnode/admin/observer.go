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
)

// NewObserverHandler is [NewHandler] for an observer, or any other client. It is
// ready as [client.Client.Ready] says, and live until it is closed or removed.
// In /status its state is "observer", "waiting" or "removed", and what only a
// node has, such as a leader and a term, is empty or zero.
func NewObserverHandler(c *client.Client) http.Handler {
	access := gate(func() bool { return c.Status().TLS })
	return routes{
		"":        access.guard(page("observer.html", func(*http.Request) standing { return standingOf(c) })),
		"livez":   access.probe("stopped", func(context.Context) error { return c.Err() }),
		"readyz":  access.probe("not ready", func(context.Context) error { return standingOf(c).ready() }),
		"status":  access.guard(asJSON(func() json.Marshaler { return standingOf(c).status() })),
		"metrics": exposition(NewObserverCollector(c)),
	}
}

// NewObserverCollector is [NewCollector] for an observer, or any other client.
// Its names all differ from a node's.
func NewObserverCollector(c *client.Client) prometheus.Collector {
	return collector[standing]{
		read: func() standing { return standingOf(c) },
		metrics: []metric[standing]{
			define("observer_info", "Always 1. The labels name the observer and its cluster.", func(o standing, s series) {
				s.gauge(1, o.Name, o.Cluster, o.ClusterUUID())
			}, "name", "cluster_name", "cluster_id"),
			boolean("observer_ready", "Whether the observer is waiting for nothing.", func(o standing) bool { return o.ready() == nil }),
			boolean("observer_connected", "Whether the observer follows a server that has a leader.", func(o standing) bool { return !o.Stale }),
		},
	}
}

// standing is all that a client says of itself at one moment.
type standing struct {
	client.Status
	Stopped error
}

func standingOf(c *client.Client) standing { return standing{c.Status(), c.Err()} }

func (o standing) ready() error {
	if o.Stopped == nil && o.WaitingFor != "" {
		return fmt.Errorf("not ready: waiting for %s", o.WaitingFor)
	}
	return o.Stopped
}

// Joined reports whether the cluster has ever admitted this process.
func (o standing) Joined() bool { return o.ID != uuid.Nil }

// ClusterUUID returns the cluster's ID, or "" while the client knows none.
func (o standing) ClusterUUID() string { return idText(o.ClusterID) }

func (o standing) status() client.NodeStatus {
	s := client.NodeStatus{
		Name: o.Name, ID: o.ID, Cluster: o.Cluster, ClusterID: o.ClusterID, Epoch: o.Epoch,
		State: "observer", WaitingFor: o.WaitingFor,
	}
	if errors.Is(o.Stopped, client.ErrRemoved) {
		s.State = client.Removed
	} else if o.ready() != nil {
		s.State = client.Waiting
	}
	return s
}

// Verdict names the worst thing that the observer knows.
func (o standing) Verdict() verdict {
	switch {
	case o.Stopped != nil:
		return verdict{bad, "This observer has stopped", o.Stopped.Error()}
	case o.WaitingFor != "":
		return verdict{warning, "This observer is not ready", "It is waiting for " + o.WaitingFor + "."}
	}
	return verdict{good, "Observing", "It follows the server at " + o.Server + ", which has a leader."}
}
