//go:build unix

package main

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// site returns the URL that a process with --http has logged.
func (v *invocation) site() string {
	v.t.Helper()
	return regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(v.says("url=http://").stderr.String())[1]
}

func fetch(t *testing.T, url string) (code int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func awaitPage(t *testing.T, url string, code int, words string) {
	t.Helper()
	eventually(t, url+" to say "+words, func() bool {
		got, body := fetch(t, url)
		return got == code && strings.Contains(body, words)
	})
}

func TestServeAndObserveAnswerOverHTTP(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.founders = []string{"a", "b"}
	a := c.serve("a", "--http", "127.0.0.1:0")
	site := a.site()
	awaitPage(t, site+"livez", http.StatusOK, "ok")
	awaitPage(t, site+"readyz", http.StatusServiceUnavailable, "waiting for")

	c.serve("b")
	awaitPage(t, site+"readyz", http.StatusOK, "ok")
	awaitPage(t, site+"metrics", http.StatusOK, "quorate_has_leader 1")
	eventually(t, "/status to be what status prints", func() bool {
		_, body := fetch(t, site+"status")
		return body == c.ok("status", "--seeds", c.seeds("a")).stdout.String()
	})
	awaitPage(t, site, http.StatusOK, "2 voters")

	observer := c.run("observe", "--name", "web", "--http", "127.0.0.1:0")
	awaitPage(t, observer.site()+"readyz", http.StatusOK, "ok")
	awaitPage(t, observer.site(), http.StatusOK, "Observing")
	awaitPage(t, site, http.StatusOK, "1 live of 1")

	a.signal(syscall.SIGTERM)
	a.exits(0)
	awaitPage(t, observer.site()+"readyz", http.StatusServiceUnavailable, "waiting for")
	awaitPage(t, observer.site()+"livez", http.StatusOK, "ok")
	observer.signal(syscall.SIGTERM)
	observer.exits(0)
}

func TestABadHTTPAddressStartsNothing(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	dir := filepath.Join(t.TempDir(), "data")
	serve := func(address string) *invocation {
		return begin(t, nil, "", "serve", "--dir", dir, "--listen", "127.0.0.1:0", "--http", address)
	}
	serve("http://127.0.0.1:7480/").exits(2, "--http", "such as 127.0.0.1:7480")
	serve("localhost").exits(2, "--http", "HOST:PORT")
	serve("7480").exits(2, "--http", "HOST:PORT")
	serve(taken.Addr().String()).exits(1, "--http", "in use")
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("the directory was made, or cannot be seen: %v", err)
	}
}

// visitAs requests a URL under another Host, or its own for "". The transport says
// which certificate to show. The code is 0 if the connection fails.
func visitAs(t *testing.T, transport *http.Transport, host, url string) (code int) {
	t.Helper()
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host = host
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestThePageNeedsLoopbackACertificateOrTheFlag(t *testing.T) {
	t.Parallel()
	certs, foreign := t.TempDir(), t.TempDir()
	begin(t, nil, "", "certs", "--dir", certs).exits(0)
	begin(t, nil, "", "certs", "--dir", foreign).exits(0)
	showing := func(folder string, http2 bool) *http.Transport {
		config := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // A node's certificate names no host.
		if folder != "" {
			pair, err := tls.LoadX509KeyPair(filepath.Join(folder, "tls.crt"), filepath.Join(folder, "tls.key"))
			if err != nil {
				t.Fatal(err)
			}
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		return &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2}
	}

	c := newCluster(t)
	c.founders = []string{"a"}
	peer, member := filepath.Join(certs, "peer"), filepath.Join(certs, "client")
	for _, start := range []func(flags ...string) *invocation{
		func(flags ...string) *invocation { return c.serve("a", append(flags, "--certs", peer)...) },
		func(flags ...string) *invocation {
			return c.run(append(flags, "--certs", member, "observe", "--name", "web")...)
		},
	} {
		process := start("--http=127.0.0.1:0")
		site := process.site()
		secure := strings.Replace(site, "http:", "https:", 1)
		// A connection that sends nothing must hold up no other.
		idle, err := net.Dial("tcp", strings.Trim(strings.TrimPrefix(site, "http:"), "/"))
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range []string{"", "status"} {
			for what, codes := range map[string][2]int{
				"plaintext on loopback":      {200, visitAs(t, &http.Transport{}, "", site+page)},
				"plaintext to another name":  {403, visitAs(t, &http.Transport{}, "node.example", site+page)},
				"a certificate":              {200, visitAs(t, showing(member, false), "node.example", secure+page)},
				"a certificate, with HTTP/2": {200, visitAs(t, showing(member, true), "node.example", secure+page)},
				"no certificate":             {0, visitAs(t, showing("", true), "node.example", secure+page)},
				"another CA's certificate":   {0, visitAs(t, showing(filepath.Join(foreign, "operator"), true), "node.example", secure+page)},
				"a probe":                    {200, visitAs(t, &http.Transport{}, "node.example", site+"livez")},
				"the metrics":                {200, visitAs(t, &http.Transport{}, "node.example", site+"metrics")},
			} {
				if codes[0] != codes[1] {
					t.Errorf("%q: /%s: %s gets %d, not %d", process.args, page, what, codes[1], codes[0])
				}
			}
		}
		process.signal(syscall.SIGTERM)
		process.exits(0)
		_ = idle.Close()

		process = start("--http=127.0.0.1:0", "--http-public=true")
		if code := visitAs(t, &http.Transport{}, "node.example", process.site()+"status"); code != http.StatusOK {
			t.Errorf("%q: /status answers %d", process.args, code)
		}
		process.signal(syscall.SIGTERM)
		process.exits(0)
	}
}
