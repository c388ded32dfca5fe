package statefulset

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// The tests in examples/kubernetes use a real API server. These use fake time, for the orders of
// events that those cannot arrange.

const grace = 30 * time.Second

// world is a cluster whose hosts are the pods of a StatefulSet named "q", and that set's API.
type world struct {
	t *testing.T
	*raftnodetest.Cluster
	// template edits the configuration of each pod that starts.
	template func(*raftnode.Config)

	mu       sync.Mutex // Guards the fields below.
	replicas int
	record   string
	pods     []podObject
	events   []string
	// forbidden lists the HTTP methods that are refused.
	forbidden []string
	// immutable is the record's, and misrouted says that a proxy answers the requests for it.
	immutable, misrouted bool
}

func run(t *testing.T, replicas int, test func(t *testing.T, w *world)) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		test(t, &world{t: t, Cluster: c, template: func(*raftnode.Config) {}, replicas: replicas})
	})
}

func (w *world) with(access func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	access()
}

func (w *world) scale(replicas int)       { w.with(func() { w.replicas = replicas }) }
func (w *world) forbid(methods ...string) { w.with(func() { w.forbidden = methods }) }

func (w *world) recorded() (id string) {
	w.with(func() { id = w.record })
	return id
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	answer := httptest.NewRecorder()
	body, _ := io.ReadAll(r.Body)
	switch request := r.Method + " " + path.Base(r.URL.Path); {
	case slices.Contains(w.forbidden, r.Method):
		http.Error(answer, `{"message": "forbidden\u001b"}`, http.StatusForbidden)
	case w.misrouted && strings.HasSuffix(request, "q-cluster-id"):
		http.NotFound(answer, r)
	case request == "GET q":
		fmt.Fprintf(answer, `{"metadata": {"uid": "1"}, "spec": {"replicas": %d, "podManagementPolicy": "Parallel",
			"template": {"spec": {"terminationGracePeriodSeconds": %v}}}}`, w.replicas, grace.Seconds())
	case request == "GET pods":
		_ = json.NewEncoder(answer).Encode(podList{w.pods})
	case request == "GET q-cluster-id" && w.record == "":
		http.Error(answer, `{"message": "not found"}`, http.StatusNotFound)
	case request == "GET q-cluster-id":
		fmt.Fprintf(answer, `{"data": {"cluster-id": %q}}`, w.record)
	case request == "PATCH q-cluster-id" && (w.record == "" || !w.immutable):
		var o configMapObject
		_ = json.Unmarshal(body, &o)
		w.record, w.immutable = o.Data[recordKey], o.Immutable
		fmt.Fprint(answer, "{}")
	case request == "POST events":
		var e eventObject
		_ = json.Unmarshal(body, &e)
		w.events = append(w.events, e.Message)
		fmt.Fprint(answer, "{}")
	default:
		http.Error(answer, "", http.StatusUnprocessableEntity)
	}
	return answer.Result(), nil
}

func (w *world) api() *api {
	return &api{client: &http.Client{Transport: w}, server: &url.URL{Scheme: "https", Host: "api"}, namespace: "n", name: "q"}
}

// start starts pods, which have no seeds.
func (w *world) start(names ...string) {
	for _, name := range names {
		f := newPodSupervisor(w.api(), name)
		w.Start(name, func(c *raftnode.Config) { c.Seeds, c.Founders, c.Env = nil, nil, &env.Env{Supervisor: f} }, w.template)
		p := podObject{Metadata: metadata{Name: name, UID: name}}
		p.Status.PodIP, _, _ = net.SplitHostPort(w.Address(name))
		w.with(func() { w.pods = append(w.pods, p) })
	}
}

func (w *world) found(names ...string) {
	w.start(names...)
	w.Ready(names...)
}

// terminate begins a pod's shutdown. The channel gets its result.
func (w *world) terminate(name string) chan error {
	node, result := w.Node(name), make(chan error, 1)
	go func() { result <- node.Shutdown(context.Background()) }()
	return result
}

func (w *world) awaitStop(result chan error) {
	w.t.Helper()
	if err := <-result; err != nil {
		w.t.Fatal(err)
	}
}

// wantRunning lets some time pass, and then requires that so many nodes run.
func (w *world) wantRunning(after time.Duration, n int) { //nolint:unparam // The number makes the tests readable.
	w.t.Helper()
	if time.Sleep(after); len(w.Running()) != n {
		w.t.Fatalf("%v are running, want %d nodes", w.Running(), n)
	}
}

func (w *world) awaitMembers(want string) {
	w.t.Helper()
	w.Eventually("the members are "+want, func() bool {
		roster, err := w.Node(w.Leader()).Members().List(w.t.Context(), membership.ServersOnly())
		return err == nil && reached(roster) && presentGoal(roster).String() == want
	})
}

func (w *world) awaitEvent(text string) {
	w.t.Helper()
	w.Eventually("an event says "+text, func() (found bool) {
		w.with(func() { found = strings.Contains(strings.Join(w.events, "\n"), text) })
		return found
	})
}

// put reports whether a write through a node succeeds within three seconds.
func (w *world) put(name string) error {
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*time.Second)
	defer cancel()
	_, err := w.Node(name).KV().Put(ctx, "k", nil)
	return err
}
