//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func contents(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestCertsSecureAClusterByRole(t *testing.T) {
	dir := t.TempDir()
	as := func(holder string) string { return "--certs=" + filepath.Join(dir, holder) }
	c := newCluster(t)
	c.founders = []string{"a"}
	c.ok("certs", "--dir", dir).prints(`{"ca": {"written": true}, "certificates": [{"role": "peer"}, {"role": "operator"}, {"role": "client"}]}`)
	c.ok("certs", "--dir", dir, "--role", "Operator", "--name", "alice").prints(`{"ca": {"written": false}, "certificates": [{"name": "alice"}]}`)
	c.run("serve", "--dir", t.TempDir(), as("client")).exits(exitUsage, "--certs: ", "a server needs the role peer")
	c.run("serve", "--dir", t.TempDir(), as("peer"), "--insecure").exits(exitUsage, "set --certs or --insecure, not both")
	c.serve("a", as("peer"))

	c.ok("put", "k", "v", as("client"))
	c.run("add", "b", as("client")).exits(exitFailed, "client (client) may not change membership").prints("")
	c.ok("add", "b", "--no-wait", as("alice")).prints(`{"by": "alice (operator) at 127.0.0.1"}`)
	plain := c.run("members").says("it requires a certificate")
	plain.signal(os.Interrupt)
	plain.exits(exitFailed).prints("")
	c.run("members", "--certs", dir).exits(exitUsage, filepath.Join(dir, "operator"))
	c.run("members", "--certs", "").exits(exitUsage, "--certs is empty")
	c.run("members", as("nobody")).exits(exitFailed, "ca.crt is missing")
}

func TestCertsKeepsWhatIsThereAndRenewsOnlyWhenAsked(t *testing.T) {
	dir := t.TempDir()
	certs := func(args ...string) *invocation {
		return begin(t, nil, "", append([]string{"certs", "--dir", dir}, args...)...)
	}
	certs().exits(0).shows("written")
	caKey, peer := contents(t, dir, "ca.key"), contents(t, dir, "peer", "tls.crt")
	if out := certs().exits(0).stdout.String(); strings.Contains(out, "written") || contents(t, dir, "peer", "tls.crt") != peer {
		t.Errorf("a repeat changed something:\n%s", out)
	}
	certs("--renew", "--days", "7").exits(0)
	if contents(t, dir, "peer", "tls.crt") == peer || contents(t, dir, "ca.key") != caKey {
		t.Error("a renewal must replace the certificate and keep the CA")
	}
	for _, key := range []string{"ca.key", "client/tls.key"} {
		if info, err := os.Stat(filepath.Join(dir, key)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is not private: %v, %v", key, info, err)
		}
	}

	certs("--role", "client", "--name", "peer").exits(exitFailed, "has the role peer")
	certs("--role", "client", "--name", "../x").exits(exitUsage, "no slash")
	certs("--name", "x").exits(exitUsage, "needs --role")
	certs("--role", "admin").exits(exitUsage, "peer, operator and client")
	if err := os.Remove(filepath.Join(dir, "ca.key")); err != nil {
		t.Fatal(err)
	}
	certs().exits(exitFailed, "ca.key")
}
