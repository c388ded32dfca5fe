package admin_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// patience limits every wait in real time. Only a failing test waits that long.
const patience = time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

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
			answers(t, h, "/", 200, "<small>"+string(state)+"</small>")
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

		release := c.StallDisk("d")
		_, err = c.Node("a").KV().Put(t.Context(), "k", nil)
		must(t, err)
		c.Eventually("d to notice its disk", func() bool { return node.Status().WaitingFor != "" })
		expect(raftnode.Follower, 200, 503, "its disk")
		release()
		c.Ready("d")

		// At first the node still reports a leader. Only the probe's round trip shows that the
		// leader is gone.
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

func TestEverythingAnswersInEveryStateOfAnObserver(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		observer := c.Observer("web")
		h := admin.NewObserverHandler(observer)
		expect := func(state string, live, ready int, metric, headline string) {
			t.Helper()
			answers(t, h, "/livez", live)
			answers(t, h, "/readyz", ready)
			answers(t, h, "/status", 200, `"name":"web"`, `"state":"`+state+`"`)
			answers(t, h, "/metrics", 200, metric)
			answers(t, h, "/", 200, headline)
		}
		must(t, observer.Ready(t.Context()))
		expect("observer", 200, 200, "quorate_observer_ready 1", "Observing")

		c.Isolate("web")
		c.Eventually("web to miss its server", func() bool { return observer.Status().Stale })
		expect("waiting", 200, 503, "quorate_observer_connected 0", "not ready")
		c.Heal()

		_, err := c.Node("a").Members().Remove(t.Context(), "web")
		must(t, err)
		c.Eventually("web to hear of its removal", func() bool { return observer.Err() != nil })
		expect("removed", 503, 503, "quorate_observer_ready 0", "has stopped")
	})
}

func TestThePagesPolicyAdmitsOnlyItsOwnStyleAndScript(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		w := request(admin.NewHandler(c.Start("waiting")), http.MethodGet, "/?q="+url.QueryEscape(`"><script>`))
		policy, body := w.Header().Get("Content-Security-Policy"), w.Body.String()
		for _, element := range []string{"style", "script"} {
			inline := matches("(?s)<"+element+">(.*?)</"+element+">", body)
			if len(inline) != 1 {
				t.Fatalf("the page has %d of %s", len(inline), element)
			}
			sum := sha256.Sum256([]byte(inline[0]))
			if want := element + "-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "';"; !strings.Contains(policy, want) {
				t.Errorf("the policy %q lacks %q", policy, want)
			}
		}
		if !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") || strings.Contains(body, "://") {
			t.Errorf("the policy %q is lax, or the page names something outside", policy)
		}
	})
}

func TestStatusIsWhatAClientGets(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		status, err := c.Client("client").NodeStatus(t.Context())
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
			answers(t, mux, prefix, 200, "This node has yet to join")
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
