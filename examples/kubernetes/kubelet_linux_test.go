package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// probePeriod is shorter than the manifest's, so that the tests are quicker.
const probePeriod = 400 * time.Millisecond

// podObject has the fields that the kubelet reads, of a pod or a claim.
type podObject struct {
	Metadata struct {
		Name, UID                  string
		DeletionGracePeriodSeconds *int
	}
	Spec struct {
		Containers []struct {
			Args []string
			Env  []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
			Ports []struct {
				Name          string
				ContainerPort int
			}
			VolumeMounts                  []struct{ Name, MountPath string }
			LivenessProbe, ReadinessProbe probe
		}
	}
}

type probe struct {
	HTTPGet          struct{ Path, Port string }
	FailureThreshold int
}

// kubelet is the scheduler and the kubelet of one namespace. It runs each pod as a process. Linux
// has all of 127/8 on loopback, so each gets an address of its own and keeps the manifest's ports.
type kubelet struct {
	t *testing.T
	*controlPlane
	// path is the namespace's in the API, and root holds the volumes and the logs.
	path, root string
	// podConfig is the pods' KUBECONFIG.
	podConfig, subnet string

	mu     sync.Mutex // Guards the fields below, and those of each pod that say so.
	pods   map[string]*pod
	issued int
	// broken has the names of the pods whose containers cannot start.
	broken map[string]bool
}

type pod struct {
	podObject
	ip string
	// deleted gets the grace period each time that it is set.
	deleted chan time.Duration

	// The kubelet's mutex guards these.
	process            *os.Process
	ready, terminating bool
}

// run follows the namespace's pods until the test ends.
func (k *kubelet) run() {
	ctx, stop := context.WithCancel(context.Background())
	// With no version, the watch would wait for the API server's cache to reach etcd's latest revision,
	// which etcd 3.4 does not report while no pod changes.
	events, err := k.send(ctx, http.MethodGet, k.path+"/pods?watch=1&resourceVersion=0", "")
	check(k.t, err)
	var running sync.WaitGroup
	running.Go(func() {
		seen := map[string]*pod{}
		for decoder := json.NewDecoder(events); ; {
			var e struct {
				Type   string
				Object podObject
			}
			if err := decoder.Decode(&e); err != nil {
				if ctx.Err() == nil {
					k.t.Errorf("the watch of the pods ended: %v", err)
				}
				return
			}
			m := e.Object.Metadata
			if seen[m.UID] == nil {
				p := &pod{podObject: e.Object, deleted: make(chan time.Duration, 64)}
				seen[m.UID] = p
				running.Go(func() { k.keep(ctx, p) })
			}
			if e.Type == "DELETED" {
				seen[m.UID].deleted <- 0
			} else if m.DeletionGracePeriodSeconds != nil {
				seen[m.UID].deleted <- time.Duration(*m.DeletionGracePeriodSeconds) * time.Second
			}
		}
	})
	k.t.Cleanup(func() { stop(); running.Wait(); _ = events.Close() })
}

func (k *kubelet) with(access func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	access()
}

// addresses is what the service's name resolves to.
func (k *kubelet) addresses() (ips []string) {
	k.with(func() {
		for _, name := range slices.Sorted(maps.Keys(k.pods)) {
			ips = append(ips, k.pods[name].ip)
		}
	})
	return ips
}

// volume returns the directory of a pod's claim, or "" if that is missing or being deleted.
func (k *kubelet) volume(ctx context.Context, pod string) string {
	var claim podObject
	body, err := k.call(ctx, http.MethodGet, k.path+"/persistentvolumeclaims/data-"+pod, "")
	if err != nil || json.Unmarshal(body, &claim) != nil || claim.Metadata.DeletionGracePeriodSeconds != nil {
		return ""
	}
	return filepath.Join(k.root, claim.Metadata.UID)
}

// keep takes a pod through its life. A request about it may fail at any time, if it has been
// deleted by force.
func (k *kubelet) keep(ctx context.Context, p *pod) {
	name, path := p.Metadata.Name, k.path+"/pods/"+p.Metadata.Name
	volume := k.volume(ctx, name)
	for ; volume == ""; volume = k.volume(ctx, name) {
		if time.Sleep(probePeriod); len(p.deleted) > 0 || ctx.Err() != nil {
			return
		}
	}
	binding := fmt.Sprintf(`{"metadata": {"name": %q, "uid": %q}, "target": {"name": "node"}}`, name, p.Metadata.UID)
	if _, err := k.call(ctx, http.MethodPost, path+"/binding", binding); err != nil {
		return
	}
	k.with(func() {
		k.issued++
		p.ip, k.pods[name] = fmt.Sprint(k.subnet, k.issued), p
	})
	k.report(ctx, p, false)
	for k.runContainer(ctx, p, volume) {
		k.report(ctx, p, false)
		time.Sleep(time.Second)
	}
	k.with(func() { maps.DeleteFunc(k.pods, func(_ string, other *pod) bool { return other == p }) })
	_, _ = k.call(ctx, http.MethodDelete, path, fmt.Sprintf(`{"gracePeriodSeconds": 0, "preconditions": {"uid": %q}}`, p.Metadata.UID))
}

func (k *kubelet) report(ctx context.Context, p *pod, ready bool) {
	_, _ = k.call(ctx, http.MethodPatch, k.path+"/pods/"+p.Metadata.Name+"/status", fmt.Sprintf(
		`{"metadata": {"uid": %q}, "status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[2]q}],
		  "conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`,
		p.Metadata.UID, p.ip, map[bool]string{true: "True", false: "False"}[ready], time.Now().UTC().Format(time.RFC3339)))
	k.with(func() { p.ready = ready })
}

// runContainer runs the pod's process once, and reports whether to run it again. The test fails if
// the process ends by itself, fails to stop cleanly, or outlasts a grace period.
func (k *kubelet) runContainer(ctx context.Context, p *pod, volume string) (again bool) {
	name, broken := p.Metadata.Name, false
	if k.with(func() { broken = k.broken[name] }); broken || len(p.deleted) > 0 || ctx.Err() != nil {
		return len(p.deleted) == 0 && ctx.Err() == nil
	}
	cmd := k.command(p, volume)
	log, err := os.OpenFile(filepath.Join(k.root, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err == nil {
		defer log.Close()
		cmd.Stderr = log
		err = cmd.Start()
	}
	if err != nil {
		k.t.Errorf("start %s: %v", name, err)
		return false
	}
	k.with(func() { p.process = cmd.Process })
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()

	container, unready, dead := p.Spec.Containers[0], 0, 0
	var graceEnds <-chan time.Time
	for tick := time.Tick(probePeriod); ; {
		select {
		case <-tick:
			if unready++; p.passes(container.ReadinessProbe) {
				unready, dead = 0, 0
			} else if dead++; p.passes(container.LivenessProbe) {
				dead = 0
			}
			if ready := unready == 0 || p.ready && unready < container.ReadinessProbe.FailureThreshold; ready != p.ready {
				k.report(ctx, p, ready)
			}
			if time.Duration(dead)*probePeriod > patience {
				k.t.Errorf("%s fails its liveness probe", name)
				_ = cmd.Process.Kill()
			}
		case grace := <-p.deleted:
			if grace == 0 {
				_ = cmd.Process.Kill()
			} else if !p.terminating {
				_ = cmd.Process.Signal(syscall.SIGTERM)
				graceEnds = time.After(grace)
			}
			k.with(func() { p.terminating = true })
		case <-graceEnds:
			k.t.Errorf("%s outlasts its grace period", name)
			_ = cmd.Process.Kill()
		case <-ctx.Done():
			_ = cmd.Process.Kill()
			<-ended
			return false
		case <-ended:
			if state := cmd.ProcessState; state.Exited() && (!p.terminating || !state.Success()) {
				k.t.Errorf("%s ended with %v", name, state)
			}
			return !p.terminating
		}
	}
}

// command returns the container's command. It rewrites paths and addresses, in place of the pod's own
// file system, network and DNS.
func (k *kubelet) command(p *pod, volume string) *exec.Cmd {
	container := p.Spec.Containers[0]
	pairs := []string{"=:", "=" + p.ip + ":"}
	for _, mount := range container.VolumeMounts {
		pairs = append(pairs, mount.MountPath, map[string]string{"data": volume, "certs": filepath.Join(k.certs, "peer")}[mount.Name])
	}
	cmd := exec.Command(k.quorate)
	cmd.Env, cmd.SysProcAttr = []string{"KUBECONFIG=" + k.podConfig}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	for _, v := range container.Env {
		value := strings.NewReplacer(pairs...).Replace(v.Value) + map[string]string{"metadata.name": p.Metadata.Name, "status.podIP": p.ip}[v.ValueFrom.FieldRef.FieldPath]
		if v.Name == "QUORATE_SEEDS" {
			value = strings.Join(k.addresses(), ",")
		}
		cmd.Env, pairs = append(cmd.Env, v.Name+"="+value), append(pairs, "$("+v.Name+")", value)
	}
	for _, arg := range container.Args {
		cmd.Args = append(cmd.Args, strings.NewReplacer(pairs...).Replace(arg))
	}
	return cmd
}

// passes runs a probe once.
func (p *pod) passes(probe probe) bool {
	for _, port := range p.Spec.Containers[0].Ports {
		if port.Name == probe.HTTPGet.Port {
			client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
			response, err := client.Get(fmt.Sprintf("http://%s:%d%s", p.ip, port.ContainerPort, probe.HTTPGet.Path))
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		}
	}
	return false
}
