package kubernetes_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience limits every wait. Only a failing test waits that long.
const patience = 2 * time.Minute

// statefulSet runs the manifest's pods as processes. Linux has all of 127/8 on
// loopback, so each gets an address of its own and keeps the manifest's ports.
type statefulSet struct {
	t               *testing.T
	name, service   string
	container       container
	root, binary    string
	configMap       map[string]string
	subnet          string
	addressesIssued int
	pods            []*pod
}

type pod struct {
	name, ip string
	env      []string
	process  *exec.Cmd
	ended    chan struct{}
}

// apply builds the command, makes the Secret, and starts the manifest's replicas.
func apply(t *testing.T) *statefulSet {
	manifest, root := read(t, "quorate.yaml", "StatefulSet"), t.TempDir()
	s := &statefulSet{
		t: t, name: manifest.Metadata.Name, service: manifest.Spec.ServiceName, container: manifest.Spec.Template.Spec.Containers[0],
		root: root, binary: filepath.Join(root, "quorate"), configMap: map[string]string{},
		subnet: fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250)),
	}
	s.mustRun(exec.Command("go", "build", "-ldflags=-s -w", "-o", s.binary, "../../raftnode/cmd/quorate"))
	s.mustRun(exec.Command(s.binary, "certs", "--dir", filepath.Join(root, "certs")))
	s.scale(manifest.Spec.Replicas)
	return s
}

func (s *statefulSet) mustRun(cmd *exec.Cmd) []byte {
	s.t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return out
}

func (s *statefulSet) scale(replicas int) {
	for len(s.pods) > replicas {
		s.terminate(len(s.pods) - 1)
		s.pods = s.pods[:len(s.pods)-1]
	}
	old := len(s.pods)
	for n := old; n < replicas; n++ {
		s.pods = append(s.pods, s.schedule(n))
	}
	for _, p := range s.pods[old:] {
		s.start(p)
	}
}

// schedule makes a pod, with an address that no earlier pod has had.
func (s *statefulSet) schedule(n int) *pod {
	s.addressesIssued++
	return &pod{name: fmt.Sprint(s.name, "-", n), ip: fmt.Sprint(s.subnet, s.addressesIssued), ended: make(chan struct{})}
}

// recreate replaces a pod that has ended.
func (s *statefulSet) recreate(n int) {
	s.pods[n] = s.schedule(n)
	s.start(s.pods[n])
}

func (s *statefulSet) volume(p *pod) string { return filepath.Join(s.root, "volume-"+p.name) }

// addresses is what the service's name resolves to.
func (s *statefulSet) addresses() (ips []string) {
	for _, p := range s.pods {
		ips = append(ips, p.ip)
	}
	return ips
}

// localize rewrites the paths and addresses in one argument or variable, in place of the
// pod's own file system, network and DNS.
func (s *statefulSet) localize(p *pod, text string) string {
	if text == s.service {
		return strings.Join(s.addresses(), ",")
	}
	sources := map[string]string{"data": s.volume(p), "certs": filepath.Join(s.root, "certs", "peer")}
	pairs := []string{"=:", "=" + p.ip + ":"}
	for _, mount := range s.container.Mounts {
		pairs = append(pairs, mount.Path, sources[mount.Name])
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (s *statefulSet) start(p *pod) {
	fields := map[string]string{"metadata.name": p.name, "status.podIP": p.ip}
	var references, args []string
	for _, v := range s.container.Env {
		if _, present := s.configMap[v.From.ConfigMap.Key]; v.From.ConfigMap.Optional && !present {
			continue // Kubernetes leaves such a variable unset, and not empty.
		}
		value := s.localize(p, v.Value) + fields[v.From.Field.Path] + s.configMap[v.From.ConfigMap.Key]
		p.env, references = append(p.env, v.Name+"="+value), append(references, "$("+v.Name+")", value)
	}
	for _, arg := range s.container.Args {
		args = append(args, strings.NewReplacer(references...).Replace(s.localize(p, arg)))
	}
	check(s.t, os.MkdirAll(s.volume(p), 0o700))

	var log bytes.Buffer
	p.process = exec.Command(s.binary, args...)
	p.process.Env, p.process.Stderr = p.env, &log
	p.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(s.t, p.process.Start())
	go func() {
		defer close(p.ended)
		_ = p.process.Wait()
	}()
	s.t.Cleanup(func() {
		if p.kill(); s.t.Failed() {
			s.t.Logf("%s at %s:\n%s", p.name, p.ip, &log)
		}
	})
}

func (p *pod) kill() {
	_ = p.process.Process.Kill()
	<-p.ended
}

// terminate stops a pod as Kubernetes does, and requires a clean exit.
func (s *statefulSet) terminate(n int) {
	s.t.Helper()
	p := s.pods[n]
	check(s.t, p.process.Process.Signal(syscall.SIGTERM))
	select {
	case <-p.ended:
	case <-time.After(patience):
		s.t.Fatalf("%s ignores SIGTERM", p.name)
	}
	if !p.process.ProcessState.Success() {
		s.t.Fatalf("%s ended with %v", p.name, p.process.ProcessState)
	}
}

// exec is "kubectl exec quorate-0 -- quorate ... --json".
func (s *statefulSet) exec(args ...string) []byte {
	s.t.Helper()
	cmd := exec.Command(s.binary, append(args, "--json", "--timeout", patience.String())...)
	cmd.Env = s.pods[0].env
	return s.mustRun(cmd)
}

// passes runs a probe once.
func (s *statefulSet) passes(p *pod, probe probe) bool {
	for _, port := range s.container.Ports {
		if port.Name == probe.Get.Port {
			client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
			response, err := client.Get(fmt.Sprintf("http://%s:%d%s", p.ip, port.Number, probe.Get.Path))
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}
	}
	s.t.Fatalf("no port is named %q", probe.Get.Port)
	return false
}

// await waits until the pods pass a probe.
func (s *statefulSet) await(probe probe, pods ...*pod) {
	s.t.Helper()
	deadline := time.After(patience)
	for _, p := range pods {
		for !s.passes(p, probe) {
			select {
			case <-time.After(20 * time.Millisecond):
			case <-p.ended:
				s.t.Fatalf("%s ended with %v", p.name, p.process.ProcessState)
			case <-deadline:
				s.t.Fatalf("%s does not pass %s", p.name, probe.Get.Path)
			}
		}
	}
}
