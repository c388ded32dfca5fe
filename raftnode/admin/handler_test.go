package admin_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func request(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), method, target, nil))
	return w
}

// answers requires a status code and some words, and returns the body.
func answers(t *testing.T, h http.Handler, target string, code int, words ...string) string {
	t.Helper()
	w := request(h, http.MethodGet, target)
	body := w.Body.String()
	if w.Code != code {
		t.Fatalf("%s answers %d, not %d:\n%s", target, w.Code, code, body)
	}
	for _, word := range words {
		if !strings.Contains(body, word) {
			t.Fatalf("%s lacks %q:\n%s", target, word, body)
		}
	}
	return body
}

// followers returns the running hosts but the leader.
func followers(c *raftnodetest.Cluster) []string {
	leader := c.Leader()
	return slices.DeleteFunc(c.Running(), func(name string) bool { return name == leader })
}

func TestEverythingAnswersInEveryStateOfANode(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		node := c.Start("d")
		h := admin.NewHandler(node)
		expect := func(state raftnode.State, live, ready int, words ...string) {
			t.Helper()
			answers(t, h, "/livez", live)
			answers(t, h, "/readyz", ready, words...)
			answers(t, h, "/status", 200, `"state":"`+string(state)+`"`)
			answers(t, h, "/metrics", 200, `quorate_state{state="`+string(state)+`"} 1`)
		}
		time.Sleep(time.Second)
		expect(raftnode.Waiting, 200, 503, "waiting for", "add")

		op, err := c.Node("a").Members().Add(t.Context(), "d")
		must(t, err)
		must(t, op.Wait(t.Context()))
		c.Ready("d")
		expect(raftnode.Follower, 200, 200, "ok")

		// At first the node still believes in its leader, and only asking shows otherwise.
		c.Isolate("d")
		expect(raftnode.Follower, 200, 503, "not ready")
		c.Eventually("d to miss the others", func() bool { return strings.Contains(node.Status().WaitingFor, "no answer") })
		expect(raftnode.Follower, 200, 503, "a leader", `no answer from "a"`)
		c.Heal()

		op, err = c.Node("a").Members().Remove(t.Context(), "d")
		must(t, err)
		must(t, op.Wait(t.Context()))
		c.Eventually("d to hear of its removal", func() bool { return node.Status().State == raftnode.Removed })
		time.Sleep(time.Second)
		expect(raftnode.Removed, 200, 503, "removed")

		c.Stop("d")
		expect(raftnode.Removed, 503, 503, "closed")
	})
}

func TestStatusIsWhatAClientGets(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		status, err := c.Client("client").Status(t.Context())
		must(t, err)
		want, err := json.Marshal(status)
		must(t, err)
		if got := answers(t, admin.NewHandler(c.Node("a")), "/status", 200, `"set_aside":[]`); got != string(want)+"\n" {
			t.Errorf("/status is\n%sand the client's\n%s", got, want)
		}
	})
}

func TestTheHandlerWorksUnderAnyPrefixAndOnlyReads(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		h := admin.NewHandler(c.Start("waiting"))
		mux := http.NewServeMux()
		mux.Handle("/debug/status/", h)
		mux.Handle("/stripped/", http.StripPrefix("/stripped", h))
		mux.Handle("/bare/", http.StripPrefix("/bare/", h))
		for _, prefix := range []string{"/debug/status/", "/stripped/", "/bare/"} {
			answers(t, mux, prefix+"livez", 200, "ok")
			answers(t, mux, prefix+"readyz", 503)
			answers(t, mux, prefix+"readyz/", 503)
			answers(t, mux, prefix+"status", 200, `"id":""`, `"cluster_id":""`)
			answers(t, mux, prefix+"metrics", 200, "quorate_has_leader 0", "go_goroutines")
			answers(t, mux, prefix+"healthz", 404, "/livez")
			for method, code := range map[string]int{"HEAD": 200, "POST": 405, "PUT": 405, "DELETE": 405} {
				if w := request(mux, method, prefix+"status"); w.Code != code {
					t.Errorf("%s %sstatus answers %d, not %d", method, prefix, w.Code, code)
				}
			}
		}
	})
}
