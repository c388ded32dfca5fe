package admin_test

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// origin is where a request appears to come from. No socket is involved.
type origin struct{ remote, local, host, header string }

var (
	onThisHost = origin{remote: "127.0.0.1:5000", local: "127.0.0.1:7480", host: "localhost:7480"}
	elsewhere  = origin{remote: "192.0.2.9:5000", local: "192.0.2.1:7480", host: "node.example:7480"}
	rebound    = origin{remote: "127.0.0.1:5000", local: "127.0.0.1:7480", host: "rebound.example:7480"}
)

// of returns h as it answers requests from o.
func (o origin) of(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(o.local))))
		r.RemoteAddr, r.Host = o.remote, o.host
		if o.header != "" {
			r.Header.Set(o.header, "192.0.2.9")
		}
		h.ServeHTTP(w, r)
	})
}

func TestWhoMaySeeThePageAndTheStatus(t *testing.T) {
	t.Parallel()
	credentials, _ := nearlyExpiredCredentials(t)
	handlers := map[bool][]http.Handler{}
	for _, config := range []raftnode.Config{{TLS: credentials}, {}} {
		config.Name, config.Dir = "a", t.TempDir()
		node, err := raftnode.Start(t.Context(), config)
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		observer, err := client.Connect(t.Context(), client.Config{Seeds: []string{node.Status().Address}, Name: "web", TLS: config.TLS})
		must(t, err)
		t.Cleanup(func() { must(t, observer.Close()) })
		must(t, node.Ready(t.Context()))
		must(t, observer.Ready(t.Context()))
		handlers[config.TLS != nil] = []http.Handler{admin.NewHandler(node), admin.NewObserverHandler(observer)}
	}

	for _, test := range []struct {
		origin
		withTLS, withoutTLS int
	}{
		{onThisHost, 200, 200},
		{origin{"[::1]:5000", "[::1]:80", "[::1]", ""}, 200, 200},
		{origin{"127.0.0.1:5000", "127.0.0.2:7480", "127.0.0.2:7480", ""}, 200, 200},
		{origin{"127.0.0.1:5000", "127.0.0.1:80", "LOCALHOST.", ""}, 200, 200},
		{origin{"[::1]:5000", "[::1]:7480", "[::]:7480", ""}, 200, 200},
		{rebound, 403, 403},
		{origin{"127.0.0.1:5000", "127.0.0.1:7480", "localhost.rebound.example", ""}, 403, 403},
		{origin{"127.0.0.1:5000", "127.0.0.1:7480", "127.0.0.1.rebound.example:7480", ""}, 403, 403},
		{origin{"127.0.0.1:5000", "127.0.0.1:7480", "rebound.example:7480", "X-Forwarded-For"}, 403, 403},
		{elsewhere, 403, 200},
		{origin{"192.0.2.9:5000", "192.0.2.1:7480", "localhost:7480", ""}, 403, 200},
		// A proxy or a service mesh on this host passes on requests from anywhere.
		{origin{"127.0.0.1:5000", "127.0.0.1:7480", "127.0.0.1:7480", "X-Forwarded-For"}, 403, 200},
		{origin{"127.0.0.1:5000", "127.0.0.1:7480", "127.0.0.1:7480", "Forwarded"}, 403, 200},
		{origin{"127.0.0.6:5000", "192.0.2.1:7480", "localhost:7480", ""}, 403, 200},
	} {
		for secured, want := range map[bool]int{true: test.withTLS, false: test.withoutTLS} {
			for _, h := range handlers[secured] {
				for path, want := range map[string]int{"/": want, "/status": want, "/livez": 200, "/readyz": 200, "/metrics": 200} {
					if got := request(test.of(h), http.MethodGet, path).Code; got != want {
						t.Errorf("with TLS %t, %s answers %+v with %d, not %d", secured, path, test.origin, got, want)
					}
					answers(t, test.of(admin.Unrestricted(h)), path, 200)
				}
			}
		}
	}
	answers(t, elsewhere.of(handlers[true][0]), "/", 403, "certificate", "--http-public", "admin.Unrestricted")
	answers(t, rebound.of(handlers[false][0]), "/", 403, `"rebound.example:7480"`, "localhost")
}

func TestProbesAndMetricsShowNoTagKeyOrAddressToWhoeverMayNotSeeThePage(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b", "c")
		c.Stop("a")
		node := c.Start("a", func(config *raftnode.Config) {
			config.Zone, config.Tags = "secret-zone", map[string]string{"secret-tag": "secret-value"}
		})
		c.Ready("a")
		observer := c.Observer("web")
		must(t, observer.Ready(t.Context()))
		_, err := node.KV().Put(t.Context(), "secret-key", nil)
		must(t, err)
		must(t, node.Members().Transfer(t.Context(), "a"))
		h := admin.NewHandler(node)
		if body := answers(t, rebound.of(h), "/metrics", 200); strings.Contains(body, "secret") || strings.Contains(body, node.Status().Address) {
			t.Errorf("the metrics show too much:\n%s", body)
		}

		c.Stop("b")
		c.Stop("c")
		c.Eventually("a to miss the others", func() bool { return strings.Contains(node.Status().WaitingFor, "no answer") })
		time.Sleep(time.Minute)
		bare := func(h http.Handler, path, reason, want string) {
			t.Helper()
			answers(t, onThisHost.of(h), path, 503, reason)
			if body := answers(t, rebound.of(h), path, 503); body != want+"\n" {
				t.Errorf("%s says %q, want only %q", path, body, want)
			}
		}
		bare(h, "/readyz", `"b"`, "not ready")
		bare(admin.NewObserverHandler(observer), "/readyz", "waiting for", "not ready")
		c.Stop("a")
		bare(h, "/livez", "closed", "stopped")
	})
}
