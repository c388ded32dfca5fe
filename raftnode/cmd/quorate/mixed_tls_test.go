//go:build unix

package main

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestStatusPageAndMetricsShowWhoStillUsesPlaintext(t *testing.T) {
	t.Parallel()
	c, certs, site := newCluster(t), t.TempDir(), freeAddress(t)
	c.founders = []string{"a"}
	c.ok("certs", "--dir", certs)
	c.run("serve", "--dir", t.TempDir(), "--mixed-tls").exits(exitUsage, "--mixed-tls: it needs certificates; set --certs too")

	// A node and the commands that run beside it share their variables, as in a pod.
	env := c.env()
	env["QUORATE_CERTS"], env["QUORATE_MIXED_TLS"], env["QUORATE_INSECURE"] = filepath.Join(certs, "peer"), "true", "true"
	begin(t, env, "", "serve", "--dir", t.TempDir(), "--name", "a", "--founders", "a", "--listen", c.seeds("a"), "--http", site,
		"--election-timeout", "100ms").says("accepts plaintext beside TLS", "serving the status page")
	c.run("observe", "--name", "<b>web", "--register", "web=up")
	eventually(t, "the observer to register", func() bool {
		return strings.Contains(begin(t, env, "", "list", "web").exits(0).stdout.String(), "up")
	})

	begin(t, env, "", "status").exits(0).prints(`{"tls_migration": {"safe": false, "nodes": [{"name": "a", "accepts": "both"}],
		"callers": [{"kind": "observer", "name": "<b>web", "address": "<string>", "connected": true}]}}`)
	begin(t, env, "", "status", "--json=false").exits(0).shows("not safe to finish: waiting for 1 plaintext connection to close", "<b>web", "observer")
	for path, words := range map[string][]string{
		"/":        {"not safe to finish", "&lt;b&gt;web", "accepts plaintext beside TLS"},
		"/metrics": {"quorate_mixed_tls 1\n", "quorate_plaintext_connections 1\n", "quorate_plaintext_quiet_seconds 0\n"},
	} {
		response, err := http.Get("http://" + site + path)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		for _, word := range words {
			if !strings.Contains(string(body), word) {
				t.Errorf("%s lacks %q:\n%s", path, word, body)
			}
		}
	}
}
