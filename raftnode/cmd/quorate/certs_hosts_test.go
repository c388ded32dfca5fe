//go:build unix

package main

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestCertsKeepsHostsUntilOthersAreGiven(t *testing.T) {
	dir := t.TempDir()
	certs := func(args ...string) *invocation { return certsIn(t, dir, append(args, "--json")...) }
	const first = `{"role": "peer", "hosts": ["*.q.test", "10.0.0.7", "::1", "a.test"]}`
	certs("--host", "A.test., [::1],10.0.0.7", "--host", "*.q.test,a.test").exits(0).prints(`{"certificates": [` + first + `, {"hosts": []}, {"hosts": []}]}`)
	certs("--host", "::1,a.test,*.q.test,::ffff:10.0.0.7").exits(0).prints(`{"certificates": [{"written": false}, {}, {}]}`)
	certs("--host", "b.test").exits(exitFailed, "a.test", "--renew")
	certs("--role", "peer", "--name", "c", "--host", "c.test").exits(0)
	certs("--renew").exits(0).prints(`{"certificates": [{"hosts": ["c.test"]}, {}, {}, ` + first + `]}`)
	certs("--renew", "--host", "b.test").exits(0).prints(`{"certificates": [{"hosts": ["c.test"]}, {"hosts": []}, {}, {"hosts": ["b.test"]}]}`)
	certs("--renew", "--role", "peer", "--name", "c").exits(0).prints(`{"certificates": [{"hosts": ["c.test"], "written": true}]}`)

	certs("--role", "client", "--host", "a.test").exits(exitUsage, "only for the role peer")
	for _, bad := range []string{
		"a.test:2379", "https://a.test", "10.0.0.0/8", "0.0.0.0", "::", "10.0.0", "10.0.0.256", "a..test", "a b", "*", "a.*.test", "é.test", strings.Repeat("a", 64) + ".test",
	} {
		certs("--renew", "--host", bad).exits(exitUsage, "--host", bad)
	}
}

func TestAStockTLSClientAcceptsACertificateWithItsHost(t *testing.T) {
	t.Parallel()
	dir, etcd := t.TempDir(), freeAddress(t)
	certsIn(t, dir, "--host", "a.test,127.0.0.1").exits(0)
	spawn(t, "serve", "--dir", t.TempDir(), "--listen", "127.0.0.1:0", "--election-timeout", "50ms", "--certs", filepath.Join(dir, "peer"),
		"--etcd", etcd, "--etcd-advertise", "b.test").says("url=https://b.test:2379", "lacks its host")
	own, err := tls.LoadX509KeyPair(filepath.Join(dir, "client", "tls.crt"), filepath.Join(dir, "client", "tls.key"))
	if err != nil {
		t.Fatal(err)
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(contents(t, dir, "client", "ca.crt")))
	for name, valid := range map[string]bool{"127.0.0.1": true, "a.test": true, "b.test": false} {
		config := &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{own}, ServerName: name}
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Post("https://"+etcd+"/v3/kv/put", "application/json", strings.NewReader(`{"key": "aw=="}`))
		if err == nil {
			_ = response.Body.Close()
		}
		if valid && (err != nil || response.StatusCode != http.StatusOK) || !valid && (err == nil || !strings.Contains(err.Error(), "not "+name)) {
			t.Errorf("as %s, the node gave %v, %v", name, response, err)
		}
	}
}
