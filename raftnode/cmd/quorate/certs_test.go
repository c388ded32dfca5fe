//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki"
	"github.com/quorate/quorate/transport/auth"
)

func contents(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func certsIn(t *testing.T, dir string, args ...string) *invocation {
	return begin(t, nil, "", append([]string{"certs", "--dir", dir}, args...)...)
}

func TestCertsSecureAClusterByRole(t *testing.T) {
	t.Parallel()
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
	certs := func(args ...string) *invocation { return certsIn(t, dir, args...) }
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

func overwrite(t *testing.T, text string, path ...string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(path...), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestCertsReadsItsCAAsEditorsLeaveIt(t *testing.T) {
	for name, edit := range map[string]func(string) string{
		"CR":           strings.NewReplacer("\n", "\r").Replace,
		"CRLF":         strings.NewReplacer("\n", "\r\n").Replace,
		"BOM":          func(text string) string { return "\ufeff" + text },
		"leading text": func(text string) string { return "Our CA\n" + text },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			certsIn(t, dir).exits(0)
			for _, file := range []string{"ca.crt", "ca.key"} {
				overwrite(t, edit(contents(t, dir, file)), dir, file)
			}
			// The second run also reads the copy that the first put in the folder.
			for _, renew := range []string{"--renew=false", "--renew"} {
				certsIn(t, dir, "--role", "peer", "--name", "b", renew, "--json").exits(0).
					prints(`{"ca": {"written": false}, "certificates": [{"name": "b", "written": true}]}`)
			}
		})
	}
}

func TestRenewalReachesEveryFolderAndKeepsItsHolder(t *testing.T) {
	dir := t.TempDir()
	certsIn(t, dir, "--role", "operator", "--name", "alice").exits(0)
	certsIn(t, dir, "--role", "peer", "--name", "node-1").exits(0)
	ca, err := readPair(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
	if err != nil {
		t.Fatal(err)
	}
	expired, err := ca.Sign(pki.Leaf("bob", auth.Client.Unit(), false, time.Now().Add(-time.Minute)))
	if err == nil {
		err = writePair(expired, filepath.Join(dir, "laptop", "tls.crt"), filepath.Join(dir, "laptop", "tls.key"))
	}
	if err != nil {
		t.Fatal(err)
	}
	certsIn(t, dir, "--renew", "--json").exits(0).prints(`{"certificates": [
		{"name": "alice", "role": "operator", "written": true},
		{"name": "bob", "role": "client", "written": true},
		{"name": "node-1", "role": "peer", "written": true}]}`)

	overwrite(t, "", dir, "alice", "tls.crt")
	certsIn(t, dir, "--renew").exits(exitFailed, filepath.Join(dir, "alice"), "--role and --name")
	certsIn(t, dir, "--renew", "--role", "operator", "--name", "alice").exits(0)
}

func TestRenewalNeverSpoilsACertificateThatWorks(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	certsIn(t, other).exits(0)
	certsIn(t, dir, "--role", "peer").exits(0)
	peer := contents(t, dir, "peer", "tls.crt")
	for _, file := range []string{"ca.crt", "ca.key"} {
		if err := os.Remove(filepath.Join(dir, file)); err != nil {
			t.Fatal(err)
		}
	}
	certsIn(t, dir, "--renew").exits(exitFailed, "no ca.crt and ca.key")
	if exists(filepath.Join(dir, "ca.key")) {
		t.Error("a renewal made a CA")
	}
	for _, file := range []string{"ca.crt", "ca.key"} {
		overwrite(t, contents(t, other, file), dir, file)
	}
	certsIn(t, dir, "--renew").exits(exitFailed, "does not trust")
	if contents(t, dir, "peer", "tls.crt") != peer {
		t.Error("a renewal that failed replaced the certificate")
	}

	overwrite(t, contents(t, dir, "peer", "ca.crt")+contents(t, other, "ca.crt"), dir, "peer", "ca.crt")
	certsIn(t, dir, "--renew").exits(0).shows("written")
}

func TestCertsThatRunAtOnceShareOneCA(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "certs")
	issue := func(name string) *invocation {
		return begin(t, nil, "", "certs", "--dir", dir, "--role", "client", "--name", name)
	}
	names := strings.Fields("a b c d e f g h")
	for _, v := range each(names, issue) {
		v.exits(0)
	}
	// A repeat fails if the folder's certificate is not from the CA that was kept.
	for _, name := range names {
		issue(name).exits(0)
	}
}

func TestCertsRefusesANodesDataDirectory(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	dir := filepath.Join(c.dir, "a")
	c.run("certs", "--dir", dir).exits(exitUsage, "data directory")
	if _, err := os.Stat(filepath.Join(dir, "ca.key")); err == nil {
		t.Error("the CA's key was written")
	}
}
