//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestImportMakesADirectoryFromAServerOfEtcdsAPI(t *testing.T) {
	t.Parallel()
	own, etcd, dir := freeAddress(t), freeAddress(t), filepath.Join(t.TempDir(), "new")
	begin(t, nil, "", "serve", "--dir", t.TempDir(), "--listen", own, "--election-timeout", "50ms", "--etcd", etcd).says("serving etcd's API")
	begin(t, nil, "", "--seeds", own, "put", "k", "v", "--lease", begin(t, nil, "", "--json", "--seeds", own, "lease", "grant", "1h").exits(0).field("id")).exits(0)
	run := func(endpoints string) *invocation {
		return begin(t, nil, "", "--json", "import", "etcd", endpoints, "--dir", dir, "--name", "a", "--new-cluster", "prod")
	}
	down := freeAddress(t)
	run(down).exits(1, down, "refused")
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("a failed import has left %v", left)
	}
	run(down + ", HTTP://" + etcd + "/").exits(0).prints(`{"cluster": "prod", "keys": 1, "leases": 1}`)
	run(etcd).exits(1, dir)

	own = freeAddress(t)
	begin(t, nil, "", "serve", "--dir", dir, "--listen", own, "--election-timeout", "50ms")
	begin(t, nil, "", "--json", "--seeds", own, "get", "k").exits(0).prints(`{"value": "v"}`)
}

func TestImportChecksItsFlagsBeforeItConnects(t *testing.T) {
	for _, test := range []struct {
		source          etcdSource
		endpoints, want string
	}{
		{etcdSource{}, " ,", "give an endpoint"},
		{etcdSource{}, "unix://x", "HOST:PORT"},
		{etcdSource{}, "http://a,https://b", "means plaintext"},
		{etcdSource{cacert: "ca.crt"}, "http://a", "means plaintext"},
		{etcdSource{cacert: os.DevNull}, "a", "holds no certificate"},
		{etcdSource{cert: "tls.crt"}, "a", "both --cert and --key"},
		{etcdSource{user: "root"}, "a", "needs a password"},
		{etcdSource{user: "root:secret"}, "a", "would go to a:2379 in plaintext"},
	} {
		if _, err := test.source.config([]string{test.endpoints}, false); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v at %q gives %v, want %q", test.source, test.endpoints, err, test.want)
		}
	}
}

func TestImportsCertFlagDoesNotHideAMisspeltVariable(t *testing.T) {
	begin(t, map[string]string{"QUORATE_CERT": "certs"}, "", "version").exits(2, "did you mean QUORATE_CERTS")
}
