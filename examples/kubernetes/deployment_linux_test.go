package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
)

// deployment is quorate.yaml in a namespace of its own, with an application.
type deployment struct {
	*kubelet
	namespace string
	route     *route
	app       *application
	// replicas is the last that was asked for, and voters the most that vote.
	replicas, voters int
}

var (
	deployments atomic.Int32
	// firstSubnet keeps two runs of the tests apart.
	firstSubnet = rand.Int32N(200 * 250)
)

// deploy applies the manifest, and returns once the application has made a write.
func (p *controlPlane) deploy(t *testing.T) *deployment {
	n := deployments.Add(1)
	subnet := firstSubnet + n
	d := &deployment{namespace: fmt.Sprint("test-", n), route: newRoute(t, p.address), replicas: 3, voters: 9}
	d.kubelet = &kubelet{
		t: t, controlPlane: p, path: "/api/v1/namespaces/" + d.namespace, root: t.TempDir(),
		subnet: fmt.Sprintf("127.%d.%d.", 1+subnet/250, subnet%250), pods: map[string]*pod{}, broken: map[string]bool{},
	}
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(d.root, "log")); t.Failed() {
			t.Logf("the pods' logs:\n%s", log)
		}
	})
	_, err := p.call(t.Context(), http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, d.namespace))
	check(t, err)
	d.kubectl("apply", "-f", "quorate.yaml")
	d.podConfig = p.kubeconfig(t, d.root, d.route.address, d.namespace, d.kubectl("create", "token", "quorate"))
	d.run()
	d.startApplication()
	d.awaitWrites(1)
	return d
}

func (d *deployment) kubectl(args ...string) string {
	d.t.Helper()
	common := []string{"--kubeconfig", d.admin, "--cache-dir", filepath.Join(d.dir, "cache"), "--namespace", d.namespace}
	return mustRun(d.t, exec.Command(filepath.Join(*programs, "kubectl"), append(common, args...)...))
}

func podName(n int) string { return fmt.Sprint("quorate-", n) }

func (d *deployment) pod(n int) (p pod) {
	d.with(func() {
		if found := d.pods[podName(n)]; found != nil {
			p = *found
		}
	})
	return p
}

// exec is "kubectl exec POD -- quorate ...", with that pod as the only seed.
func (d *deployment) exec(n int, args ...string) *exec.Cmd {
	cmd := exec.Command(d.quorate, args...)
	cmd.Env = []string{"QUORATE_SEEDS=" + d.pod(n).ip, "QUORATE_CERTS=" + filepath.Join(d.certs, "peer")}
	return cmd
}

// repair runs a command on a pod's volume, as repair.yaml does.
func (d *deployment) repair(n int, args ...string) {
	d.t.Helper()
	mustRun(d.t, exec.Command(d.quorate, append(args, "--dir", filepath.Join(d.volume(d.t.Context(), podName(n)), "data"))...))
}

func (d *deployment) scale(replicas int) {
	d.t.Helper()
	d.replicas = replicas
	d.kubectl("scale", "statefulset", "quorate", fmt.Sprint("--replicas=", replicas))
}

// loseVolume is the README's remedy for a lost volume. The pod has no chance to stop gracefully.
func (d *deployment) loseVolume(n int) {
	d.t.Helper()
	old := d.volume(d.t.Context(), podName(n))
	d.kubectl("delete", "pvc", "data-"+podName(n), "--wait=false", "--ignore-not-found")
	d.kubectl("delete", "pod", podName(n), "--force", "--ignore-not-found")
	eventually(d.t, "the old pod is gone", func() error {
		p := d.pod(n)
		return unless(p.ip == "" || d.volume(d.t.Context(), podName(n)) != "", "it runs at %s", p.ip)
	})
	check(d.t, os.RemoveAll(old))
}

// breakPod kills a pod's process, and keeps that pod's containers from starting until mend is called.
func (d *deployment) breakPod(n int) (mend func()) {
	d.with(func() { d.broken[podName(n)] = true })
	if p := d.pod(n); p.process != nil {
		_ = p.process.Kill()
	}
	return func() { d.with(func() { delete(d.broken, podName(n)) }) }
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// settled returns nil if the set has its replicas, all up to date and ready, and they are the only
// members, at their present addresses and with the right number of votes.
func (d *deployment) settled() error {
	ctx, cancel := context.WithTimeout(d.t.Context(), 2*time.Second)
	defer cancel()
	var want []string
	for n := range d.replicas {
		p := d.pod(n)
		if !p.ready || p.terminating {
			return fmt.Errorf("%s is not ready", podName(n))
		}
		want = append(want, podName(n)+" "+p.ip+":7400")
	}
	if running := len(d.addresses()); running != d.replicas || running == 0 {
		return unless(running == 0, "%d pods run", running)
	}
	var set struct {
		Metadata struct{ Generation int }
		Status   struct{ ObservedGeneration, UpdatedReplicas, ReadyReplicas int }
	}
	body, err := d.call(ctx, http.MethodGet, "/apis/apps/v1/namespaces/"+d.namespace+"/statefulsets/quorate", "")
	if err != nil || json.Unmarshal(body, &set) != nil || set.Status.ObservedGeneration != set.Metadata.Generation ||
		set.Status.UpdatedReplicas != d.replicas || set.Status.ReadyReplicas != d.replicas {
		return fmt.Errorf("the set is at %+v", set)
	}
	roster, err := d.app.Members().List(ctx)
	if err != nil {
		return err
	}
	var got []string
	voters := 0
	for _, m := range roster.Members {
		if m.Healthy && !m.ChangingDisk {
			got = append(got, m.Name+" "+m.Address)
		}
		if m.Role == membership.Voter {
			voters++
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	return unless(slices.Equal(got, want) && len(roster.Members) == d.replicas && len(roster.Goal) == d.replicas && !roster.Joint && voters == min(d.replicas, d.voters),
		"the roster is %+v", roster)
}

func (d *deployment) settle() {
	d.t.Helper()
	eventually(d.t, fmt.Sprint("the members follow ", d.replicas, " replicas"), d.settled)
}

// awaitDescription waits until "kubectl describe" of an object shows a text.
func (d *deployment) awaitDescription(object, text string) {
	d.t.Helper()
	eventually(d.t, fmt.Sprintf("an event says %q", text), func() error {
		events, err := d.call(d.t.Context(), http.MethodGet, d.path+"/events", "")
		if err == nil && strings.Contains(string(events), text) { // This spares kubectl's cost until it can succeed.
			events = []byte(d.kubectl("describe", object))
		}
		return unless(strings.Contains(string(events), text), "%s %v", events, err)
	})
}

// status is what a pod's "quorate status --json" prints. It is empty if the pod does not answer.
func (d *deployment) status(n int) (s struct {
	ClusterID  string `json:"cluster_id"`
	WaitingFor string `json:"waiting_for"`
	Warning    string
}) {
	out, _ := d.exec(n, "status", "--json", "--timeout=2s").Output()
	_ = json.Unmarshal(out, &s)
	return s
}

func (d *deployment) awaitWarning(n int, text string) {
	d.t.Helper()
	eventually(d.t, fmt.Sprintf("%s warns %q", podName(n), text), func() error {
		s := d.status(n)
		return unless(s.ClusterID != "" && strings.Contains(s.Warning, text) && (text != "" || s.Warning == ""), "its status is %+v", s)
	})
}

func (d *deployment) recordedID() string {
	return d.kubectl("get", "configmap", "quorate-cluster-id", "-o", "jsonpath={.data.cluster-id}")
}
