package kubernetes_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/quorate/quorate/internal/servetest"
)

var programs = flag.String("kubernetes", "", "test against the etcd, kube-apiserver, kube-controller-manager and kubectl in this `directory`")

// patience limits every wait. Only a failing test waits that long.
const patience = 90 * time.Second

// controlPlane is Kubernetes without nodes, on loopback.
type controlPlane struct {
	dir, address string
	// admin is a kubeconfig that may do anything, and client has the same rights.
	admin  string
	client *http.Client
	// quorate is the command, and certs has its certificates.
	quorate, certs string
}

// newControlPlane returns a control plane of which nothing runs yet.
func newControlPlane(t *testing.T) *controlPlane {
	if *programs == "" {
		t.Skip("this needs -kubernetes")
	}
	dir := t.TempDir()
	program, err := servetest.Build(dir)
	check(t, err)
	return &controlPlane{dir: dir, address: servetest.FreeAddress(t), quorate: program, certs: filepath.Join(dir, "certs")}
}

func startControlPlane(t *testing.T) *controlPlane {
	p := newControlPlane(t)
	etcd, peer := "http://"+servetest.FreeAddress(t), "http://"+servetest.FreeAddress(t)
	p.daemon(t, "etcd", "--data-dir="+filepath.Join(p.dir, "etcd"), "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	mustRun(t, exec.Command(p.quorate, "certs", "--dir", p.certs))
	p.startAPIServer(t, "--etcd-servers="+etcd)
	p.daemon(t, "kube-controller-manager", "--kubeconfig="+p.admin, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=200",
		"--controllers=statefulset,serviceaccount,disruption,pvc-protection,garbagecollector")
	return p
}

// startAPIServer waits until the API server is ready. The flags must say where its storage is.
func (p *controlPlane) startAPIServer(t *testing.T, flags ...string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	keyFile := write(t, p.dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	token := rand.Text()
	_, port, _ := net.SplitHostPort(p.address)
	p.daemon(t, "kube-apiserver", append(flags, "--cert-dir="+p.dir, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--secure-port="+port, "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file="+write(t, p.dir, "tokens.csv", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=test", "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile)...)

	p.admin = p.kubeconfig(t, p.dir, p.address, "default", token)
	eventually(t, "the API server is ready", func() error {
		return exec.Command(filepath.Join(*programs, "kubectl"), "--kubeconfig", p.admin, "get", "--raw", "/readyz").Run()
	})
	p.client, err = rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAFile: p.caFile()}})
	check(t, err)
}

func (p *controlPlane) caFile() string { return filepath.Join(p.dir, "apiserver.crt") }

func (p *controlPlane) kubeconfig(t *testing.T, dir, address, namespace, token string) string {
	return write(t, dir, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %q}}], users: [{name: c, user: {token: %q}}],
  contexts: [{name: c, context: {cluster: c, user: c, namespace: %q}}]}`, address, p.caFile(), token, namespace))
}

// daemon runs a program until the test ends.
func (p *controlPlane) daemon(t *testing.T, name string, args ...string) {
	log, err := os.Create(filepath.Join(p.dir, name+".log"))
	check(t, err)
	cmd := exec.Command(filepath.Join(*programs, name), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = []string{}, log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			text, _ := os.ReadFile(log.Name())
			t.Errorf("%s ended by itself:\n%s", name, text)
		}
		_ = log.Close()
	})
}

// send makes a request as the administrator, and returns the body of a successful answer.
func (p *controlPlane) send(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	r, err := http.NewRequestWithContext(ctx, method, "https://"+p.address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if r.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		r.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := p.client.Do(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}

// call is like send, and reads the body.
func (p *controlPlane) call(ctx context.Context, method, path, body string) ([]byte, error) {
	answer, err := p.send(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(answer)
}

func write(t *testing.T, dir, name, text string) (path string) {
	path = filepath.Join(dir, name)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func mustRun(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// eventually waits until holds returns nil.
func eventually(t *testing.T, what string, holds func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		err := holds()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("it is not so that %s: %v", what, err)
		}
	}
}
