package etcdapi

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// webClient makes HTTP requests of one node.
type webClient struct {
	t      *testing.T
	client *http.Client
	base   string
}

// newWebClient uses TLS if config is not nil.
func newWebClient(t *testing.T, listener *bufconn.Listener, config *tls.Config) webClient {
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
		TLSClientConfig: config, ForceAttemptHTTP2: true,
	}
	t.Cleanup(transport.CloseIdleConnections)
	if config != nil {
		return webClient{t, &http.Client{Transport: transport}, "https://localhost"}
	}
	return webClient{t, &http.Client{Transport: transport}, "http://localhost"}
}

// send makes a GET if there is no body, and otherwise a POST as "curl -d" does. Headers are names and values in turn.
func (w webClient) send(path, body string, headers ...string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request := must(http.NewRequestWithContext(w.t.Context(), method, w.base+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return w.client.Do(request)
}

// want requires that the answer to a request has a status and a text. Spaces do not count, since
// package protojson varies them.
func (w webClient) want(code int, text, path, body string, headers ...string) {
	w.t.Helper()
	response, err := w.send(path, body, headers...)
	if err != nil {
		w.t.Errorf("%s: %v", path, err)
		return
	}
	defer response.Body.Close()
	if got := string(must(io.ReadAll(response.Body))); response.StatusCode != code || !hasText(got, text) {
		w.t.Errorf("%s %.80s gave %d %.300s, want %d with %s", path, body, response.StatusCode, got, code, text)
	}
}

// stream opens a stream, and returns a function that requires its next line to have a text.
func (w webClient) stream(path, body string) (next func(text string)) {
	response := must(w.send(path, body)) //nolint:bodyclose // The cleanup closes it.
	w.t.Cleanup(func() { _ = response.Body.Close() })
	lines := bufio.NewReader(response.Body)
	return func(text string) {
		w.t.Helper()
		if line, err := lines.ReadString('\n'); err != nil || !hasText(line, text) {
			w.t.Fatalf("%s gave the line %q, %v; want one with %s", path, line, err, text)
		}
	}
}

func hasText(got, text string) bool {
	return strings.Contains(strings.ReplaceAll(got, " ", ""), strings.ReplaceAll(text, " ", ""))
}

// putKV writes the key "k" with the value "v".
const putKV = `{"key": "aw==", "value": "dg=="}`

func TestTheGatewayHasEtcdsJSONAndErrors(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		w := newWebClient(t, serve(t, c.Node("a")), nil)
		w.want(200, `{"header":{"cluster_id":"`, "/v3/kv/put", putKV)
		w.want(200, `"version":"1","value":"dg=="}],"count":"1"}`, "/v3beta/kv/range", `{"key": "aw==", "unknown": 1}`, "Content-Type", "application/json")
		w.want(200, `"succeeded":true`, "/v3/kv/txn", `{"compare": [{"key": "aw==", "result": "EQUAL", "target": "VALUE", "value": "dg=="}]}`)
		w.want(200, `"ID":"7","TTL":"60"`, "/v3/lease/grant", `{"ID": 7, "TTL": 60}`)
		w.want(200, `"ID":"7","TTL":"60"}}`, "/v3/lease/keepalive", `{"ID": "7"}`)
		w.want(200, `"version":"3.7.4"`, "/v3/maintenance/status", `{}`)
		w.want(200, `{"etcdserver":"3.7.4","etcdcluster":"3.7.0","storage":"3.7.0"}`, "/version", "")

		w.want(400, `{"code":3,"message":"etcdserver: key is not provided"}`, "/v3/kv/put", `{}`)
		w.want(400, `"code":3`, "/v3/kv/put", `{"key": `)
		w.want(400, `"code":3`, "/v3/watch", `{"create_request": {"key": "not base64!"}}`)
		w.want(400, "authentication is not enabled", "/v3/auth/authenticate", `{"name": "root"}`)
		w.want(501, "quorate backup", "/v3/maintenance/snapshot", `{}`)
		w.want(501, "quorate lock", "/v3/lock/lock", `{}`)
		w.want(501, "concurrency.Election", "/v3/election/observe", `{}`)
		w.want(501, "Method Not Allowed", "/v3/kv/range", "")
		w.want(404, `"code":5`, "/v3/nothing", `{}`)

		large := base64.StdEncoding.EncodeToString(make([]byte, 1500<<10))
		w.want(200, "header", "/v3/kv/put", fmt.Sprintf(`{"key": "aw==", "value": %q}`, large))
		w.want(200, large, "/v3/kv/range", `{"key": "aw=="}`)
		w.want(400, "etcdserver: request is too large", "/v3/kv/put", strings.Repeat(" ", maxBodyBytes)+putKV)
	})
}

func TestAWatchOfTheGatewayLastsUntilTheNodeStops(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		w := newWebClient(t, serve(t, c.Node("a")), nil)
		next := w.stream("/v3/watch", `{"create_request": {"key": "aw=="}} {"create_request": {"key": "eA=="}}`)
		next(`"created":true`)
		next(`"watch_id":"1","created":true`)
		time.Sleep(2 * httpTimeout)
		w.want(200, "header", "/v3/kv/put", putKV)
		next(`"events":[{"kv":{"key":"aw=="`)
		c.Stop("a")
		next(`{"error":{"code":14,"message":"etcdserver: server stopped"}}`)
	})
}

func TestTheGatewayRefusesWebPages(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Start("a", withURL("http://Own.test:2379"), func(config *raftnode.Config) { config.Seeds = nil })
		c.Ready("a")
		listener := bufconn.Listen(64 << 10)
		serveOn(t, t.Context(), c.Node("a"), loopbackListener{listener})
		w := newWebClient(t, listener, nil)
		w.want(403, "Origin", "/v3/kv/put", putKV, "Origin", "http://page.test", "Content-Type", "text/plain")
		w.want(403, "Origin", "/v3beta/kv/put", putKV, "Origin", "http://localhost")
		w.base = "http://page.test:2379"
		w.want(403, "page.test", "/v3/kv/put", putKV)
		if _, err := c.Node("a").KV().Get(t.Context(), "k"); err == nil {
			t.Error("a refused put was applied")
		}
		for _, w.base = range []string{"http://localhost:2379", "http://[::1]:2379", "http://own.test:2379"} {
			w.want(200, "header", "/v3/kv/put", putKV)
		}
	})
}

// loopbackListener's connections seem to have arrived on loopback.
type loopbackListener struct{ net.Listener }

func (l loopbackListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return loopbackConn{conn}, err
}

type loopbackConn struct{ net.Conn }

func (loopbackConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv6loopback, Port: 2379} }

func TestTheGatewayNeverInvitesARepeatOfAWriteThatMayTakeEffect(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		w := newWebClient(t, serve(t, c.Node("a")), nil)
		w.want(200, "header", "/v3/kv/put", putKV)
		defer c.StallDisk("a")()
		const unknown = `{"code":15,"message":"etcdserver: request timed out"}`
		w.want(500, unknown, "/v3/kv/put", putKV, "Grpc-Timeout", "100m")
		w.want(500, unknown, "/v3/kv/put", putKV)
	})
}

func TestHealthChecksFollowTheNode(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		w := newWebClient(t, serve(t, c.Start("b")), nil)
		w.want(503, `{"health":"false","reason":"RANGE ERROR:quorate: this node has not joined`, "/health", "")
		w.want(503, "has not joined", "/v3/kv/put", putKV)
		w.want(200, "etcdserver", "/version", "")
		w.want(200, "ok", "/livez", "")
		w.want(503, "[-]serializable_read failed", "/readyz", "")

		await(t, must(c.Node("a").Members().Add(t.Context(), "b", membership.AsLearner())))
		w.want(200, "header", "/v3/kv/put", putKV)
		w.want(200, `{"health":"true","reason":""}`, "/health?exclude=NOSPACE", "")
		w.want(503, "[+]linearizable_read ok\n[-]non_learner failed", "/readyz", "")
		w.want(200, "[+]linearizable_read ok\nok\n", "/readyz?verbose&exclude=non_learner", "")

		c.Isolate("b")
		c.Eventually("b has no leader", func() bool { return c.Node("b").Status().Leader == "" })
		w.want(503, `{"health":"false","reason":"RAFT NO LEADER"}`, "/health", "")
		w.want(200, `"health":"true"`, "/health?serializable=true", "")
		w.want(200, "ok", "/livez", "")
		w.want(503, "[-]linearizable_read failed: etcdserver: ", "/readyz/linearizable_read", "")
		w.want(200, `"errors":["etcdserver: no leader"]`, "/v3/maintenance/status", `{}`)
		w.want(405, "", "/health", `{}`)
		c.Heal()
	})
}
