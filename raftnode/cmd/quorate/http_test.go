//go:build unix

package main

import (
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
